"""The work that a plan asks for, counted in images trained. All else counts as the images that would take as long."""

from bisect import bisect
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from search.planning.judging_plan import TRAINED_IMAGE_PASSES, judging_passes
from search.planning.plan import Plan
from search.strategy.likely_gains import TRIALS_FOR_A_RATE, is_tried_regardless
from search.sweep_file.space import extremes
from trainable.evaluation.score import noises_each

# Full trainings that the rate and a smaller rank take in four sweeps of five, by benchmarks/search_quality.py.
_RATE_AND_RANK = (1.3, 3.5)
_TRAINING_ON = 0.7  # of a full training, in all but a few sweeps
_LUCK_OF_PRUNING = (0.8, 1.25)


@dataclass(frozen=True)
class Work:
    """What a trial, the final round and the whole of a planned sweep take."""

    plan: Plan

    def up_to(self, images: int) -> float:
        """The work of a trial up to so many images, with its checkpoints."""
        return images + bisect(self.checkpoints, images) * self._at_a_checkpoint

    @cached_property
    def checkpoints(self) -> list[int]:
        """All that any trial may reach."""
        return self.plan.budget.checkpoints_to(self.plan.longest)

    @cached_property
    def full_training(self) -> float:
        """The work of a trial that nothing stops."""
        return self.up_to(self.plan.budget.max_images)

    @cached_property
    def typical_trial(self) -> float:
        """The work of a trial that may be pruned, by ASHA's odds."""
        chances = self.plan.budget.chances_to_reach(self.plan.likely_trials, self._prunes)
        return sum(chances[end] * (self.up_to(end) - self.up_to(start)) for start, end in pairwise([0, *chances]))

    @property
    def final_round(self) -> float:
        """The most that the finalists' pictures and checks take."""
        return self.plan.final_round.passes / TRAINED_IMAGE_PASSES if self.plan.final_round else 0.0

    @property
    def likely_trainings(self) -> tuple[float, float]:
        """The least and the most that a new sweep is likely to take from start to end, in full trainings."""
        plan = self.plan
        certain = 1 + plan.file.search.repeats_of(plan.trials) + self.final_round / self.full_training
        least, most = self._search_that_ends() if plan.ends_by_itself else self._search_of_a_number()
        others = plan.trials - 1
        training_on = _TRAINING_ON if plan.longest > plan.budget.max_images else 0
        return certain + min(least, others), certain + min(most, others) + training_on

    def _search_that_ends(self) -> tuple[float, float]:
        searched = {key: len(set(map(str, values))) for key, values in extremes(self.plan.file.space).items()}
        least, most = _RATE_AND_RANK if "learning_rate" in searched else (self._shortest_trial, 2.0)
        for key, count in searched.items():
            if key != "learning_rate" and is_tried_regardless(key):
                trials = (count - 1) * (TRIALS_FOR_A_RATE if key == "optimizer" else 1)
                least, most = least + trials * self._shortest_trial, most + trials
        return least, most

    def _search_of_a_number(self) -> tuple[float, float]:
        expected = (self.plan.trials - 1) * self.typical_trial / self.full_training
        least, most = _LUCK_OF_PRUNING if self._prunes else (1, 1)
        return least * expected, most * expected

    @property
    def _prunes(self) -> bool:
        return self.plan.file.search.scheduler != "none"

    @property
    def _shortest_trial(self) -> float:
        """The share of a full training that it takes to reach the first rung."""
        rungs = self.plan.budget.rungs
        return self.up_to(rungs[0]) / self.full_training if rungs and self._prunes else 1.0

    @cached_property
    def _at_a_checkpoint(self) -> float:
        plan, held_out = self.plan, len(self.plan.dataset.validation)
        passes = held_out * noises_each(held_out) * plan.budget.noise_levels
        if plan.judging:
            passes += judging_passes(plan.judging, plan.model.family)
        return passes / TRAINED_IMAGE_PASSES
