"""A sweep's decisions, handed to Ray Tune as its searcher and scheduler."""

import logging
import os
import tempfile
import warnings
from typing import TYPE_CHECKING, Any

import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from search.cluster.relay import Assignment, Relay
from trainable.events import Failure

if TYPE_CHECKING:
    from search.cluster.runner import ClusterRunner


def run_trials(runner: "ClusterRunner") -> None:
    os.environ["TUNE_MAX_PENDING_TRIALS_PG"] = str(runner.slots)
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    # Tuner would pickle the searcher, and with it the live sweep; tune.run doesn't.
    with tempfile.TemporaryDirectory(prefix="diffsweep-") as scratch, warnings.catch_warnings(action="ignore"):
        tune.run(
            Relay,
            name="relays",
            num_samples=-1,
            search_alg=_Searcher(runner),
            scheduler=_Scheduler(runner),
            resources_per_trial=tune.PlacementGroupFactory(
                [{"CPU": 0}, {f"node:{ray.util.get_node_ip_address()}": 0.001}]
            ),
            reuse_actors=True,
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            storage_path=scratch,
            verbose=0,
            raise_on_failed_trial=False,
        )


class _Searcher(Searcher):
    def __init__(self, runner: "ClusterRunner") -> None:
        super().__init__()
        self.runner = runner

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        if self.runner.error:
            raise self.runner.error
        if not self.runner.sweep.has_training_left():
            return Searcher.FINISHED
        assigned = self.runner.assign()
        return {"assignment": Assignment(self.runner.pool, *assigned)} if assigned else None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The scheduler has put it in the records, which are all that the next suggestion reads."""

    def save(self, checkpoint_path: str) -> None:
        """There is no state beside the records."""


class _Scheduler(FIFOScheduler):
    def __init__(self, runner: "ClusterRunner") -> None:
        super().__init__()
        self.runner = runner

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        return self.CONTINUE if self.runner.report(trial.config["assignment"].slot, result["reply"]) else self.STOP

    def on_trial_error(self, tune_controller: Any, trial: Any) -> None:
        self.runner.report(trial.config["assignment"].slot, Failure(status="lost", reason="Its relay died."))
