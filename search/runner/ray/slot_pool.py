"""The warm worker groups. A slot is one long-lived run of Ray Train, which is started again if it dies or hangs.

A slot that has no node yet is a request to the autoscaler. One that can't load the model is retired.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from search.runner.ray.layout import Layout
from trainable.errors import SweepError
from trainable.messages import Assignment, Failure, Job, JudgeJob, Loaded, Release, Reply, TrainJob

_MAX_FAILED_STARTS = 3
_REPORT_SECONDS = 5  # Ray Train collects one report every 2 s, and makes a worker with a second one wait
_MIN_WAIT_FOR_A_NODE_SECONDS = 600
_MIN_LOAD_SECONDS = 120  # importing the libraries gives no sign of life


class PoolState(NamedTuple):
    """What the driver is told of the pool."""

    ready: list[int]  # the slots whose workers have loaded the model
    loaded: list[Loaded]
    images_seen: dict[int, int]  # by trial
    in_training: set[int]  # the trials that a slot is working on
    requests: Counter[int]  # how often each trial's relay has asked for work
    losses: dict[int, Failure]  # by trial, where its latest job went down with its worker
    retired: dict[int, Exception]  # by slot
    error: Exception | None  # why no slot can go on


@dataclass
class _Call:
    """A job that a slot has been given, until all its workers have replied."""

    assignment: Assignment
    ranks_to_tell: set[int]
    replies: dict[int, Reply] = field(default_factory=dict)  # by rank


@dataclass
class _Group:
    """The workers of a slot, from one start until they are lost."""

    has_started: bool = False
    workers: dict[int, Any] = field(default_factory=dict)  # by rank
    loaded_ranks: set[int] = field(default_factory=set)
    trials: dict[int, Path] = field(default_factory=dict)  # the folder of each that it holds
    calls: dict[Path, _Call] = field(default_factory=dict)
    releases: dict[int, list[Release]] = field(default_factory=dict)  # that each rank has yet to be given
    images_seen: dict[Path, int] = field(default_factory=dict)
    loss: Failure | None = None
    last_sign_of_life: float = 0.0
    last_report: float = 0.0


class SlotPool:
    """Keeps the slots alive, and passes jobs and replies between their workers and its callers, from many threads.

    `run_slot` runs one slot's workers until they end, and `kill` ends a worker.
    """

    def __init__(
        self, layout: Layout, stall_seconds: float, run_slot: Callable[[int], None], kill: Callable[[Any], None]
    ) -> None:
        self.layout, self.stall_seconds, self.run_slot, self.kill = layout, stall_seconds, run_slot, kill
        self.changed = threading.Condition()
        self.groups: list[_Group] = []  # by slot
        self.retired: dict[int, Exception] = {}
        self.dismissed: set[int] = set()
        self.loaded: list[Loaded] = []
        self.requests: Counter[int] = Counter()
        self.losses: dict[int, Failure] = {}
        self.error: Exception | None = None
        self.last_had_a_worker = time.monotonic()

    # The driver calls these.

    def grow_to(self, slots: int) -> None:
        """Adds slots until there have been so many."""
        with self.changed:
            for slot in range(len(self.groups), slots):
                self.groups.append(_Group())
                threading.Thread(target=self._keep_alive, args=(slot,), daemon=True).start()

    def shrink_to(self, slots: int) -> None:
        """Lets go of idle slots beyond so many, and first of those that are furthest from ready."""
        with self.changed:
            surplus = max(0, len(self._in_service()) - slots)
            idle = [slot for slot in self._in_service() if not self.groups[slot].trials and not self.groups[slot].calls]
            idle.sort(key=lambda slot: (self._is_ready(self.groups[slot]), len(self.groups[slot].workers)))
            for slot in idle[:surplus]:
                self.dismissed.add(slot)
                failure = Failure(status="lost", reason="Its worker was no longer needed.")
                if self._is_ready(self.groups[slot]):
                    self.groups[slot].loss = failure  # its workers end by themselves
                else:
                    self.lose(slot, failure)  # or they would finish loading first
            self.changed.notify_all()

    def supervise(self, running: set[int]) -> None:
        """Frees the slots of all trials but these, and ends any wait for workers that has gone on too long."""
        with self.changed:
            for group in self.groups:
                for trial in group.trials.keys() - running:
                    self._release(group, group.trials.pop(trial))
            self._end_stalled_starts()

    def state(self) -> PoolState:
        """How the slots and their trials stand."""
        with self.changed:
            held = [(group, trial, folder) for group in self.groups for trial, folder in group.trials.items()]
            return PoolState(
                ready=[slot for slot, group in enumerate(self.groups) if self._is_ready(group)],
                loaded=list(self.loaded),
                images_seen={trial: group.images_seen.get(folder, 0) for group, trial, folder in held},
                in_training={trial for group, trial, folder in held if folder in group.calls},
                requests=self.requests.copy(),
                losses=dict(self.losses),
                retired=dict(self.retired),
                error=self.error,
            )

    def judge(self, slot: int, job: JudgeJob) -> Reply:
        """Has this slot do a judging job, and returns its reply."""
        with self.changed:
            return self._call(slot, job)

    # A trial's relay calls this.

    def train(self, trial: int, job: TrainJob) -> Reply | None:
        """Has the trial's own slot do a job, or else the emptiest, which becomes its own. None if all are full."""
        with self.changed:
            self.requests[trial] += 1
            self.losses.pop(trial, None)
            if (slot := self._slot_for(trial)) is None:
                return None
            self.groups[slot].trials[trial] = job.folder
            reply = self._call(slot, job)
            if isinstance(reply, Failure) and reply.status == "lost":
                self.losses[trial] = reply
            return reply

    # The workers call these.

    def enrol(self, slot: int, rank: int, worker: Any) -> bool:
        """Takes note of a worker that has started, and returns whether it is still wanted."""
        with self.changed:
            group = self.groups[slot]
            group.workers[rank] = worker
            group.last_sign_of_life = time.monotonic()
            return group.loss is None

    def mark_loaded(self, slot: int, rank: int, loaded: Loaded) -> None:
        """Takes note of a worker that is ready for jobs."""
        with self.changed:
            self.groups[slot].loaded_ranks.add(rank)
            self.loaded.append(loaded)
            self.changed.notify_all()

    def take_assignments(self, slot: int, rank: int) -> list[Release] | list[Assignment] | None:
        """Waits for jobs that this worker hasn't been given yet. None tells it to end."""
        with self.changed:
            group = self.groups[slot]
            while not group.loss:
                if releases := group.releases.pop(rank, None):
                    return releases
                if calls := [call for call in group.calls.values() if rank in call.ranks_to_tell]:
                    for call in calls:
                        call.ranks_to_tell.remove(rank)
                    return [call.assignment for call in calls]
                self.changed.wait()
            return None

    def answer(self, slot: int, rank: int, folder: Path, reply: Reply) -> None:
        """Takes a worker's reply to the job with this folder."""
        with self.changed:
            if call := self.groups[slot].calls.get(folder):
                call.replies[rank] = reply
                self.changed.notify_all()

    def heartbeat(self, slot: int, images_seen: Mapping[Path, int]) -> None:
        """Takes a sign of life from a slot, with how far its trials have come."""
        with self.changed:
            self.groups[slot].last_sign_of_life = time.monotonic()
            self.groups[slot].images_seen |= images_seen

    def lose(self, slot: int, failure: Failure) -> None:
        """Kills a slot's workers. Its jobs get this failure, and it is started again."""
        with self.changed:
            group = self.groups[slot]
            if not group.loss:
                group.loss = failure
                for worker in group.workers.values():
                    self.kill(worker)
                self.changed.notify_all()

    def retire(self, slot: int, error: Exception) -> None:
        """Stops using a slot that can't load the model. If it was the last one, the pool gives up."""
        with self.changed:
            self.retired.setdefault(slot, error)
            may_call_one_back = len(self.retired) <= len(self.dismissed)  # each that was let go stands in once
            if not self._in_service() and may_call_one_back:
                self.grow_to(len(self.groups) + 1)
            if not self._in_service():
                self.give_up(error)
            self.changed.notify_all()

    def give_up(self, error: Exception) -> None:
        """Ends every slot, for an error that the driver must raise."""
        with self.changed:
            self.error = self.error or error
            for slot in range(len(self.groups)):
                self.lose(slot, Failure(status="lost", reason="The sweep stopped."))

    def _release(self, group: _Group, folder: Path) -> None:
        """Another trainer goes on past its checkpoint, so its worker must hear at once that its trial has stopped."""
        if folder not in group.calls:
            for rank in group.workers:
                group.releases.setdefault(rank, []).append(Release(folder))
            self.changed.notify_all()

    def _slot_for(self, trial: int) -> int | None:
        ready = {slot: group for slot, group in enumerate(self.groups) if self._is_ready(group)}
        own = [slot for slot, group in ready.items() if trial in group.trials]
        with_room = [slot for slot, group in ready.items() if len(group.trials) < self.layout.trials_per_slot]
        return min(own or with_room, key=lambda slot: len(ready[slot].trials), default=None)

    def _call(self, slot: int, job: Job) -> Reply:
        """Hands a job to every worker of a slot, and returns the first one's reply. Call it with the lock."""
        group = self.groups[slot]
        # A job whose caller has died may still be running.
        self.changed.wait_for(lambda: job.folder not in group.calls and len(group.calls) < self.layout.trials_per_slot)
        if not self._is_ready(group):
            return Failure(status="lost", reason="Its worker died.")
        now = time.monotonic()
        # Ray Train's report waits for all ranks, so they must agree on when to make one.
        report_is_due = now - group.last_report > _REPORT_SECONDS
        assignment = Assignment(job, frozenset([*group.trials.values(), *group.calls]), report_is_due)
        call = group.calls[job.folder] = _Call(assignment, ranks_to_tell=set(group.workers))
        group.last_sign_of_life = now
        if report_is_due:
            group.last_report = float("inf")  # so that no other trial of the slot reports meanwhile
        self.changed.notify_all()
        while len(call.replies) < self.layout.workers and not group.loss:
            self.changed.wait(min(1, self.stall_seconds))
            if time.monotonic() - group.last_sign_of_life > self.stall_seconds:
                self.lose(
                    slot, Failure(status="lost", reason="Its worker made no progress for resources.stall_minutes.")
                )
        if report_is_due:
            group.last_report = time.monotonic()
        del group.calls[job.folder]
        self.changed.notify_all()
        return group.loss or call.replies[0]

    def _in_service(self) -> list[int]:
        return [slot for slot in range(len(self.groups)) if slot not in self.retired and slot not in self.dismissed]

    def _is_ready(self, group: _Group) -> bool:
        return len(group.loaded_ranks) == self.layout.workers and not group.loss

    def _may_start_another(self) -> bool:
        groups = [self.groups[slot] for slot in self._in_service()]
        starting = [group for group in groups if group.has_started and len(group.loaded_ranks) < self.layout.workers]
        return self.layout.starts_at_once is None or len(starting) < self.layout.starts_at_once

    def _end_stalled_starts(self) -> None:
        """Gives up on workers that hang while they load, or that never come. `_call` sees to those with a job."""
        now = time.monotonic()
        for slot in self._in_service():
            group = self.groups[slot]
            if not group.workers or group.loss:
                continue
            self.last_had_a_worker = now
            if not self._is_ready(group) and now - group.last_sign_of_life > max(self.stall_seconds, _MIN_LOAD_SECONDS):
                reason = "It made no progress for resources.stall_minutes. Raise that if loading takes so long."
                self.lose(slot, Failure(status="lost", reason=reason))
        patience = max(self.stall_seconds, _MIN_WAIT_FOR_A_NODE_SECONDS)
        if now - self.last_had_a_worker > patience:
            cause = "Are the cluster's nodes gone, or busy with another job? resources.stall_minutes sets the wait."
            self.give_up(SweepError(f"No worker could be started for {patience / 60:.0f} minutes. {cause}"))

    def _keep_alive(self, slot: int) -> None:
        """Starts a slot, again whenever it is lost, for as long as it is wanted."""
        failed_starts = 0
        while failed_starts < _MAX_FAILED_STARTS:
            with self.changed:
                self.changed.wait_for(self._may_start_another)
                if self.error or slot not in self._in_service():
                    return
                group = self.groups[slot]
                group.has_started = True
            failure = Failure(status="lost", reason="Its worker ended.")
            try:
                self.run_slot(slot)
            except Exception as error:
                failure = Failure.of(error, "lost")
                cause = "" if self._is_ready(group) else f" Ray says: {failure.reason}"
                failure.reason = f"Its worker or node died.{cause}"
            with self.changed:
                self.lose(slot, failure)
                self.groups[slot] = _Group()
                self.changed.notify_all()
            failed_starts = 0 if len(group.loaded_ranks) == self.layout.workers else failed_starts + 1
        if slot in self._in_service():
            text = f"A worker failed {failed_starts} times while loading the model, perhaps for lack of memory."
            self.retire(slot, SweepError(f"{text} {(group.loss or failure).reason}"))
