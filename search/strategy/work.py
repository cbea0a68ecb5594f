"""The work that a plan asks for, counted in images trained. All else counts as the images that would take as long."""

from bisect import bisect
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from statistics import fmean

from search.planning.judging_plan import TRAINED_IMAGE_PASSES, judging_passes
from search.planning.plan import Plan
from search.strategy.likely_gains import TRIALS_FOR_A_RATE, shows_early
from search.strategy.neighbours import starting_point
from search.sweep_file.space import extremes
from trainable.config import Recipe
from trainable.evaluation.score import noises_each

# Full trainings that the rate takes in most sweeps, roughly, by benchmarks/search_quality.py.
_FOR_THE_RATE = (1.0, 2.8)
_CHANGE_THAT_GAINS = 1.2  # full trainings: the rest of its own run, and a look at its rate
_TRAINING_ON = 0.7  # of a full training, in all but a few sweeps
_LUCK_OF_PRUNING = (0.8, 1.25)


@dataclass(frozen=True)
class Work:
    """What a trial, the final round and the whole of a planned sweep take."""

    plan: Plan

    def up_to(self, images: int) -> float:
        """The work of a trial up to so many images, with its checkpoints."""
        return images + bisect(self.checkpoints, images) * self._at_a_checkpoint

    def of(self, recipe: Recipe, images: int) -> float:
        """The work of one recipe up to so many images. Sparing the background adds a pass for each."""
        return self.up_to(images) + (images / TRAINED_IMAGE_PASSES if recipe.learns_the_subject_alone else 0)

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
        """The work of a trial that may be pruned: its part of a search that ends by itself, or else by ASHA's odds."""
        if self.plan.ends_by_itself:
            return self.full_training * fmean(self._search_that_ends()) / max(1, self.plan.likely_trials - 1)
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
        least, most = _FOR_THE_RATE if searched.pop("learning_rate", 0) else (0.0, 0.0)
        for key, count in searched.items():
            if count == 1:
                continue
            if shows_early(key):
                least, most = least + self._first_look, most + self._first_look
            else:
                trials = (count - 1) * (TRIALS_FOR_A_RATE if key == "optimizer" else 1)
                least, most = least + trials * self._shortest_trial, most + trials
        if any(map(shows_early, searched)):
            most += _CHANGE_THAT_GAINS
        return least * self._for_the_background, most * self._for_the_background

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

    @property
    def _first_look(self) -> float:
        """The share of a full training after which a change of one key is first compared with the leader."""
        first_look = self.plan.budget.first_look
        return self.up_to(first_look) / self.full_training if first_look and self._prunes else self._shortest_trial

    @cached_property
    def _for_the_background(self) -> float:
        """How many times the baseline's work a searched trial takes."""
        plan = self.plan
        usual = plan.recipe_with(
            starting_point(plan.file.space, dict(plan.file.train), plan.file.objective.by_pictures)
        )
        length = plan.budget.max_images
        return self.of(usual, length) / self.of(plan.file.train, length)

    @cached_property
    def _at_a_checkpoint(self) -> float:
        plan, held_out = self.plan, len(self.plan.dataset.validation)
        passes = held_out * noises_each(held_out) * plan.budget.noise_levels
        if plan.judging:
            passes += judging_passes(plan.judging, plan.model.family)
        return passes / TRAINED_IMAGE_PASSES
