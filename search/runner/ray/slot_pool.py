"""The warm worker groups. A slot is one long-lived run of Ray Train, which is rebuilt if it dies or hangs.

A slot that has no node yet is a request to the autoscaler. One that can't load the model is retired.
"""

import threading
import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from search.runner.ray.layout import Layout
from search.runner.ray.slot_trainer import slot_trainer, trainer_class
from trainable.errors import SweepError
from trainable.messages import Failure, Inspect, Loaded, Progress, Train
from trainable.training.setup import Setup

_FAILED_STARTS = 3
_REPORT_SECONDS = 5  # Ray Train collects one report every 2 s, and makes a worker with a second one wait
_SHORTEST_WAIT_SECONDS = 600
_SHORTEST_LOAD_SECONDS = 120  # importing the libraries gives no sign of life
# It costs a process a slot, to give a warning that nothing here needs: a lost node's trial goes on from its checkpoint.
_NO_WATCHER = {"env_vars": {"RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0"}}


class PoolState(NamedTuple):
    ready: list[int]  # the slots whose workers have loaded the model
    images_seen: dict[int, int]  # by trial
    loaded: list[Loaded]
    heard_from: set[int]  # the trials whose relays are being served, or have asked since the last state
    retired: dict[int, Exception]  # by slot
    error: Exception | None  # why no slot can go on


@dataclass
class _Seat:
    """One trial's place in a slot."""

    jobs: dict[int, tuple[Train | Inspect, bool]] = field(default_factory=dict)  # by rank, until fetched
    replies: dict[int, Any] = field(default_factory=dict)
    trial: int | None = None  # the one that it is kept for
    busy: bool = False
    images_seen: int = 0


@dataclass
class _Group:
    """One life of a slot."""

    seats: list[_Seat]
    workers: dict[int, Any] = field(default_factory=dict)  # their actors, by rank
    loaded: set[int] = field(default_factory=set)
    loss: Failure | None = None
    last_sign: float = 0.0
    last_report: float = 0.0

    @property
    def load(self) -> int:
        return sum(seat.busy or seat.trial is not None for seat in self.seats)


class SlotPool:
    """An actor that owns the groups, and passes jobs and replies between them and their callers."""

    def __init__(self, setup: Setup, layout: Layout, stall_seconds: float, paths: tuple[str, ...]) -> None:
        self._setup, self.layout, self.stall_seconds, self.paths = setup, layout, stall_seconds, paths
        self._credentials: dict[str, str] = {}
        self.groups: list[_Group] = []
        self.changed = threading.Condition()
        self.error: Exception | None = None
        self.retired: dict[int, Exception] = {}
        self.dismissed: set[int] = set()
        self.loaded: list[Loaded] = []
        self.replies: dict[int, Progress | Failure] = {}  # each running trial's latest
        self.heard_from: set[int] = set()
        self.last_staffed = time.monotonic()
        trainer_class(layout)  # imported once, before the threads race to
        self.handle = ray.get_runtime_context().current_actor

    def start(self, credentials: dict[str, str]) -> None:
        self._credentials = credentials
        self.resize(self.layout.slots)

    def resize(self, slots: int, needed: int | None = None) -> None:
        """Adds slots until there have been so many, and lets go of idle ones beyond those `needed`."""
        with self.changed:
            for slot in range(len(self.groups), slots):
                self.groups.append(self._new_group())
                threading.Thread(target=self._keep_alive, args=(slot,), daemon=True).start()
            idle = [slot for slot in self._in_service() if not self.groups[slot].load]
            idle.sort(key=lambda slot: (self._is_ready(self.groups[slot]), len(self.groups[slot].workers)))
            for slot in idle[: 0 if needed is None else max(0, len(self._in_service()) - needed)]:
                self.dismissed.add(slot)
                failure = Failure(status="lost", reason="Its worker was no longer needed.")
                if not self._is_ready(self.groups[slot]):  # or it would finish loading first
                    self.lose(slot, failure)
                self.groups[slot].loss = failure
                self.changed.notify_all()

    def state(self, running: set[int]) -> PoolState:
        """Frees the seats of all trials but these."""
        with self.changed:
            self.replies = {trial: reply for trial, reply in self.replies.items() if trial in running}
            seats = [seat for group in self.groups for seat in group.seats]
            for seat in seats:
                seat.trial = seat.trial if seat.trial in running else None
            self._end_stalls()
            ready = [slot for slot, group in enumerate(self.groups) if self._is_ready(group)]
            images_seen = {seat.trial: seat.images_seen for seat in seats if seat.trial is not None}
            served = {seat.trial for seat in seats if seat.busy and seat.trial is not None}
            heard_from, self.heard_from = self.heard_from | served, set()
            return PoolState(ready, images_seen, self.loaded, heard_from, self.retired, self.error)

    def train(self, trial: int, job: Train) -> Progress | Failure | None:
        """In the trial's own seat, or else in the emptiest slot's, which becomes its own. None if there is neither."""
        with self.changed:
            self.replies.pop(trial, None)
            self.heard_from.add(trial)
            usable = [
                (seat.trial is None, group.load, slot, number)
                for slot, group in enumerate(self.groups)
                for number, seat in enumerate(group.seats)
                if self._is_ready(group) and seat.trial in (trial, None)
            ]
            if not usable:
                return None
            *_, slot, number = min(usable)
            self.groups[slot].seats[number].trial = trial
            reply = self.call(slot, job, number)
            self.replies[trial] = reply
            return reply

    def latest_reply(self, trial: int) -> Progress | Failure | None:
        return self.replies.get(trial)

    def call(self, slot: int, job: Train | Inspect, number: int = 0) -> Any:
        """Hands a job to that seat of every worker of the slot, and returns the first one's reply or a Failure."""
        with self.changed:
            group, seat = self.groups[slot], self.groups[slot].seats[number]
            self.changed.wait_for(lambda: not seat.busy)  # with a job whose caller died
            if not self._is_ready(group):
                return Failure(status="lost", reason="Its worker died.")
            # Ray Train's report waits for all ranks, so they must agree on when to make one.
            report_is_due = number == 0 and time.monotonic() - group.last_report > _REPORT_SECONDS
            seat.jobs, seat.replies = dict.fromkeys(group.workers, (job, report_is_due)), {}
            seat.busy, seat.images_seen, group.last_sign = True, 0, time.monotonic()
            self.changed.notify_all()
            while len(seat.replies) < self.layout.workers and not group.loss:
                self.changed.wait(1)
                if time.monotonic() - group.last_sign > self.stall_seconds:
                    self.lose(
                        slot, Failure(status="lost", reason="Its worker made no progress for resources.stall_minutes.")
                    )
            seat.busy, group.last_report = False, time.monotonic() if report_is_due else group.last_report
            self.changed.notify_all()
            return group.loss or seat.replies[0]

    # The workers call these.

    def credentials(self) -> dict[str, str]:
        return self._credentials

    def setup(self, slot: int, rank: int, actor: Any) -> Setup | None:
        """None if the slot is no longer wanted."""
        with self.changed:
            group = self.groups[slot]
            group.workers[rank], group.last_sign = actor, time.monotonic()
            return None if group.loss else self._setup

    def join(self, slot: int, rank: int, loaded: Loaded) -> None:
        with self.changed:
            self.groups[slot].loaded.add(rank)
            self.loaded.append(loaded)

    def orders(self, slot: int, rank: int) -> dict[int, tuple[Train | Inspect, bool]] | None:
        """Waits for jobs, and gives them by seat, each with whether to report it. None means: end."""
        with self.changed:
            group = self.groups[slot]
            self.changed.wait_for(lambda: any(rank in seat.jobs for seat in group.seats) or group.loss)
            seats = enumerate(group.seats)
            return None if group.loss else {number: seat.jobs.pop(rank) for number, seat in seats if rank in seat.jobs}

    def answer(self, slot: int, rank: int, seat: int, reply: Any) -> None:
        with self.changed:
            self.groups[slot].seats[seat].replies[rank] = reply
            self.changed.notify_all()

    def heartbeat(self, slot: int, images_seen: dict[int, int]) -> None:
        group = self.groups[slot]
        group.last_sign = time.monotonic()
        for seat, images in images_seen.items():
            group.seats[seat].images_seen = images

    def lose(self, slot: int, failure: Failure) -> None:
        with self.changed:
            group = self.groups[slot]
            if not group.loss:
                group.loss = failure
                for actor in group.workers.values():
                    ray.kill(actor)
                self.changed.notify_all()

    def retire(self, slot: int, error: Exception) -> None:
        with self.changed:
            self.retired.setdefault(slot, error)
            if not self._in_service() and len(self.retired) <= len(self.dismissed):
                self.resize(len(self.groups) + 1)  # in the place of one that was let go
            if not self._in_service():
                self.give_up(error)

    def give_up(self, error: Exception) -> None:
        self.error = self.error or error
        for slot in range(len(self.groups)):
            self.lose(slot, Failure(status="lost", reason="The sweep stopped."))

    def _new_group(self) -> _Group:
        return _Group([_Seat() for _ in range(self.layout.seats)])

    def _in_service(self) -> list[int]:
        return [slot for slot in range(len(self.groups)) if slot not in self.retired and slot not in self.dismissed]

    def _is_ready(self, group: _Group) -> bool:
        return len(group.loaded) == self.layout.workers and not group.loss

    def _end_stalls(self) -> None:
        """Of workers that are loading, or that never come. `call` sees to those that have a job."""
        now = time.monotonic()
        staffed = [slot for slot in self._in_service() if self.groups[slot].workers and not self.groups[slot].loss]
        for slot in staffed:
            group = self.groups[slot]
            if not self._is_ready(group) and now - group.last_sign > max(self.stall_seconds, _SHORTEST_LOAD_SECONDS):
                reason = "It made no progress for resources.stall_minutes. Raise that if a download takes so long."
                self.lose(slot, Failure(status="lost", reason=reason))
        if staffed:
            self.last_staffed = now
        elif now - self.last_staffed > (patience := max(self.stall_seconds, _SHORTEST_WAIT_SECONDS)):
            cause = "Are the cluster's nodes gone, or busy with another job? resources.stall_minutes sets the wait."
            self.give_up(SweepError(f"No worker could be started for {patience / 60:.0f} minutes. {cause}"))

    def _keep_alive(self, slot: int) -> None:
        failed_starts = 0
        while not self.error and slot in self._in_service():
            try:
                slot_trainer(self.handle, slot, self.layout, self._setup.cache / "ray", self.paths).fit()
            except Exception as error:
                failure = Failure.of(error, "lost")
                cause = "" if self._is_ready(self.groups[slot]) else f" Ray says: {failure.reason}"
                self.lose(slot, failure.model_copy(update={"reason": f"Its worker or node died.{cause}"}))
            with self.changed:
                group, self.groups[slot] = self.groups[slot], self._new_group()
                if slot not in self._in_service():
                    return
            failed_starts = 0 if len(group.loaded) == self.layout.workers else failed_starts + 1
            if failed_starts == _FAILED_STARTS:
                text = f"A worker failed {failed_starts} times while loading the model, perhaps for lack of memory."
                self.retire(slot, SweepError(f"{text} {group.loss.reason if group.loss else ''}"))


def start_pool(setup: Setup, layout: Layout, stall_seconds: float, paths: tuple[str, ...]) -> Any:
    """On the driver's node, so that it outlives any other. Killing it ends every group."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    callers = layout.most_slots * 2 * (layout.workers + layout.seats) + 8
    actor = ray.remote(num_cpus=0, max_concurrency=callers, scheduling_strategy=here, runtime_env=_NO_WATCHER)(SlotPool)
    return actor.remote(setup, layout, stall_seconds, paths)
