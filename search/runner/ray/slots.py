"""The driver's side of the pool of slots."""

import math
import os
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import ray
from ray.util.placement_group import PlacementGroup

from search.runner.interface import welcome
from search.runner.ray.layout import Layout, live_resources, local_paths, slots_on
from search.runner.ray.pool_actor import start_pool
from search.runner.ray.slot_pool import PoolState
from search.runner.sweep import Sweep
from search.runner.workers import WorkerOrder
from trainable.errors import SweepError, redact
from trainable.messages import Failure, JudgeJob, Judgement

_POLL_SECONDS = 0.5
_RESIZE_SECONDS = 3.0
_MIN_SILENCE_SECONDS = 20  # a relay's process takes some to start
_AWS_SETTINGS = ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN", "ENDPOINT_URL", "REGION", "DEFAULT_REGION")


class Slots:
    """Starts the pool and watches it. Only `poll` talks to it unasked; the queries answer from the latest poll."""

    def __init__(self, sweep: Sweep, layout: Layout) -> None:
        self.sweep, self.layout = sweep, layout
        self.stall_seconds = sweep.plan.file.resources.stall_minutes * 60
        self.pool = start_pool(WorkerOrder.of(sweep.plan), layout, self.stall_seconds, local_paths(sweep.plan))
        self.pool.start.remote(_credentials())
        self.state = PoolState([], [], {}, set(), Counter(), {}, {}, None)
        self.running: set[int] = set()
        self.reservations: list[PlacementGroup] = []
        self.silent_polls: Counter[int] = Counter()  # by trial; counted in polls, so the driver's own pauses don't add
        self.has_announced_the_model = False
        self.announced_retirements: set[int] = set()
        self.last_poll, self.last_resize = 0.0, time.monotonic()
        self._answering = self.pool.state.remote()

    @property
    def capacity(self) -> int:
        """How many trials may be running. One is allowed before any slot is ready, so its relay starts meanwhile."""
        return max(1, len(self.state.ready) * self.layout.trials_per_slot)

    def is_silent(self, trial: int) -> bool:
        """Whether this trial's relay has asked for nothing for too long."""
        return self.silent_polls[trial] * _POLL_SECONDS > max(self.stall_seconds, _MIN_SILENCE_SECONDS)

    def poll_if_due(self, running: set[int]) -> None:
        """Polls if other trials are running than before, or the latest poll is old."""
        if running != self.running or time.monotonic() - self.last_poll > _POLL_SECONDS:
            self.running = running
            self.poll()

    def poll(self) -> None:
        """Tells the pool which trials are running, fetches its state, and raises the error that it has given up for."""
        if not ray.wait([self._answering], timeout=0)[0]:  # its process is still starting
            return
        if self.layout.follows_the_cluster and time.monotonic() - self.last_resize > _RESIZE_SECONDS:
            self._resize()
        _get(self.pool.supervise.remote(self.running))
        before = self.state
        self.state, self.reservations = _get([self.pool.state.remote(), self.pool.reservations.remote()])
        self.last_poll = time.monotonic()
        if self.state.error:
            raise self.state.error
        waiting = self.running - self.state.in_training
        silent = [trial for trial in waiting if self.state.requests[trial] == before.requests[trial]]
        self.silent_polls = Counter({trial: self.silent_polls[trial] + 1 for trial in silent})
        if self.state.ready:
            self._announce()
        self.sweep.advance(self.state.images_seen, len(self.state.ready))

    def judge(self, jobs: list[JudgeJob]) -> Iterator[Judgement | Failure]:
        """Spreads judging jobs over the slots that are ready, and yields their replies in order."""
        self.running = set()
        while jobs:
            self.poll()
            if not self.state.ready:
                time.sleep(0.1)
                continue
            replies = _get([self.pool.judge.remote(*pair) for pair in zip(self.state.ready, jobs, strict=False)])
            self.poll()  # if the pool has given up, that is no fault of these jobs
            jobs = jobs[len(replies) :]
            yield from replies

    def close(self) -> None:
        """Ends the pool and its workers, and gives back what they held of the cluster."""
        with suppress(ray.exceptions.RayError):  # if it is dead or hangs, the latest poll has them
            self.reservations = ray.get(self.pool.reservations.remote(), timeout=1)
        ray.kill(self.pool)
        for reservation in self.reservations:
            ray.util.remove_placement_group(reservation)

    def _announce(self) -> None:
        say = self.sweep.observer.say
        if not self.has_announced_the_model:
            self.has_announced_the_model = True
            welcome(self.sweep, self.state.loaded)
        for slot in self.state.retired.keys() - self.announced_retirements:
            self.announced_retirements.add(slot)
            say(redact(f"One worker is given up, and the others go on: {self.state.retired[slot]}"))

    def _resize(self) -> None:
        useful = max(1, math.ceil(self.sweep.trials_left / self.layout.trials_per_slot))
        _get(self.pool.grow_to.remote(min(slots_on(live_resources(), self.layout), self.layout.max_slots, useful)))
        if self.layout.is_elastic:  # whose idle nodes cost money
            _get(self.pool.shrink_to.remote(useful))
        self.last_resize = time.monotonic()


def _get(answer: Any) -> Any:
    try:
        return ray.get(answer)
    except ray.exceptions.RayActorError:
        cause = "The process that holds the workers was killed, perhaps for lack of memory on this machine."
        raise SweepError(f"{cause} The same command carries on.") from None


def _credentials() -> dict[str, str]:
    from huggingface_hub import get_token

    values = {"HF_TOKEN": get_token()} | {f"AWS_{name}": os.environ.get(f"AWS_{name}") for name in _AWS_SETTINGS}
    return {name: value for name, value in values.items() if value}
