"""The guided search, as a Tune searcher."""

from dataclasses import replace
from typing import Any

from optuna.distributions import CategoricalDistribution, IntDistribution
from ray.tune.search.optuna import OptunaSearch

from search.config.space import Choice, Option, Range, Values
from search.strategy.attempts import Attempt
from search.strategy.proposals import Guide
from search.strategy.tune_results import METRIC, MODE, Result, end, observe
from trainable.config import Recipe


class GuidedSearch(OptunaSearch):
    """Finds the learning rate first, changes one other key at a time, and then asks TPE.

    If its guide has no space, it reads a `param_space` as `OptunaSearch` does. It keeps no study: there a trial that
    diverged is either ignored or counted by its last score. Scores are relative to no training, which is 1.0.
    """

    def __init__(self, guide: Guide) -> None:
        super().__init__()
        self.guide = guide
        self.attempts: dict[str, Attempt] = {}

    def set_search_properties(self, metric: str | None, mode: str | None, config: Values, **spec: Any) -> bool:
        if mode not in (None, MODE):
            raise ValueError("GuidedSearch looks for the lowest score: use mode='min'.")
        self._metric, self._mode = metric or METRIC, MODE
        if self.guide.space:
            return False
        space = {key: _dimension(key, each) for key, each in self.convert_search_space(config).items()}
        self.guide = replace(self.guide, space=space)
        return True

    def suggest(self, trial_id: str) -> Values | str:
        values = self.guide.propose(list(self.attempts.values()))
        if values is None:
            return str(self.FINISHED)
        self.add_trial(trial_id, self.guide.recipe_with(values))
        return values

    def add_trial(self, trial_id: str, recipe: Recipe, is_baseline: bool = False) -> None:
        """Lets it learn from a trial that it didn't suggest, whose results then arrive like any other's."""
        self.attempts[trial_id] = Attempt(recipe, is_baseline=is_baseline)

    def on_trial_result(self, trial_id: str, result: Result) -> None:
        observe(self.attempts[trial_id], result, self.metric or METRIC)

    def on_trial_complete(self, trial_id: str, result: Result | None = None, error: bool = False) -> None:
        self.on_trial_result(trial_id, result or {})
        end(self.attempts[trial_id], error)


def _dimension(key: str, distribution: Any) -> Range | Choice:
    if isinstance(distribution, CategoricalDistribution):
        return Choice(tuple(Option({key: value}, {}) for value in distribution.choices))
    whole, log = isinstance(distribution, IntDistribution), distribution.log
    return Range(distribution.low, distribution.high, log, None if log else distribution.step, whole)
