"""Any of Tune's own searchers, made safe for a sweep."""

import copy
import sys
from contextlib import suppress
from typing import Any

from ray.tune import Experiment
from ray.tune.search import SearchAlgorithm, Searcher, SearchGenerator

from search.config.plan import Plan
from search.config.space import Values, locate
from search.strategy.attempts import Attempt
from search.strategy.tune.param_space import point_of, values_of
from search.strategy.tune_results import MODE, Result, end, observe, steering_metric
from trainable.config import Recipe

_PATIENCE = 100  # suggestions in a row that were all tried before, beyond one for each trial
_BAD_SCORE = 2.0


class StockSearch(Searcher):
    """Passes on the suggestions of `inner`, but for recipes that were tried before, whose result it is told at once.

    That is also how it resumes: a grid or a seeded search runs through its old suggestions without training them.
    A trial counts by its best checkpoint, and one that diverged as worse than any other.
    """

    def __init__(
        self, inner: Searcher | SearchAlgorithm, plan: Plan, experiment: Experiment, config: Values, samples: int | None
    ) -> None:
        """`config` is the space in Tune's terms, and `samples` how often to go through it, if not without end."""
        super().__init__()
        self.inner, self.plan, self.endless = inner, plan, samples is None
        self.algorithm = SearchGenerator(inner) if isinstance(inner, Searcher) else inner
        self._metric = steering_metric(plan.file.search.objective)
        own_metric, own_mode = inner.metric, getattr(inner, "mode", None)
        self.algorithm.set_search_properties(None if own_metric else self._metric, None if own_mode else MODE, config)
        suggestions: Any = copy.copy(experiment)
        drawn_from = {} if isinstance(inner, Searcher) else config  # a Searcher has been given the space above
        suggestions.spec = experiment.spec | {"config": drawn_from, "num_samples": samples or sys.maxsize}
        self.algorithm.add_configurations([suggestions])
        self.attempts: dict[str, Attempt] = {}
        self.outcomes: dict[str, Result | None] = {}  # by a recipe's identity; None while it has none
        self.inner_ids: dict[str, str] = {}
        self.lowest_quality = 0.0

    def suggest(self, trial_id: str) -> Values | str | None:
        repeats = 0
        while (suggested := self.algorithm.next_trial()) is not None:
            values = values_of(self.plan.file.space, suggested.config)
            recipe = self.plan.recipe_with(values)
            if (identity := self.plan.identity(recipe)) not in self.outcomes:
                self.inner_ids[trial_id] = suggested.trial_id
                self.add_trial(trial_id, recipe)
                return values
            self.algorithm.on_trial_complete(suggested.trial_id, self.outcomes[identity])
            repeats += 1
            if self.endless and repeats > len(self.attempts) + _PATIENCE:
                return self.FINISHED
        return self.FINISHED if self.algorithm.is_finished() else None

    def add_trial(self, trial_id: str, recipe: Recipe, is_baseline: bool = False) -> None:
        self.attempts[trial_id] = Attempt(recipe)
        self.outcomes.setdefault(self.plan.identity(recipe), None)

    def on_trial_result(self, trial_id: str, result: Result) -> None:
        observe(self.attempts[trial_id], result, self._metric)
        if trial_id in self.inner_ids:
            self.algorithm.on_trial_result(self.inner_ids[trial_id], result)

    def on_trial_complete(self, trial_id: str, result: Result | None = None, error: bool = False) -> None:
        attempt = self.attempts[trial_id]
        observe(attempt, result or {}, self._metric)
        end(attempt, error)
        outcome = None if attempt.status == "failed" else self._outcome(attempt, result or {})
        self.outcomes[self.plan.identity(attempt.recipe)] = outcome
        if trial_id in self.inner_ids:
            self.algorithm.on_trial_complete(self.inner_ids[trial_id], outcome, error=outcome is None)
        elif outcome and isinstance(self.inner, Searcher):
            self._teach(attempt.recipe, outcome)

    def _teach(self, recipe: Recipe, outcome: Result) -> None:
        """For a trial that it didn't suggest: the baseline, or one from an earlier run."""
        space = self.plan.file.space
        if (picks := locate(space, dict(recipe))) and isinstance(metric := self.inner.metric, str):
            # Not every searcher can be taught, and one with a space of its own may refuse the point.
            with suppress(NotImplementedError, TypeError, ValueError, KeyError):
                self.inner.add_evaluated_point(point_of(space, picks), outcome[metric])

    def _outcome(self, attempt: Attempt, result: Result) -> Result:
        """In each metric that a searcher may be set to. Even the worst is in scale, for those that fit a model."""
        if attempt.score is None:
            worst = max(_BAD_SCORE, *(1.1 * (each.score or 0) for each in self.attempts.values()))
            return result | {"score": worst, "cost": worst, "quality": self.lowest_quality - 1}
        best = {name: result[f"best_{name}"] for name in ("score", "quality") if f"best_{name}" in result}
        self.lowest_quality = min(self.lowest_quality, best.get("quality", 0))
        return result | best | {"cost": attempt.score}
