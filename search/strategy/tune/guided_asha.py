"""The divergence-aware ASHA, as a Tune scheduler."""

from typing import Any

from ray.tune.experiment import Trial
from ray.tune.schedulers import ASHAScheduler

from search.store.results import Results
from search.strategy.pruning import Stop, stop_after
from search.strategy.tune_results import REPLY, TIME, Result
from trainable.messages import Progress


class GuidedASHA(ASHAScheduler):
    """`ASHAScheduler` with another cut-off, which it works out from the sweep's records.

    Tune's own remembers for good each score that reached a rung, so a rate that leads early and then diverges prunes
    all the stable ones.
    """

    def __init__(self, results: Results) -> None:
        budget = results.manifest.budget
        super().__init__(
            TIME, max_t=budget.max_images, grace_period=budget.min_images, reduction_factor=budget.reduction_factor
        )
        self.results = results
        self.stops: dict[str, Stop] = {}  # why each trial was stopped

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: Result) -> str:
        """Stops a trial whose new reply shows it behind or past its best. A retold one was decided before."""
        reply = result.get(REPLY)
        if isinstance(reply, Progress) and (stop := stop_after(self.results, int(trial.trial_id), reply)):
            self.stops[trial.trial_id] = stop
            return self.STOP
        return self.CONTINUE

    def on_trial_complete(self, tune_controller: Any, trial: Trial, result: Result) -> None:
        """Does nothing: the records have it."""

    def on_trial_remove(self, tune_controller: Any, trial: Trial) -> None:
        """Does nothing: the records have it."""

    def debug_string(self) -> str:
        """A line for Tune's own logs."""
        return f"Using GuidedASHA: {len(self.stops)} stopped, at the rungs {self.results.manifest.budget.rungs}"
