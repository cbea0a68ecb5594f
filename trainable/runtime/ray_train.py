"""The loop of a warm Ray Train worker: load the model once, then serve jobs until the sweep ends."""

import gc
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import ray

from trainable.errors import InputError, SweepError
from trainable.messages import Assignment, Failure, Progress, Release, Reply
from trainable.runtime.serving import Heartbeat, JobServer, WorkerMaker

_HEARTBEAT_SECONDS = 1.0


def serve(config: dict[str, Any]) -> None:
    """The function that Ray Train runs on each worker. `config` names the pool actor, and this group's slot in it."""
    from ray import train

    pool, slot, rank = config["pool"], config["slot"], train.get_context().get_world_rank()
    last_beat = 0.0

    def heartbeat(images_seen: Mapping[Path, int]) -> None:
        nonlocal last_beat
        if time.monotonic() - last_beat > _HEARTBEAT_SECONDS:
            last_beat = time.monotonic()
            pool.heartbeat.remote(slot, images_seen)

    worker = None
    try:
        if not ray.get(pool.enrol.remote(slot, rank, ray.get_runtime_context().current_actor)):
            return
        adopt(ray.get(pool.credentials.remote()))
        if unseen := [path for path in config["paths"] if not Path(path).exists()]:
            raise InputError(cannot_see(ray.util.get_node_ip_address(), unseen[0]))
        if train.get_context().get_world_size() == 1:
            _stand_alone()
        worker = _load(ray.get(pool.order.remote()), config["threads"], config["gpus"], heartbeat)
        ray.get(pool.mark_loaded.remote(slot, rank, worker.loaded))
        _work_on_assignments(worker, pool, slot, rank)
    except (InputError, SweepError, OSError) as error:
        if worker:
            ray.get(pool.give_up.remote(error))
        else:  # what stops a worker from loading may be a fault of its node alone
            ray.get(pool.retire.remote(slot, error))
        ray.get(
            pool.take_assignments.remote(slot, rank)
        )  # it holds on to its node, or the next slot would be put there
    except Exception as error:
        ray.get(pool.lose.remote(slot, Failure.of(error, "lost")))
        raise


def _work_on_assignments(worker: JobServer, pool: Any, slot: int, rank: int) -> None:
    """New jobs are taken between steps, so a trial joins the others without waiting for their checkpoints."""
    next_assignments = pool.take_assignments.remote(slot, rank)
    unanswered: dict[Path, Assignment] = {}
    while True:
        replies: dict[Path, Reply] = {}
        if worker.is_busy and not ray.wait([next_assignments], timeout=0)[0]:
            replies = worker.work()
        elif assignments := ray.get(next_assignments):
            next_assignments = pool.take_assignments.remote(slot, rank)
            for assignment in assignments:
                if isinstance(assignment, Release):
                    worker.close_trials([assignment.folder])
                else:
                    unanswered[assignment.job.folder] = assignment
                    replies |= worker.start(assignment.job, assignment.beside)
        else:
            worker.close_trials()
            return
        for folder, reply in replies.items():
            if unanswered.pop(folder).report_is_due:
                _report(folder, reply)
            pool.answer.remote(slot, rank, folder, reply)


def _report(folder: Path, reply: Reply) -> None:
    from ray import train

    if isinstance(reply, Progress) and reply.evaluations:
        latest = reply.evaluations[-1].model_dump(include={"score", "val_loss"}, exclude_none=True)
        train.report({"trial": int(folder.name), "images_seen": reply.images_seen} | latest)


def cannot_see(node: str, path: str) -> str:
    """The message for a node that lacks one of the sweep's files."""
    remedy = "Put the data and the results in a bucket, or on storage that every node mounts at the same path."
    return f"Node {node} can't see {path}. {remedy}"


def adopt(credentials: dict[str, str]) -> None:
    """Puts the driver's credentials into this process's environment. A node's own come first."""
    has_own_keys = "AWS_ACCESS_KEY_ID" in os.environ  # which another key's session token would spoil
    for name, value in credentials.items():
        if not (has_own_keys and name == "AWS_SESSION_TOKEN"):
            os.environ.setdefault(name, value)


def _stand_alone() -> None:
    """Does for a lone worker what Ray's torch backend would: it drops a launcher's ranks, and picks its GPU."""
    for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE"):
        os.environ.pop(name, None)
    if gpus := ray.get_gpu_ids():
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, gpus))


def _load(order: WorkerMaker, threads: int, gpus: float, heartbeat: Heartbeat) -> JobServer:
    gc.disable()  # importing makes millions of objects, and no garbage
    import torch

    import trainable.runtime.worker  # noqa: F401
    from trainable.training.unusable_card import refuse_an_unusable_card

    gc.freeze()  # the libraries stay for good, so collections needn't go over them
    gc.enable()
    gc.set_threshold(700)  # Python's usual, since garbage here may hold tensors
    torch.set_num_threads(threads)
    if not order.trains_here:
        return order.make(gpus > 0, heartbeat)
    if gpus:
        refuse_an_unusable_card()
    if not torch.cuda.is_available():  # whatever Ray believes; the worker says so
        os.environ.pop("ACCELERATE_TORCH_DEVICE", None)
    elif 0 < gpus < 1:  # or one trial's peak would run its neighbour out of memory
        torch.cuda.set_per_process_memory_fraction(gpus)
    return order.make(gpus > 0, heartbeat)
