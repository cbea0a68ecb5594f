"""The driver's side of the pool of slots."""

import math
import os
import time
from collections import Counter
from typing import Any

import ray

from search.runner.driver import loaded_lines
from search.runner.ray.layout import Layout, live_resources, local_paths, slots_on
from search.runner.ray.slot_pool import start_pool
from search.runner.sweep import Sweep
from trainable.errors import SweepError, redact
from trainable.messages import Failure, Inspect, Inspection, Progress

_POLL_SECONDS, _RESIZE_SECONDS = 0.5, 3.0
_SHORTEST_SILENCE_SECONDS = 20  # a relay's process takes some to start
_AWS_SETTINGS = ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN", "ENDPOINT_URL", "REGION", "DEFAULT_REGION")


class Slots:
    def __init__(self, sweep: Sweep, layout: Layout) -> None:
        self.sweep, self.observer, self.layout = sweep, sweep.observer, layout
        self.stall_seconds = sweep.plan.file.resources.stall_minutes * 60
        self.pool = start_pool(sweep.plan.setup, layout, self.stall_seconds, local_paths(sweep.plan))
        self.pool.start.remote(_credentials())
        self.ready: list[int] = []
        self.running: set[int] = set()
        self.retired: set[int] = set()
        self.silences: Counter[int] = Counter()  # by trial, in polls, so that a pause of the driver's doesn't count
        self.loaded, self.last_poll, self.last_resize = False, 0.0, time.monotonic()

    def has_room(self, running: set[int]) -> bool:
        """Tune asks many times a second, so the pool is asked only when it may matter."""
        if running != self.running or time.monotonic() - self.last_poll > _POLL_SECONDS:
            self.running = running
            self.poll()
        return len(running) < len(self.ready) * self.layout.seats

    def has_stopped(self, trial: int) -> bool:
        """Whether its relay has asked for nothing for too long. It is said once."""
        if stopped := self.silences[trial] * _POLL_SECONDS > max(self.stall_seconds, _SHORTEST_SILENCE_SECONDS):
            del self.silences[trial]
        return stopped

    def latest_reply(self, trial: int) -> Progress | Failure | None:
        reply = self._get(self.pool.latest_reply.remote(trial))
        if not isinstance(reply, Progress):
            self.poll()  # the pool may have given up, which is no fault of this trial
        return reply

    def inspect(self, jobs: list[Inspect]) -> list[Inspection | Failure]:
        replies: list[Any] = []
        while len(replies) < len(jobs):
            self.wait_for_one()
            pairs = zip(self.ready, jobs[len(replies) :], strict=False)
            replies += self._get([self.pool.call.remote(slot, job) for slot, job in pairs])
        self.poll()
        return replies

    def wait_for_one(self) -> None:
        self.running = set()
        self.poll()
        while not self.ready:
            time.sleep(0.1)
            self.poll()

    def poll(self) -> None:
        if self.layout.follows_the_cluster and time.monotonic() - self.last_resize > _RESIZE_SECONDS:
            self._resize()
        state = self._get(self.pool.state.remote(self.running))
        self.ready, self.last_poll = state.ready, time.monotonic()
        if state.error:
            raise state.error
        if state.ready and not self.loaded:
            self.loaded = True
            self.observer.say(loaded_lines(state.loaded))
        for slot in state.retired.keys() - self.retired if state.ready else ():
            self.retired.add(slot)
            self.observer.say(redact(f"One worker is given up, and the others go on: {state.retired[slot]}"))
        self.silences = Counter({trial: self.silences[trial] + 1 for trial in self.running - state.heard_from})
        self.sweep.advance(state.images_seen, len(state.ready))

    def close(self) -> None:
        ray.kill(self.pool)

    def _resize(self) -> None:
        left = max(1, math.ceil(self.sweep.trials_left / self.layout.seats))
        slots = min(slots_on(live_resources(), self.layout), self.layout.most_slots, left)
        self._get(self.pool.resize.remote(slots, left if self.layout.is_elastic else None))
        self.last_resize = time.monotonic()

    @staticmethod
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
