"""How long a sweep has left, and how many trials fit in its time.

Work is counted in images trained, and all else as the images that would take as long.
"""

import math
from bisect import bisect
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from statistics import fmean

from search.config.pictures import STRENGTHS, TRAINED_IMAGE_PASSES, passes_a_picture
from search.config.plan import Plan
from search.store.records import Record, Results
from search.strategy.finalists import drift_passes, sample_count
from search.strategy.verdict import FINALISTS
from trainable.evaluation.score import noises_each
from trainable.messages import UNFINISHED

_WEIGHT_OF_THE_GUESS = 4  # in ended trials


@dataclass(frozen=True)
class Forecast:
    plan: Plan
    results: Results
    first_pace: float  # seconds an image over the first steps, for as long as no trial has reached a checkpoint
    slots: int
    images_seen: Mapping[int, int]  # by the running trials, since their checkpoints

    def seconds_left(self, trials: int) -> float:
        """If the sweep searches this many in all."""
        new = max(0, trials - len(self.results.searched))
        return self._seconds(trials, new * self._typical_trial)

    def trials_within(self, seconds: float, wanted: int) -> int:
        """The most that it can search in all. The last one to start must have time to run to its end."""
        trials = len(self.results.searched)
        for new in range(wanted - trials):
            if self._seconds(trials + 1, new * self._typical_trial + self._full_trial, self._full_trial) > seconds:
                break
            trials += 1
        return trials

    @property
    def full_trial_seconds(self) -> float:
        return self._pace * self._full_trial * self._pack

    def finishing_seconds(self, trials: int) -> float:
        """For the finalists' samples and checks."""
        plan, adapters = self.plan, min(FINALISTS + 1, trials)
        if plan.judging:
            passes = adapters * self._look * len(STRENGTHS)
        else:
            pictures = sample_count(plan, self._full_trial + (trials - 1) * self._typical_trial, trials) * (
                adapters + 1
            )
            passes = pictures * plan.file.samples.steps * plan.model.family.sampling_passes
        checks = drift_passes(plan, adapters) if passes or plan.file.search.max_drift else 0
        rounds = math.ceil((adapters + 1) / self.slots)  # the base model has a job too
        return self._pace * (passes + checks) / TRAINED_IMAGE_PASSES * rounds / (adapters + 1)

    def seconds_to_the_next_checkpoint(self, record: Record) -> float:
        later = [each for each in self._checkpoints if each > record.images_seen]
        pack = min(self._pack, math.ceil(max(1, len(self._unfinished) - 1) / self.slots))
        return self._pace * pack * (self._work(later[0]) - self._work(record.images_seen)) if later else 0

    def _seconds(self, trials: int, new_work: float, longest: float = 0) -> float:
        repeats = max(
            0, self.plan.file.search.repeats_of(trials) - len(self.results.records) + len(self.results.searched)
        )
        searching = max(longest * self._pack, *self._unfinished, (sum(self._unfinished) + new_work) / self.slots)
        repeating = math.ceil(repeats / self.slots) * self._full_trial
        return self._pace * (searching + repeating) + self.finishing_seconds(trials)

    @cached_property
    def _unfinished(self) -> list[float]:
        left = [0.0]
        for record in (each for each in self.results.records.values() if each.status in UNFINISHED):
            done = self._work(max(record.images_seen, self.images_seen.get(record.trial, 0)))
            is_unjudged = record.may_be_pruned and record.images_seen < max(self.plan.budget.rungs, default=0)
            left.append(max(0, (self._typical_trial if is_unjudged else self._full_trial) - done))
        return left

    @cached_property
    def _pace(self) -> float:
        """The trials to come are like the searched ones, and the baseline is often a far smaller adapter."""
        records = list(self.results.records.values())
        records = records[1:] if any(each.evaluations for each in records[1:]) else records
        work = sum(self._work(record.images_seen) for record in records)
        return sum(record.seconds for record in records) / work if work else self.first_pace / self._pack

    @cached_property
    def _pack(self) -> int:
        """The trials that share a worker's time. Each one's record has only its own part."""
        return min(self.plan.file.resources.trials_per_worker, math.ceil(self.plan.trials / self.slots))

    @cached_property
    def _typical_trial(self) -> float:
        """Of those that may be pruned: what ASHA would keep of them, until the ended ones show it."""
        budget, search = self.plan.budget, self.plan.file.search
        arrivals = range(2, max(2, self.plan.trials) + 1)
        kept = fmean(math.ceil(each / budget.reduction_factor) / each for each in arrivals)
        stops = [0, *budget.rungs * (search.scheduler != "none"), budget.max_images]
        guess = sum(
            kept**rung * (self._work(end) - self._work(start)) for rung, (start, end) in enumerate(pairwise(stops))
        )
        ended = [
            self._work(each.images_seen)
            for each in self.results.searched
            if each.trial and each.status not in UNFINISHED
        ]
        return (_WEIGHT_OF_THE_GUESS * guess + sum(ended)) / (_WEIGHT_OF_THE_GUESS + len(ended))

    @cached_property
    def _full_trial(self) -> float:
        return self._work(self.plan.budget.max_images)

    @cached_property
    def _look(self) -> int:
        """The passes that one checkpoint's pictures take."""
        judging = self.plan.judging
        return len(judging.prompts) * passes_a_picture(judging, self.plan.model.family) if judging else 0

    @cached_property
    def _checkpoints(self) -> list[int]:
        return self.plan.budget.checkpoints

    def _work(self, images: int) -> float:
        held_out = len(self.plan.dataset.validation)
        passes = held_out * noises_each(held_out) * self.plan.budget.noise_levels + self._look
        return images + bisect(self._checkpoints, images) * passes / TRAINED_IMAGE_PASSES
