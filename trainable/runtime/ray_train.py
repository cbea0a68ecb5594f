"""The loop of a warm Ray Train worker: load the model once, then serve jobs until the sweep ends."""

import gc
import time
from typing import Any

import ray

from trainable.errors import InputError
from trainable.messages import Failure, Progress

_HEARTBEAT_SECONDS = 1.0


def serve(config: dict[str, Any]) -> None:
    """`config` names the sweep's pool actor, and this group's slot in it."""
    import torch
    from ray import train

    from trainable.runtime.worker import Worker

    gc.freeze()  # the libraries stay for good, so collections needn't go over them
    gc.set_threshold(700)  # Python's usual, since garbage here may hold tensors
    pool, slot, rank = config["pool"], config["slot"], train.get_context().get_world_rank()
    torch.set_num_threads(config["threads"])
    last_beat = 0.0

    def heartbeat(images_seen: int | None) -> None:
        nonlocal last_beat
        if rank == 0 and time.monotonic() - last_beat > _HEARTBEAT_SECONDS:
            last_beat = time.monotonic()
            pool.heartbeat.remote(slot, images_seen)

    try:
        worker = Worker(ray.get(pool.setup.remote(slot)), config["use_gpu"], heartbeat)
        ray.get(pool.join.remote(slot, rank, ray.get_runtime_context().current_actor, worker.warm.loaded))
        reply = None
        while order := ray.get(pool.exchange.remote(slot, rank, reply)):
            job, report_is_due = order
            reply = worker.handle(job)
            if report_is_due and isinstance(reply, Progress) and reply.evaluations:
                latest = reply.evaluations[-1].model_dump(include={"score", "val_loss"})
                train.report({"trial": int(job.folder.name), "images_seen": reply.images_seen} | latest)
    except (InputError, OSError) as error:
        ray.get(pool.give_up.remote(error))
    except Exception as error:
        ray.get(pool.lose.remote(slot, Failure.of(error, "lost")))
        raise
