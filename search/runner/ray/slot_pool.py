"""The warm worker groups. A slot is one long-lived TorchTrainer, which is rebuilt if it dies or hangs."""

import threading
import time
import uuid
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from search.runner.ray.layout import Layout
from trainable.errors import SweepError
from trainable.messages import Failure, Inspect, Loaded, Progress, Train
from trainable.runtime.ray_train import serve
from trainable.training.setup import Setup

_FAILED_STARTS = 3
_REPORT_SECONDS = 5  # Ray Train collects one report every 2 s, and makes a worker with a second one wait
_SHORTEST_WAIT_SECONDS = 600
# It costs a process a slot, to give a warning that nothing here needs: a lost node's trial goes on from its checkpoint.
_NO_WATCHER = {"env_vars": {"RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0"}}


class PoolState(NamedTuple):
    ready: list[int]  # the slots whose workers have loaded the model
    images_seen: dict[int, int]  # by trial
    loaded: list[Loaded]
    error: Exception | None  # why no slot can go on


@dataclass
class _Group:
    """One life of a slot."""

    workers: dict[int, Any] = field(default_factory=dict)
    jobs: dict[int, tuple[Train | Inspect, bool]] = field(default_factory=dict)  # by rank, until fetched
    replies: dict[int, Any] = field(default_factory=dict)
    trial: int | None = None  # the one that it is kept for
    loss: Failure | None = None
    started: bool = False
    busy: bool = False
    images_seen: int = 0
    last_sign: float = 0.0
    last_report: float = 0.0


class SlotPool:
    """An actor that owns the groups, and passes jobs and replies between them and their callers."""

    def __init__(self, setup: Setup, layout: Layout, stall_seconds: float) -> None:
        self._setup, self.layout, self.stall_seconds = setup, layout, stall_seconds
        self.groups = [_Group() for _ in range(layout.slots)]
        self.changed = threading.Condition()
        self.error: Exception | None = None
        self.loaded: list[Loaded] = []
        self.replies: dict[int, Progress | Failure] = {}  # each running trial's latest
        self.last_staffed = time.monotonic()

        import ray.train.torch  # once, before the threads race to

        pool = ray.get_runtime_context().current_actor
        for slot in range(layout.slots):
            threading.Thread(target=self._keep_alive, args=(slot, pool), daemon=True).start()

    def state(self, running: set[int]) -> PoolState:
        """Frees the slots of all trials but these."""
        with self.changed:
            self.replies = {trial: reply for trial, reply in self.replies.items() if trial in running}
            for group in self.groups:
                group.trial = group.trial if group.trial in running else None
        ready = [slot for slot, group in enumerate(self.groups) if self._is_ready(group)]
        if any(group.started and not group.loss for group in self.groups):  # loading may rightly take hours
            self.last_staffed = time.monotonic()
        elif time.monotonic() - self.last_staffed > (patience := max(self.stall_seconds, _SHORTEST_WAIT_SECONDS)):
            self.give_up(
                SweepError(
                    f"No worker could be started for {patience / 60:.0f} minutes. "
                    "Are the cluster's nodes gone, or busy with another job?"
                )
            )
        images_seen = {group.trial: group.images_seen for group in self.groups if group.trial is not None}
        return PoolState(ready, images_seen, self.loaded, self.error)

    def train(self, trial: int, job: Train) -> Progress | Failure | None:
        """On the trial's own slot, or else on a free one, which becomes its own. None if there is neither."""
        with self.changed:
            self.replies.pop(trial, None)
            usable = [slot for slot, group in enumerate(self.groups) if self._is_ready(group)]
            own, free = ([slot for slot in usable if self.groups[slot].trial == holder] for holder in (trial, None))
            if not own + free:
                return None
            self.groups[slot := (own + free)[0]].trial = trial
            reply = self.call(slot, job)
            self.replies[trial] = reply
            return reply

    def latest_reply(self, trial: int) -> Progress | Failure | None:
        return self.replies.get(trial)

    def call(self, slot: int, job: Train | Inspect) -> Any:
        """Hands a job to every worker of the slot, and returns the first one's reply or a Failure."""
        with self.changed:
            group = self.groups[slot]
            self.changed.wait_for(lambda: not group.busy)  # with a job whose caller died
            if not self._is_ready(group):
                return Failure(status="lost", reason="Its worker died.")
            # Ray Train's report waits for all ranks, so they must agree on when to make one.
            report_is_due = time.monotonic() - group.last_report > _REPORT_SECONDS
            group.jobs, group.replies = dict.fromkeys(group.workers, (job, report_is_due)), {}
            group.busy, group.images_seen, group.last_sign = True, 0, time.monotonic()
            self.changed.notify_all()
            while len(group.replies) < self.layout.workers and not group.loss:
                self.changed.wait(1)
                if time.monotonic() - group.last_sign > self.stall_seconds:
                    self.lose(
                        slot, Failure(status="lost", reason="Its worker made no progress for resources.stall_minutes.")
                    )
            group.busy, group.last_report = False, time.monotonic() if report_is_due else group.last_report
            self.changed.notify_all()
            return group.loss or group.replies[0]

    # The workers call these.

    def setup(self, slot: int) -> Setup:
        self.groups[slot].started = True
        return self._setup

    def join(self, slot: int, rank: int, actor: Any, loaded: Loaded) -> None:
        with self.changed:
            self.groups[slot].workers[rank] = actor
            self.loaded.append(loaded)

    def exchange(self, slot: int, rank: int, reply: Any) -> tuple[Train | Inspect, bool] | None:
        """Takes the reply to the last job, and waits for the next and whether to report it. None means: end."""
        with self.changed:
            group = self.groups[slot]
            if reply is not None:
                group.replies[rank] = reply
                self.changed.notify_all()
            self.changed.wait_for(lambda: rank in group.jobs or group.loss)
            return None if group.loss else group.jobs.pop(rank)

    def heartbeat(self, slot: int, images_seen: int | None) -> None:
        group = self.groups[slot]
        group.last_sign, group.images_seen = time.monotonic(), images_seen or group.images_seen

    def lose(self, slot: int, failure: Failure) -> None:
        with self.changed:
            group = self.groups[slot]
            if not group.loss:
                group.loss = failure
                for actor in group.workers.values():
                    ray.kill(actor)
                self.changed.notify_all()

    def give_up(self, error: Exception) -> None:
        self.error = self.error or error
        for slot in range(self.layout.slots):
            self.lose(slot, Failure(status="lost", reason="The sweep stopped."))

    def _is_ready(self, group: _Group) -> bool:
        return len(group.workers) == self.layout.workers and not group.loss

    def _keep_alive(self, slot: int, pool: Any) -> None:
        failed_starts = 0
        while not self.error:
            try:
                self._trainer(slot, pool).fit()
            except Exception as error:
                self.lose(slot, Failure.of(error, "lost").model_copy(update={"reason": "Its worker or node died."}))
            group, self.groups[slot] = self.groups[slot], _Group()
            failed_starts = 0 if len(group.workers) == self.layout.workers else failed_starts + 1
            if failed_starts == _FAILED_STARTS:
                cause = group.loss.reason if group.loss else ""
                self.give_up(
                    SweepError(
                        f"A worker failed {failed_starts} times while loading the model, "
                        f"perhaps for lack of memory. {cause}"
                    )
                )

    def _trainer(self, slot: int, pool: Any) -> Any:
        from ray.train import FailureConfig, RunConfig, ScalingConfig
        from ray.train.torch import TorchTrainer

        layout, use_gpu = self.layout, self.layout.gpus > 0
        resources = {"CPU": layout.cpus} | ({"GPU": layout.gpus} if use_gpu else {})
        return TorchTrainer(
            serve,
            train_loop_config={"pool": pool, "slot": slot, "use_gpu": use_gpu, "threads": layout.cpus},
            scaling_config=ScalingConfig(num_workers=layout.workers, use_gpu=use_gpu, resources_per_worker=resources),
            run_config=RunConfig(
                name=f"slot-{slot}-{uuid.uuid4().hex[:8]}",
                storage_path=str(self._setup.cache / "ray"),
                failure_config=FailureConfig(max_preemption_failures=0),  # or Ray would restart it behind our back
            ),
        )


def start_pool(setup: Setup, layout: Layout, stall_seconds: float) -> Any:
    """On the driver's node, so that it outlives any other. Killing it ends every group."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    callers = layout.slots * (2 * layout.workers + 2) + 8
    actor = ray.remote(num_cpus=0, max_concurrency=callers, scheduling_strategy=here, runtime_env=_NO_WATCHER)(SlotPool)
    return actor.remote(setup, layout, stall_seconds)
