"""The divergence-aware ASHA, as a Tune scheduler."""

from typing import Any

from ray.tune.experiment import Trial
from ray.tune.schedulers import ASHAScheduler

from search.strategy.attempts import Attempt
from search.strategy.pruning import pruning_reason
from search.strategy.tune_results import MODE, TIME, Result, end, observe
from trainable.config import Recipe, rungs_between


class GuidedASHA(ASHAScheduler):
    """`ASHAScheduler` with another cut-off. Its own remembers for good each score that reached a rung, so a rate that
    leads early and then diverges prunes all the stable ones; and it never stops a NaN. Lower scores are better.
    """

    def __init__(self, max_t: int, grace_period: int, reduction_factor: float = 4, time_attr: str = TIME) -> None:
        super().__init__(time_attr, max_t=max_t, grace_period=grace_period, reduction_factor=reduction_factor)
        self.rungs = rungs_between(grace_period, max_t, reduction_factor)
        self.attempts: dict[str, Attempt] = {}
        self.reasons: dict[str, str] = {}  # why each pruned trial was

    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        if self._mode != MODE:
            raise ValueError("GuidedASHA looks for the lowest score: use mode='min'.")
        recipe = Recipe().model_copy(update=trial.config)
        self.attempts.setdefault(trial.trial_id, Attempt(recipe)).status = "running"  # Tune adds a retried one again

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: Result) -> str:
        attempt = self.attempts[trial.trial_id]
        before, now = max(attempt.scores, default=0), result.get(self._time_attr, 0)
        observe(attempt, result, self.metric, self._time_attr)
        if attempt.status != "running" or now >= self._max_t:
            return self.STOP
        reached_a_rung = any(before < rung <= now for rung in self.rungs)
        if reached_a_rung and (reason := pruning_reason(attempt, self.attempts.values(), now, self._reduction_factor)):
            self.reasons[trial.trial_id] = reason
            return self.STOP
        return self.CONTINUE

    def on_trial_complete(self, tune_controller: Any, trial: Trial, result: Result) -> None:
        observe(self.attempts[trial.trial_id], result, self.metric, self._time_attr)
        self.on_trial_remove(tune_controller, trial)

    def on_trial_remove(self, tune_controller: Any, trial: Trial) -> None:
        end(self.attempts[trial.trial_id])

    def on_trial_error(self, tune_controller: Any, trial: Trial) -> None:
        end(self.attempts[trial.trial_id], error=True)

    def debug_string(self) -> str:
        return f"Using GuidedASHA: {len(self.reasons)} pruned, at the rungs {self.rungs}"
