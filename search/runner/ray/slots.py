"""The driver's side of the pool of slots."""

import time
from typing import Any

import ray

from search.runner.driver import loaded_lines
from search.runner.ray.layout import Layout
from search.runner.ray.slot_pool import start_pool
from search.runner.sweep import Sweep
from trainable.messages import Failure, Inspect, Inspection, Progress

_POLL_SECONDS = 0.5


class Slots:
    def __init__(self, sweep: Sweep, layout: Layout) -> None:
        self.observer, self.count = sweep.observer, layout.slots
        self.pool = start_pool(sweep.plan.setup, layout, sweep.plan.file.resources.stall_minutes * 60)
        self.ready: list[int] = []
        self.running: set[int] = set()
        self.loaded, self.last_poll = False, 0.0

    def has_room(self, running: set[int]) -> bool:
        """Tune asks many times a second, so the pool is asked only when it may matter."""
        if running != self.running or time.monotonic() - self.last_poll > _POLL_SECONDS:
            self.running = running
            self.poll()
        return len(running) < len(self.ready)

    def latest_reply(self, trial: int) -> Progress | Failure | None:
        reply = ray.get(self.pool.latest_reply.remote(trial))
        if not isinstance(reply, Progress):
            self.poll()  # the pool may have given up, which is no fault of this trial
        return reply

    def inspect(self, jobs: list[Inspect]) -> list[Inspection | Failure]:
        replies: list[Any] = []
        while len(replies) < len(jobs):
            self.wait_for_one()
            pairs = zip(self.ready, jobs[len(replies) :], strict=False)
            replies += ray.get([self.pool.call.remote(slot, job) for slot, job in pairs])
        self.poll()
        return replies

    def wait_for_one(self) -> None:
        self.running = set()
        self.poll()
        while not self.ready:
            time.sleep(0.1)
            self.poll()

    def poll(self) -> None:
        state = ray.get(self.pool.state.remote(self.running))
        self.ready, self.last_poll = state.ready, time.monotonic()
        if state.error:
            raise state.error
        if state.ready and not self.loaded:
            self.loaded = True
            self.observer.say(loaded_lines(state.loaded))
        self.observer.advance(state.images_seen)

    def close(self) -> None:
        ray.kill(self.pool)
