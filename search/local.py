"""Running a sweep's trials in this process, one after another, with no Ray."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from search.display import Display
from search.preflight import Plan
from search.sweep import Sweep
from trainable.jobs import Inspect
from trainable.worker import Worker


def uses_gpu(plan: Plan) -> bool:
    return torch.cuda.is_available() and plan.file.resources.gpus_per_worker != 0


class LocalRunner:
    def __init__(self, sweep: Sweep, display: Display) -> None:
        self.sweep, self.display, self.trial = sweep, display, 0
        if threads := sweep.plan.file.resources.cpus_per_worker:
            torch.set_num_threads(threads)
        self.worker = Worker(sweep.plan.setup, uses_gpu(sweep.plan), self._show)
        display.loaded(self.worker.bench.encoded)

    def train(self) -> None:
        while record := self.sweep.start_next():
            self.trial = record.trial
            reply: Any = self.worker.handle(self.sweep.job(record))
            while self.sweep.report(record.trial, reply):
                reply = self.worker.handle(self.sweep.job(record))

    def inspect(self, jobs: list[Inspect]) -> list[Any]:
        return [self.worker.handle(job) for job in jobs]

    def _show(self, images_seen: int | None) -> None:
        if images_seen:
            self.display.advance({self.trial: images_seen})


@contextmanager
def in_this_process(sweep: Sweep, display: Display) -> Iterator[LocalRunner]:
    display.say("Loading the model and encoding the data.")
    runner = LocalRunner(sweep, display)
    try:
        yield runner
    finally:
        runner.worker.drop_trial()
