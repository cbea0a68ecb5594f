"""Serves job after job on one loaded model. It is the same in a Ray Train worker and in `diffsweep train`."""

import errno
from collections.abc import Callable, Generator

import torch

from trainable.errors import InputError
from trainable.messages import Failure, Inspect, Inspection, Progress, Train
from trainable.runtime.inspection import inspect
from trainable.training.setup import Setup
from trainable.training.trainer import NothingFitsError, is_out_of_memory
from trainable.training.trial import run_trial
from trainable.training.warm_model import WarmModel


class Worker:
    """`heartbeat` is called whenever work moves on, with the images seen if it was a training step."""

    def __init__(self, setup: Setup, use_gpu: bool, heartbeat: Callable[[int | None], None] = lambda _: None) -> None:
        self.warm = WarmModel(setup, use_gpu, lambda: heartbeat(None))
        self.heartbeat = heartbeat
        self.job: Train | None = None
        self.trial: Generator[Progress, None, None] | None = None

    def handle(self, job: Train | Inspect) -> Progress | Inspection | Failure:
        """Failures are returned where the worker can go on, since rebuilding a group costs minutes."""
        try:
            return self._handle(job)
        except Exception as error:
            self.drop_trial()
            if isinstance(error, InputError) or (
                isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
            ):
                raise  # no other trial would fare better
            # One worker's exception leaves the others waiting for it, and a CUDA fault poisons the process.
            others_wait = (
                self.warm.accelerator.num_processes > 1
                and isinstance(job, Train)
                and not isinstance(error, NothingFitsError)
            )
            if others_wait or (isinstance(error, torch.AcceleratorError) and not is_out_of_memory(error)):
                raise
            return Failure.out_of_memory() if is_out_of_memory(error) else Failure.of(error)

    def drop_trial(self) -> None:
        if self.trial:
            self.trial.close()
        self.job = self.trial = None

    def _handle(self, job: Train | Inspect) -> Progress | Inspection:
        if job != self.job:
            self.drop_trial()
        if isinstance(job, Inspect):
            return inspect(self.warm, job) if self.warm.accelerator.is_main_process else Inspection()
        if self.trial is None:
            self.job, self.trial = job, run_trial(self.warm, job, self.heartbeat)
        progress = next(self.trial)
        if progress.status != "running":
            self.drop_trial()
        return progress
