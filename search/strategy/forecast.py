"""How long a sweep has left, and how many trials fit in its time."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from search.planning.final_round import FINALISTS
from search.planning.plan import Plan
from search.store.records import Record
from search.store.results import Results
from search.strategy.work import Work
from trainable.messages import UNFINISHED

_WEIGHT_OF_THE_GUESS = 4  # in ended trials
_FEWEST_TRIALS = 3  # that make a search: the baseline, and two rates


@dataclass(frozen=True)
class Forecast:
    """What a sweep's pace so far says of the rest of it."""

    plan: Plan
    results: Results
    first_pace: float  # seconds an image over the first steps, for as long as no trial has reached a checkpoint
    slots: int
    images_seen: Mapping[int, int]  # by the running trials, since their checkpoints

    def seconds_left(self, trials: int) -> float:
        """How long the sweep still needs, if it searches this many trials in all."""
        new = max(0, trials - len(self.results.searched))
        return self._seconds(trials, new * self._typical_trial)

    def trials_within(self, seconds: float, wanted: int) -> int:
        """The most trials that it can search in all. The last one to start must have time to run to its end."""
        trials = len(self.results.searched)
        for new in range(wanted - trials):
            if self._seconds(trials + 1, new * self._typical_trial + self._full_trial, self._full_trial) > seconds:
                break
            trials += 1
        return trials

    def length_within(self, seconds: float) -> int:
        """The furthest checkpoint that the fewest trials worth running can all reach, and leave the final round."""
        checkpoints = self.plan.budget.checkpoints
        done = sum(self._work(record.images_seen) for record in self.results.searched) / self.slots
        in_a_row = math.ceil(min(_FEWEST_TRIALS, self.plan.trials) / self.slots) + self._repeats_in_a_row
        for images in reversed(checkpoints):
            if self._pace * (in_a_row * self._work(images) - done) + self.final_round_seconds <= seconds:
                return images
        return checkpoints[0]

    @property
    def full_trial_seconds(self) -> float:
        """How long a trial takes if nothing stops it."""
        return self._pace * self._full_trial * self._trials_together

    @property
    def final_round_seconds(self) -> float:
        """How long the finalists' pictures and checks take."""
        return self._pace * self._costs.final_round / min(self.slots, FINALISTS + 1, self.plan.trials)

    def seconds_to_the_next_checkpoint(self, record: Record) -> float:
        """How long this trial needs from the checkpoint that it is at to the one after."""
        later = [images for images in self._costs.checkpoints if images > record.images_seen]
        if not later:
            return 0.0
        together = min(self._trials_together, math.ceil(max(1, len(self._unfinished)) / self.slots))
        return self._pace * together * (self._work(later[0]) - self._work(record.images_seen))

    def seconds_to_train_on(self, record: Record) -> float:
        """How long the rest of the sweep takes if this trial goes one checkpoint further, and the repeats with it."""
        further = next(
            (images for images in self._costs.checkpoints if images > record.images_seen), record.images_seen
        )
        repeating = self._pace * self._repeats_in_a_row * self._work(further)
        return self.seconds_to_the_next_checkpoint(record) + repeating + self.final_round_seconds

    @property
    def _repeats_in_a_row(self) -> int:
        return math.ceil(self.plan.file.search.repeats_of(self.plan.likely_trials) / self.slots)

    def _seconds(self, trials: int, new_work: float, longest: float = 0) -> float:
        """The time for the unfinished trials, this much new work, the repeats and the final round."""
        repeats_begun = len(self.results.records) - len(self.results.searched)
        repeats = max(0, self.plan.file.search.repeats_of(trials) - repeats_begun)
        evenly_spread = (sum(self._unfinished) + new_work) / self.slots
        searching = max(evenly_spread, longest * self._trials_together, *self._unfinished)
        repeating = math.ceil(repeats / self.slots) * self._full_trial
        return self._pace * (searching + repeating) + self.final_round_seconds

    @cached_property
    def _unfinished(self) -> list[float]:
        """The work that each unfinished trial is expected to have left."""
        left = []
        for record in self.results.records.values():
            if record.status in UNFINISHED:
                done = self._work(max(record.images_seen, self.images_seen.get(record.trial, 0)))
                may_stop_early = record.may_be_pruned and record.images_seen < max(self.plan.budget.rungs, default=0)
                whole = self._work(record.length) if record.length else self._full_trial
                left.append(max(0, (self._typical_trial if may_stop_early else whole) - done))
        return left

    @cached_property
    def _pace(self) -> float:
        """The seconds that an image's work takes."""
        records = list(self.results.records.values())
        if any(record.evaluations for record in records[1:]):
            records = records[1:]  # the baseline is often a far smaller adapter than the trials to come
        work = sum(self._work(record.images_seen) for record in records)
        if not work:
            return self.first_pace / self._trials_together
        return sum(record.seconds for record in records) / work

    @cached_property
    def _trials_together(self) -> int:
        """How many trials share a worker's time. Each one's record has only its own part."""
        return min(self.plan.file.resources.trials_per_worker, math.ceil(self.plan.likely_trials / self.slots))

    @cached_property
    def _typical_trial(self) -> float:
        """The work of a trial that may be pruned: a guess from ASHA's odds, until the ended ones show it."""
        guess = min(self._costs.typical_trial, self._full_trial)
        ended = [record for record in self.results.searched if record.trial != 0 and record.status not in UNFINISHED]
        seen = sum(self._work(record.images_seen) for record in ended)
        return (_WEIGHT_OF_THE_GUESS * guess + seen) / (_WEIGHT_OF_THE_GUESS + len(ended))

    @cached_property
    def _full_trial(self) -> float:
        return self._work(self.results.manifest.trial_length or self.plan.budget.max_images)

    @cached_property
    def _costs(self) -> Work:
        return Work(self.plan)

    def _work(self, images: int) -> float:
        return self._costs.up_to(images)
