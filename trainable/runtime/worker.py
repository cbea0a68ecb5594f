"""Serves job after job on one loaded model. It is the same in a Ray Train worker and in `diffsweep train`."""

import errno
from collections.abc import Callable, Generator
from contextlib import closing

import torch

from trainable.errors import InputError, SweepError
from trainable.messages import Failure, Inspect, Inspection, Progress, Train
from trainable.runtime.inspection import inspect
from trainable.runtime.no_shared_disk import LocalJob, with_its_inputs_here
from trainable.training.setup import Setup
from trainable.training.trainer import NothingFitsError, is_out_of_memory
from trainable.training.trial import run_trial
from trainable.training.warm_model import WarmModel


class Worker:
    """`heartbeat` is called whenever work moves on, with the images seen if it was a training step."""

    def __init__(self, setup: Setup, use_gpu: bool, heartbeat: Callable[[int | None], None] = lambda _: None) -> None:
        self.warm = WarmModel(with_its_inputs_here(setup), use_gpu, lambda: heartbeat(None))
        self.heartbeat = heartbeat
        self.job: Train | None = None
        self.local: LocalJob[Train] | None = None
        self.trial: Generator[Progress, None, None] | None = None

    def handle(self, job: Train | Inspect) -> Progress | Inspection | Failure:
        """Failures are returned where the worker can go on, since rebuilding a group costs minutes."""
        try:
            return self._handle(job)
        except Exception as error:
            self.drop_trial()
            if isinstance(error, InputError | SweepError) or (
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
        if self.local:
            self.local.close()
        self.job = self.local = self.trial = None

    def _handle(self, job: Train | Inspect) -> Progress | Inspection:
        if job != self.job:
            self.drop_trial()
        if isinstance(job, Inspect):
            return self._inspect(job) if self.warm.accelerator.is_main_process else Inspection()
        if self.trial is None or self.local is None:
            self.job, self.local = job, LocalJob(job)
            self.trial = run_trial(self.warm, self.local.job, self.heartbeat)
        progress = next(self.trial)
        self.local.send_changes()
        if progress.status != "running":
            self.drop_trial()
        return progress

    def _inspect(self, job: Inspect) -> Inspection:
        with closing(LocalJob(job)) as local:
            found = inspect(self.warm, local.job)
            local.send_changes()
        return found
