"""The driver's side of the warm slots: which trial is in which, and what they reply."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ray

from search.cluster.connection import connected
from search.cluster.layout import check_paths_on_nodes, lay_out, live_nodes
from search.cluster.slots import PoolState, start_pool
from search.display import Display
from search.sweep import Sweep
from trainable.events import Failure, Inspection, Progress
from trainable.jobs import Inspect, Train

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
        from search.cluster.tuning import run_trials  # Tune is slow to import, so the slots get a head start

        self._wait_for_a_slot()
        run_trials(self)

    def inspect(self, jobs: list[Inspect]) -> list[Inspection | Failure]:
        replies: list[Inspection | Failure] = []
        while len(replies) < len(jobs):
            ready = self._wait_for_a_slot()
            replies += ray.get(
                [self.pool.call.remote(slot, job) for slot, job in zip(ready, jobs[len(replies) :], strict=False)]
            )
        self.poll()
        return replies

    def assign(self) -> tuple[int, Train] | None:
        """A free slot and its trial. Tune asks many times a second, so the pool is asked only when it may matter."""
        if len(self.trial_in_slot) == self.slots and time.monotonic() - self.last_poll < _POLL_SECONDS:
            return None
        free = [slot for slot in self.poll().ready if slot not in self.trial_in_slot]
        if not free or not (record := self.sweep.start_next()):
            return None
        self.trial_in_slot[free[0]] = record.trial
        return free[0], self.sweep.job(record)

    def report(self, slot: int, reply: Progress | Failure) -> bool:
        try:
            if isinstance(reply, Failure):
                self.poll()  # the pool may have given up, which is no fault of this trial
            goes_on = self.sweep.report(self.trial_in_slot[slot], reply)
        except Exception as error:  # Tune would turn a scheduler's error into its own, so the searcher raises it
            self.error, goes_on = self.error or error, False
        if not goes_on:
            del self.trial_in_slot[slot]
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
