"""What the driver does between Tune's steps."""

from typing import Any

import ray
from ray.tune import Callback
from ray.tune.experiment import Trial

from search.runner.ray.trial_source import TrialSource
from search.strategy.tune_results import REPLY, Result


class Supervisor(Callback):
    """Watches the pool and the relays. It comes first among Tune's callbacks, to keep replies from the others."""

    def __init__(self, source: TrialSource) -> None:
        self.source, self.slots = source, source.slots

    def on_step_begin(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        """Raises any error that has come up, polls the pool, and kills a relay that hangs."""
        if self.source.error:
            raise self.source.error
        self.slots.poll_if_due({int(trial.trial_id) for trial in self.source.running})
        for trial in self.source.running:
            number, relay = int(trial.trial_id), trial.temporary_state.ray_actor
            if relay and self.slots.is_silent(number):
                ray.kill(relay)  # Tune starts the trial again
                del self.slots.silent_polls[number]

    def on_trial_result(self, iteration: int, trials: list[Trial], trial: Trial, result: Result, **info: Any) -> None:
        """Takes the worker's reply out of a result. It has been recorded, and Tune's logs need only the measures."""
        result.pop(REPLY, None)
