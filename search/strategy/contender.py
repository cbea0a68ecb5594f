"""A recipe's value, and how far it can be trusted: other images, and another seed, would each have given another."""

import math
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import numpy as np
from scipy.special import stdtrit

from search.config.pictures import FEWEST_TO_TELL
from search.store.records import Record
from trainable.data.held_out import FEWEST_HELD_OUT
from trainable.evaluation.score import log_score

_CONFIDENCE = 0.975  # on each side, for 95%
# One run can't show how seeds differ, so its spread is taken as this share of its gain. It is measured by
# benchmarks/seed_noise.py, and counts for as much as two repeats beside a recipe's own.
_SEED_SPREAD, _ASSUMED_REPEATS = 0.1, 2
_GAIN_KEPT = 0.9


@dataclass(frozen=True)
class Contender:
    """A recipe: its first run, and its repeats on other seeds."""

    first: Record
    held_out: int  # images
    repeats: tuple[Record, ...] = ()

    @property
    def trial(self) -> int:
        return self.first.trial

    @property
    def runs(self) -> list[Record]:
        return [self.first, *(repeat for repeat in self.repeats if repeat.status == "completed")]

    @cached_property
    def cost(self) -> float:
        return fmean(run.cost for run in self.runs)

    @property
    def value(self) -> float:
        """What it is judged by, in the objective's own terms: its quality if it has one, or else its score."""
        return fmean(run.value for run in self.runs if run.value is not None)

    @property
    def cases(self) -> int:
        """How many pictures or held-out images each run was judged on."""
        return len(self.first.quality.pictures) if self.first.quality else self.held_out

    @property
    def has_enough_cases(self) -> bool:
        return self.cases >= (FEWEST_TO_TELL if self.first.quality else FEWEST_HELD_OUT)

    @property
    def is_stable(self) -> bool:
        """Whether each of its runs trained to the end, and still had nearly all of its gain there."""
        return self.first.status == "completed" and all(map(kept_its_gain, self.runs))

    @property
    def margin(self) -> float:
        """Half of its 95% interval."""
        return _margin(self._case_costs, self._seed_variance) if self.has_enough_cases else math.inf

    @property
    def beats_the_base_model(self) -> bool:
        return self.cost + self.margin < 1

    def clearly_beats(self, other: "Contender") -> bool:
        """Both were judged on the same cases, so what counts is how their difference varies between those."""
        if not self.has_enough_cases:
            return False
        margin = _margin(self._case_costs - other._case_costs, self._seed_variance + other._seed_variance)
        return self.cost + margin < other.cost

    def ties_with(self, other: "Contender") -> bool:
        return self.has_enough_cases and not self.clearly_beats(other) and not other.clearly_beats(self)

    @cached_property
    def _case_costs(self) -> np.ndarray:
        return np.mean([_by_case(run, self.cases) for run in self.runs], axis=0)

    @cached_property
    def _seed_variance(self) -> float:
        """Of the mean of its runs."""
        assumed = _ASSUMED_REPEATS * (_SEED_SPREAD * (1 - self.cost)) ** 2
        seen = sum((run.cost - self.cost) ** 2 for run in self.runs)
        return (assumed + seen) / (_ASSUMED_REPEATS + len(self.runs) - 1) / len(self.runs)


def kept_its_gain(run: Record) -> bool:
    best, last = min(costs := list(map(run.cost_of, run.evaluations))), costs[-1]
    return last - best <= (1 - _GAIN_KEPT) * abs(1 - best)


def _by_case(run: Record, cases: int) -> np.ndarray:
    """Each case's part in the run's cost. A score is no plain mean, so these are the jackknife's (Tukey 1958)."""
    if run.quality:
        return -np.array(run.quality.pictures)
    assert run.best
    by_image = [np.array(grid).reshape(cases, -1, len(grid[0])).sum(1) for grid in (run.best.losses, run.base_losses)]
    without_each = np.exp(log_score(*((each.sum(0) - each)[:, None] for each in by_image)))
    return cases * run.best.score - (cases - 1) * without_each


def _margin(by_case: np.ndarray, seed_variance: float) -> float:
    """Student's t widens it for few cases."""
    of_cases = stdtrit(len(by_case) - 1, _CONFIDENCE) * by_case.std(ddof=1) / math.sqrt(len(by_case))
    return math.hypot(of_cases, stdtrit(math.inf, _CONFIDENCE) * math.sqrt(seed_variance))
