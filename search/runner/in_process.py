"""Running a sweep's trials in this process, one after another. Without Ray and Tune, the search is the guided one."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch

from search.config.plan import Plan
from search.runner.driver import ON_THE_CPU, loaded_lines
from search.runner.sweep import Sweep
from search.store.records import Record
from search.strategy.attempts import Attempt
from search.strategy.proposals import Guide
from search.strategy.pruning import pruning_reason
from trainable.messages import Failure, Inspect, Progress, Train
from trainable.runtime.worker import Worker


def uses_gpu(plan: Plan) -> bool:
    return torch.cuda.is_available() and plan.file.resources.gpus_per_worker != 0


class LocalRunner:
    def __init__(self, sweep: Sweep) -> None:
        self.sweep, self.trial = sweep, 0
        if threads := sweep.plan.file.resources.cpus_per_worker:
            torch.set_num_threads(threads)
        self.worker = Worker(sweep.plan.setup, uses_gpu(sweep.plan), self._show)
        sweep.observer.say(loaded_lines([self.worker.warm.loaded]))

    def train(self) -> None:
        sweep = self.sweep
        while record := sweep.waiting() or self._proposed():
            sweep.start(record)
            self.trial, job = record.trial, Train(record.recipe, sweep.results.store.path(record.folder))
            reply: Any = self.worker.handle(job)
            while sweep.report(record.trial, reply, self._pruning_reason(reply)):
                reply = self.worker.handle(job)

    def inspect(self, jobs: list[Inspect]) -> list[Any]:
        return [self.worker.handle(job) for job in jobs]

    def _proposed(self) -> Record | None:
        if not self.sweep.wants_a_recipe:
            return None
        values = Guide.of(self.sweep.plan).propose(list(map(Attempt.of, self.sweep.results.searched)))
        if values is None:
            self.sweep.end_the_search()
            return self.sweep.waiting()
        return self.sweep.new_trial(values)

    def _pruning_reason(self, reply: Progress | Failure) -> str | None:
        results, budget = self.sweep.results, self.sweep.plan.budget
        before = results.records[self.trial]
        # A resumed trial repeats its last report, which has been judged already.
        if isinstance(reply, Failure) or reply.images_seen not in set(budget.rungs) - {before.images_seen}:
            return None
        others = [Attempt.of(record) for record in results.searched if record is not before]
        attempt = Attempt.of(before.model_copy(update=dict(reply)))
        return pruning_reason(attempt, others, reply.images_seen, budget.reduction_factor)

    def _show(self, images_seen: Mapping[int, int]) -> None:
        if images_seen:
            self.sweep.advance({self.trial: images_seen[0]}, slots=1)


@contextmanager
def in_this_process(sweep: Sweep) -> Iterator[LocalRunner]:
    if not uses_gpu(sweep.plan) and sweep.plan.file.resources.gpus_per_worker != 0:
        sweep.observer.say(ON_THE_CPU)
    sweep.observer.say("Loading the model and encoding the data.")
    runner = LocalRunner(sweep)
    try:
        yield runner
    finally:
        runner.worker.drop_trials()
