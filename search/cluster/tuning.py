"""A sweep's decisions, handed to Ray Tune as its searcher and scheduler."""

import logging
import os
import tempfile
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from search.cluster.connection import connected
from search.cluster.layout import check_paths_on_nodes, lay_out, live_nodes
from search.cluster.relay import Assignment, Relay
from search.cluster.slots import PoolState, start_pool
from search.display import Display
from search.sweep import Sweep
from trainable.events import Failure, Inspection
from trainable.jobs import Inspect

_POLL_SECONDS = 0.5


@contextmanager
def cluster_runner(sweep: Sweep, display: Display, address: str | None) -> Iterator["ClusterRunner"]:
    plan = sweep.plan
    with connected(address):
        layout = lay_out(plan.file.resources, [node["Resources"] for node in live_nodes()], sweep.trials_left)
        check_paths_on_nodes(plan, layout)
        display.say(f"Trials run {layout}. Loading the model and encoding the data.")
        pool = start_pool(plan.setup, layout, plan.file.resources.stall_minutes * 60)
        try:
            yield ClusterRunner(sweep, display, pool, layout.slots)
        finally:
            sweep.interrupt()  # before Ray is taken down: `ray job stop` allows three seconds
            ray.kill(pool)


class ClusterRunner:
    def __init__(self, sweep: Sweep, display: Display, pool: Any, slots: int) -> None:
        self.sweep, self.display, self.pool, self.slots = sweep, display, pool, slots
        self.trial_in_slot: dict[int, int] = {}
        self.loaded, self.last_poll = False, 0.0
        self.error: Exception | None = None

    def train(self) -> None:
        self._wait_for_a_slot()
        os.environ["TUNE_MAX_PENDING_TRIALS_PG"] = str(self.slots)
        logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
        # Tuner would pickle the searcher, and with it the live sweep; tune.run doesn't.
        with tempfile.TemporaryDirectory(prefix="diffsweep-") as scratch, warnings.catch_warnings(action="ignore"):
            tune.run(
                Relay,
                name="relays",
                num_samples=-1,
                search_alg=_Searcher(self),
                scheduler=_Scheduler(self),
                resources_per_trial=tune.PlacementGroupFactory(
                    [{"CPU": 0}, {f"node:{ray.util.get_node_ip_address()}": 0.001}]
                ),
                reuse_actors=True,
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                storage_path=scratch,
                verbose=0,
                raise_on_failed_trial=False,
            )

    def inspect(self, jobs: list[Inspect]) -> list[Inspection | Failure]:
        replies: list[Inspection | Failure] = []
        while len(replies) < len(jobs):
            ready = self._wait_for_a_slot()
            replies += ray.get(
                [self.pool.call.remote(slot, job) for slot, job in zip(ready, jobs[len(replies) :], strict=False)]
            )
        self.poll()
        return replies

    def assign(self) -> Assignment | None:
        """A trial for a free slot. Tune asks many times a second, so the pool is asked only when it may matter."""
        if len(self.trial_in_slot) == self.slots and time.monotonic() - self.last_poll < _POLL_SECONDS:
            return None
        free = [slot for slot in self.poll().ready if slot not in self.trial_in_slot]
        if not free or not (record := self.sweep.start_next()):
            return None
        self.trial_in_slot[free[0]] = record.trial
        return Assignment(self.pool, free[0], self.sweep.job(record))

    def report(self, assignment: Assignment, reply: Any) -> bool:
        try:
            if isinstance(reply, Failure):
                self.poll()  # the pool may have given up, which is no fault of this trial
            goes_on = self.sweep.report(self.trial_in_slot[assignment.slot], reply)
        except Exception as error:  # Tune would turn a scheduler's error into its own, so the searcher raises it
            self.error, goes_on = self.error or error, False
        if not goes_on:
            del self.trial_in_slot[assignment.slot]
        return goes_on

    def poll(self) -> PoolState:
        state: PoolState = ray.get(self.pool.state.remote())
        self.last_poll = time.monotonic()
        if state.error:
            raise state.error
        if state.ready and not self.loaded:
            self.loaded = True
            self.display.loaded(state.encoded)
        self.display.advance({trial: state.images_seen.get(slot, 0) for slot, trial in self.trial_in_slot.items()})
        return state

    def _wait_for_a_slot(self) -> list[int]:
        while not (ready := self.poll().ready):
            time.sleep(0.1)
        return ready


class _Searcher(Searcher):
    def __init__(self, runner: ClusterRunner) -> None:
        super().__init__()
        self.runner = runner

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        if self.runner.error:
            raise self.runner.error
        if not self.runner.sweep.has_training_left():
            return Searcher.FINISHED
        assignment = self.runner.assign()
        return {"assignment": assignment} if assignment else None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The scheduler has put it in the records, which are all that the next suggestion reads."""

    def save(self, checkpoint_path: str) -> None:
        """There is no state beside the records."""


class _Scheduler(FIFOScheduler):
    def __init__(self, runner: ClusterRunner) -> None:
        super().__init__()
        self.runner = runner

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        return self.CONTINUE if self.runner.report(trial.config["assignment"], result["reply"]) else self.STOP

    def on_trial_error(self, tune_controller: Any, trial: Any) -> None:
        self.runner.report(trial.config["assignment"], Failure(status="lost", reason="Its relay died."))
