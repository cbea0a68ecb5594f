"""A search run over a recorded table in place of training.

A search is a function that starts a trial, the baseline first, or returns None if it wants none just now. A trial is a
generator: it yields its recipe's values, is then sent each `Report`, and yields whether it goes on.
"""

import heapq
import math
import random
from bisect import bisect
from itertools import count
from typing import NamedTuple

from search.sweep_file.space_reader import read_space
from trainable.config import Budget, Recipe

MOST_WORK, MOST_TRIALS = 20, 100  # where a search that doesn't end by itself is stopped


class Report(NamedTuple):
    images: int
    cost: float | None  # None if the detector stopped it
    qualities: tuple[float, ...] = ()


class Moment(NamedTuple):
    """How a sweep would stand if its search ended here."""

    work: float  # in full trainings, with the final round
    regret: float  # the share of the best gain that it lacks


class Table:
    def __init__(self, task):
        shared, *runs = task.read()
        assert not task.missing(), f"Record it first: python -m benchmarks.search_tasks {task.name}"
        self.task, self.budget, self.look = task, Budget(**shared["budget"]), shared["look"]
        self.checkpoints, self.rungs = self.budget.checkpoints, self.budget.rungs
        self.final_round = shared["final_round"]
        self.runs = {self._key(run["recipe"]): run for run in runs}
        self.baseline = Recipe(**task.baseline)
        self.best = max(runs, key=gain)

    def rates(self, seed):
        """A user's range holds the best rate, but may end anywhere above it, so each seed draws its own top."""
        rates = self.task.rates
        return rates[0], random.Random(seed).choice(rates[max(2, rates.index(self.best["recipe"]["learning_rate"])) :])

    def space(self, seed):
        return read_space({"learning_rate": {"loguniform": list(map(str, self.rates(seed)))}} | self.task.choices, [])

    def run(self, values):
        return self.runs[self._key(values)]

    def reports(self, run):
        qualities = run.get("qualities", {})
        scored = [Report(int(images), cost, qualities.get(images, ())) for images, cost in run["costs"].items()]
        end = run["diverged_at"]
        return [*(report for report in scored if report.images < end), Report(end, None)] if end else scored

    def work(self, images):
        """Training, scoring and sampling, in full trainings."""
        spent, full = (seen + self.look * bisect(self.checkpoints, seen) for seen in (images, self.budget.max_images))
        return spent / full

    def _key(self, values):
        rate = min(self.task.rates, key=lambda rate: abs(math.log(rate / values["learning_rate"])))
        return rate, *(values[key] for key in self.task.choices)


def gain(run):
    """At its best checkpoint. That counts even if it diverged later, since a search may stop it before then."""
    return 1 - min(run["costs"].values(), default=1)


def replay(table, start_trial, slots):
    """Yields a `Moment` after each report, until the search ends."""
    numbers, due, gains, now, work = count(), [], {}, 0, table.final_round
    while work < MOST_WORK and len(gains) < MOST_TRIALS:
        while len(due) < slots and (trial := start_trial()):
            reports = table.reports(table.run(next(trial)))
            heapq.heappush(due, (now + table.work(reports[0].images), next(numbers), trial, 0, reports))
        if not due:
            return
        now, number, trial, done, (report, *later) = heapq.heappop(due)
        work += table.work(report.images) - done
        gains[number] = 0 if report.cost is None else max(gains.get(number, 0), 1 - report.cost)
        yield Moment(work, 1 - max(gains.values()) / gain(table.best))
        if trial.send(report) and later:
            done = table.work(report.images)
            heapq.heappush(due, (now + table.work(later[0].images) - done, number, trial, done, later))
