"""The pool of slots as a Ray actor, whose slots are runs of Ray Train."""

from typing import Any

import ray
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from search.runner.ray.layout import Layout
from search.runner.ray.slot_pool import SlotPool
from search.runner.workers import WorkerOrder

_TRAINS_SETTINGS = {
    # It costs a process a slot, for a warning that nothing here needs: a lost node's trial goes on from its checkpoint.
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    # Each slot's controller would set this process's logging up anew, which can deadlock with another that is logging.
    "RAY_TRAIN_ENABLE_CONTROLLER_STRUCTURED_LOGGING": "0",
}


class SlotPoolActor(SlotPool):
    """Owns the slots' workers, so that killing it ends them all, and hands them what they need to load the model."""

    def __init__(self, order: WorkerOrder, layout: Layout, stall_seconds: float, paths: tuple[str, ...]) -> None:
        # Imported here, since the driver defines this class before it needs Train.
        from search.runner.ray.internals.slot_trainer import SlotTrainers

        trainers = SlotTrainers(ray.get_runtime_context().current_actor, layout, order.setup.cache / "ray", paths)
        super().__init__(layout, stall_seconds, trainers.run, ray.kill)
        self._order, self._trainers = order, trainers
        self._credentials: dict[str, str] = {}

    def start(self, credentials: dict[str, str]) -> None:
        """Starts the first slots. Credentials come by a call, since Ray logs an actor's arguments and environment."""
        self._credentials = credentials
        self.grow_to(self.layout.slots)

    def order(self) -> WorkerOrder:
        """What a worker is made from."""
        return self._order

    def credentials(self) -> dict[str, str]:
        """The driver's tokens for the Hub and for a bucket, as environment variables."""
        return self._credentials

    def reservations(self) -> list[PlacementGroup]:
        """The placement groups that the slots have asked for. These outlive the actor, unless they are removed."""
        return list(self._trainers.reservations.values())


def start_pool(order: WorkerOrder, layout: Layout, stall_seconds: float, paths: tuple[str, ...]) -> Any:
    """Starts the actor on the driver's node, so that it outlives any other."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    # Each waiting call holds a thread. There is room for those of a lost slot too, and for the driver's.
    callers = layout.max_slots * 2 * (layout.workers + layout.trials_per_slot) + 8
    environment = {"env_vars": _TRAINS_SETTINGS}
    as_actor = ray.remote(num_cpus=0, max_concurrency=callers, scheduling_strategy=here, runtime_env=environment)
    return as_actor(SlotPoolActor).remote(order, layout, stall_seconds, paths)
