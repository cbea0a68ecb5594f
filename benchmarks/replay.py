"""A search run over a recorded table in place of training.

A search is a function that starts a trial, the baseline first. A trial is a generator: it yields its recipe's values,
is then sent each `Report`, and yields whether it goes on.
"""

import heapq
import math
import random
from bisect import bisect
from itertools import count
from typing import NamedTuple

from search.config.space_reader import read_space
from trainable.config import Budget, Recipe

NEAR_BEST = 0.95  # of the best gain
GIVE_UP, MOST_TRIALS = 20, 100  # a search that gets to either counts as 20 full trials


class Report(NamedTuple):
    images: int
    cost: float | None  # None if the detector stopped it


class Table:
    def __init__(self, task):
        shared, *runs = task.read()
        assert not task.missing(), f"Record it first: python -m benchmarks.search_tasks {task.name}"
        self.task, self.budget, self.look = task, Budget(**shared["budget"]), shared["look"]
        self.checkpoints, self.rungs = self.budget.checkpoints, self.budget.rungs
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
        scored = [Report(int(images), cost) for images, cost in run["costs"].items()]
        end = run["diverged_at"]
        return [*(each for each in scored if each.images < end), Report(end, None)] if end else scored

    def work(self, images):
        """Training, scoring and sampling, in full trials."""
        spent, full = (each + self.look * bisect(self.checkpoints, each) for each in (images, self.budget.max_images))
        return spent / full

    def _key(self, values):
        rate = min(self.task.rates, key=lambda rate: abs(math.log(rate / values["learning_rate"])))
        return rate, *(values[key] for key in self.task.choices)


def gain(run):
    return 0 if run["diverged_at"] else 1 - min(run["costs"].values())


def replay(table, start_trial, slots):
    """Yields the work of all slots so far, and the share of the best gain that is in hand, after each report."""
    numbers, due, best = count(), [], 0

    def start(now):
        trial = start_trial()
        run = table.run(next(trial))
        reports = table.reports(run)
        heapq.heappush(due, (now + table.work(reports[0].images), next(numbers), now, trial, run, reports))

    for _ in range(slots):
        start(0)
    while due[0][0] * slots < GIVE_UP:
        now, number, started, trial, run, (report, *later) = heapq.heappop(due)
        if not run["diverged_at"]:
            best = max(best, (1 - report.cost) / gain(table.best))
        yield now * slots, best
        if number >= MOST_TRIALS:
            return
        if trial.send(report) and later:
            heapq.heappush(due, (started + table.work(later[0].images), number, started, trial, run, later))
        else:
            start(now)


def outcome(table, start_trial, slots, budgets=(3, 5, 10)):
    """The work until a near-best recipe was in hand, and the share of the best gain still missing at each budget."""
    cost, regrets = GIVE_UP, dict.fromkeys(budgets, 1.0)
    for work, best in replay(table, start_trial, slots):
        regrets |= {budget: 1 - best for budget in budgets if work <= budget + 1e-9}
        cost = min(cost, work) if best >= NEAR_BEST else cost
        if best == 1 or (cost < GIVE_UP and work > max(budgets, default=0)):
            break
    return cost, *regrets.values()
