"""Any of Tune's own searchers, made safe for a sweep."""

import copy
import sys
from contextlib import suppress
from typing import Any

from ray.tune import Experiment
from ray.tune.search import SearchAlgorithm, Searcher, SearchGenerator

from search.planning.plan import Plan
from search.store.records import Record
from search.store.results import Results
from search.strategy.tune.param_space import point_of, values_of
from search.strategy.tune_results import MODE, REPLY, Result, as_results
from search.sweep_file.space import Values, locate
from trainable.config import Recipe
from trainable.messages import UNFINISHED

_PATIENCE = 100  # suggestions in a row that were all tried before, beyond one for each trial
_BAD_COST = 2.0


class StockSearch(Searcher):
    """Passes on the suggestions of `inner`, but for recipes that were tried before, whose result it is told at once.

    That is also how it resumes: a grid or a seeded search runs through its old suggestions without training them.
    A trial counts by its best checkpoint, and one that diverged as worse than any other.

    `config` is the space in Tune's terms, and `passes` how often to go through it, if not without end.
    """

    def __init__(
        self,
        inner: Searcher | SearchAlgorithm,
        plan: Plan,
        results: Results,
        experiment: Experiment,
        config: Values,
        passes: int | None,
    ) -> None:
        super().__init__()
        self.inner, self.plan, self.results = inner, plan, results
        self.is_endless = passes is None
        self.algorithm = SearchGenerator(inner) if isinstance(inner, Searcher) else inner
        metric = None if inner.metric else plan.file.objective.steering_key
        self.algorithm.set_search_properties(metric, None if getattr(inner, "mode", None) else MODE, config)
        suggestions: Any = copy.copy(experiment)
        drawn_from = {} if isinstance(inner, Searcher) else config  # a Searcher has been given the space above
        suggestions.spec = experiment.spec | {"config": drawn_from, "num_samples": passes or sys.maxsize}
        self.algorithm.add_configurations([suggestions])
        self.inner_ids: dict[str, str] = {}  # of the trials that `inner` suggested, by ours

    def suggest(self, trial_id: str) -> Values | str | None:
        """The next new recipe's values, FINISHED, or None if `inner` wants to wait."""
        tried = {self.plan.identity(record.recipe): record for record in self.results.searched}
        duplicates = 0
        while (suggested := self.algorithm.next_trial()) is not None:
            values = values_of(self.plan.file.space, suggested.config)
            earlier = tried.get(self.plan.identity(self.plan.recipe_with(values)))
            if earlier is None:
                self.inner_ids[trial_id] = suggested.trial_id
                return values
            self.algorithm.on_trial_complete(suggested.trial_id, self._outcome(earlier))
            duplicates += 1
            if self.is_endless and duplicates > len(tried) + _PATIENCE:
                return self.FINISHED
        return self.FINISHED if self.algorithm.is_finished() else None

    def on_trial_result(self, trial_id: str, result: Result) -> None:
        """Passes on a checkpoint's result, if `inner` suggested that trial."""
        if trial_id in self.inner_ids:
            measures = {key: value for key, value in result.items() if key != REPLY}
            self.algorithm.on_trial_result(self.inner_ids[trial_id], measures)

    def on_trial_complete(self, trial_id: str, result: Result | None = None, error: bool = False) -> None:
        """Tells `inner` how a trial ended, whether or not it suggested that one."""
        record = self.results.records[int(trial_id)]
        outcome = self._outcome(record)
        if outcome:
            outcome = (result or {}) | outcome
        if trial_id in self.inner_ids:
            self.algorithm.on_trial_complete(self.inner_ids[trial_id], outcome, error=outcome is None)
        elif outcome and isinstance(self.inner, Searcher):
            self._teach(record.recipe, outcome)

    def _teach(self, recipe: Recipe, outcome: Result) -> None:
        """Gives `inner` a trial that it didn't suggest: the baseline, or one from an earlier run."""
        space = self.plan.file.space
        if (picks := locate(space, dict(recipe))) and isinstance(metric := self.inner.metric, str):
            # Not every searcher can be taught, and one with a space of its own may refuse the point.
            with suppress(NotImplementedError, TypeError, ValueError, KeyError):
                self.inner.add_evaluated_point(point_of(space, picks), outcome[metric])

    def _outcome(self, record: Record) -> Result | None:
        """An ended trial's result, in each metric that a searcher may be set to. A failure says nothing of a recipe."""
        if record.status in ("failed", *UNFINISHED) or record.is_new_to_the_judge:
            return None
        last = as_results(record)[-1]
        if record.value is not None:
            return last | {name: last[f"best_{name}"] for name in ("score", "quality", "cost") if name in last}
        # Even the worst is in scale, for the searchers that fit a model.
        others = [other for other in self.results.searched if other.value is not None]
        worst_cost = max([_BAD_COST, *(1.1 * other.cost for other in others)])
        worst_quality = min([0.0, *(other.value or 0.0 for other in others)]) - 1
        return last | {"score": worst_cost, "cost": worst_cost, "quality": worst_quality}
