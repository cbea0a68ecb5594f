"""The loop of a warm Ray Train worker: load the model once, then serve jobs until the sweep ends."""

import gc
import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ray

from trainable.errors import InputError, SweepError
from trainable.messages import Failure, Progress

if TYPE_CHECKING:
    from trainable.runtime.worker import Worker
    from trainable.training.setup import Setup

_HEARTBEAT_SECONDS = 1.0


def serve(config: dict[str, Any]) -> None:
    """`config` names the sweep's pool actor, and this group's slot in it."""
    from ray import train

    pool, slot, rank = config["pool"], config["slot"], train.get_context().get_world_rank()
    last_beat = 0.0

    def heartbeat(images_seen: Mapping[int, int]) -> None:
        nonlocal last_beat
        if time.monotonic() - last_beat > _HEARTBEAT_SECONDS:
            last_beat = time.monotonic()
            pool.heartbeat.remote(slot, images_seen)

    worker = None
    try:
        if (setup := ray.get(pool.setup.remote(slot, rank, ray.get_runtime_context().current_actor))) is None:
            return
        adopt(ray.get(pool.credentials.remote()))
        if unseen := [path for path in config["paths"] if not Path(path).exists()]:
            raise InputError(cannot_see(ray.util.get_node_ip_address(), unseen[0]))
        if train.get_context().get_world_size() == 1:
            _stand_alone()
        worker = _load(setup, config["threads"], config["gpus"], heartbeat)
        ray.get(pool.join.remote(slot, rank, worker.warm.loaded))
        _take_orders(worker, pool, slot, rank)
    except (InputError, SweepError, OSError) as error:
        # What stops a worker from loading may be a fault of its node alone.
        ray.get(pool.give_up.remote(error) if worker else pool.retire.remote(slot, error))
        ray.get(pool.orders.remote(slot, rank))  # it keeps its place, or the next slot would be put there
    except Exception as error:
        ray.get(pool.lose.remote(slot, Failure.of(error, "lost")))
        raise


def _take_orders(worker: "Worker", pool: Any, slot: int, rank: int) -> None:
    """New jobs are taken between steps, so a trial joins the others without waiting for their checkpoints."""
    from ray import train

    asked, to_report = pool.orders.remote(slot, rank), {}
    while True:
        if worker.is_busy and not ray.wait([asked], timeout=0)[0]:
            replies = worker.work()
        elif orders := ray.get(asked):
            asked, replies = pool.orders.remote(slot, rank), {}
            for seat, (job, report_is_due) in orders.items():
                to_report[seat] = job if report_is_due else None
                replies |= worker.take(seat, job)
        else:
            return
        for seat, reply in replies.items():
            if (job := to_report[seat]) and isinstance(reply, Progress) and reply.evaluations:
                latest = reply.evaluations[-1].model_dump(include={"score", "val_loss"})
                train.report({"trial": int(job.folder.name), "images_seen": reply.images_seen} | latest)
            pool.answer.remote(slot, rank, seat, reply)


def cannot_see(node: str, path: str) -> str:
    remedy = "Put the data and the results in a bucket, or on storage that every node mounts at the same path."
    return f"Node {node} can't see {path}. {remedy}"


def adopt(credentials: dict[str, str]) -> None:
    """The driver's, which come by a call since Ray logs a runtime environment's variables. A node's own come first."""
    has_own_keys = "AWS_ACCESS_KEY_ID" in os.environ  # which another key's session token would spoil
    for name, value in credentials.items():
        if not (has_own_keys and name == "AWS_SESSION_TOKEN"):
            os.environ.setdefault(name, value)


def _stand_alone() -> None:
    """What `TorchTrainer` would see to: a launcher's ranks aren't inherited, and the GPU is the one that Ray gave."""
    for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE"):
        os.environ.pop(name, None)
    if gpus := ray.get_gpu_ids():
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, gpus))


def _load(setup: "Setup", threads: int, gpus: float, heartbeat: Callable[[Mapping[int, int]], None]) -> "Worker":
    import torch

    from trainable.runtime.worker import Worker

    gc.freeze()  # the libraries stay for good, so collections needn't go over them
    gc.set_threshold(700)  # Python's usual, since garbage here may hold tensors
    torch.set_num_threads(threads)
    if not torch.cuda.is_available():  # whatever Ray believes; the worker says so
        os.environ.pop("ACCELERATE_TORCH_DEVICE", None)
    elif 0 < gpus < 1:  # or one trial's peak would run its neighbour out of memory
        torch.cuda.set_per_process_memory_fraction(gpus)
    return Worker(setup, gpus > 0, heartbeat)
