"""How many slots a cluster has room for, and whether each of its nodes can see the sweep's files."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from search.planning.plan import Plan
from search.store.files import MANIFEST
from search.sweep_file.paths import paths_of
from search.sweep_file.schema import Resources
from trainable.errors import InputError, Problem, SweepError
from trainable.formats.buckets import address_of
from trainable.phrases import listed
from trainable.runtime.ray_train import cannot_see

_SLOTS_ASKED_FOR = 4  # of an autoscaler, by default: the search learns less from trials that run side by side
_MAX_NEW_SLOTS = 32
_NODE_CHECK_SECONDS = 1800  # a node may first have to install the Ray job's runtime environment


@dataclass(frozen=True)
class Layout:
    """How a sweep is spread over a cluster: how many slots it has, and what each takes."""

    slots: int  # to start with
    workers: int  # of a slot
    cpus: int  # of a worker
    gpus: float
    accelerator_type: str | None = None
    max_slots: int = 0  # as nodes come
    is_elastic: bool = False  # whether an autoscaler adds nodes, and takes idle ones away
    trials_per_slot: int = 1
    starts_at_once: int | None = None  # the most slots that may be loading, if there is a limit

    @property
    def follows_the_cluster(self) -> bool:
        """Whether the number of slots may change as nodes come and go."""
        return self.is_elastic or self.max_slots > self.slots

    def __str__(self) -> str:
        count = f"{self.slots * self.trials_per_slot} at a time"
        if self.is_elastic:
            count = f"up to {count}"
        who = "each" if self.trials_per_slot == 1 else f"{self.trials_per_slot} together"
        where = f"{self.gpus:g} {self.accelerator_type or 'GPU'}" if self.gpus else f"{self.cpus} CPU"
        if self.workers > 1:
            where = f"{self.workers} workers of {where}"
        return f"{count}, {who} on {where}"


def slots_on(nodes: list[dict[str, float]], layout: Layout) -> int:
    """How many slots these nodes have room for. No worker spans two nodes, and no fraction spans two GPUs."""

    def workers(node: dict[str, float]) -> int:
        if layout.accelerator_type and f"accelerator_type:{layout.accelerator_type}" not in node:
            return 0
        by_gpus = int(node.get("GPU", 0)) * int(1 / layout.gpus + 1e-9) if layout.gpus else math.inf
        return int(min(node.get("CPU", 0) // layout.cpus, by_gpus))

    return sum(map(workers, nodes)) // layout.workers


def lay_out(wanted: Resources, nodes: list[dict[str, float]], trials: int, is_elastic: bool = False) -> Layout:
    """The layout for so many trials. Without an autoscaler, it refuses what Ray would wait for forever."""
    gpus = wanted.gpus_per_worker
    if gpus is None:
        gpus = 1.0 if wanted.accelerator_type or any(node.get("GPU") for node in nodes) else 0.0
    together, cpus = wanted.trials_per_worker, wanted.cpus_per_worker or 1
    shape = Layout(0, wanted.workers_per_trial, cpus, gpus, wanted.accelerator_type, trials_per_slot=together)

    fixed = (wanted.concurrent_trials or 0) // together  # these three are counts of slots
    useful = math.ceil(trials / together)
    room = slots_on(nodes, shape)
    if not is_elastic and room < (fixed or 1):
        raise InputError(_too_much(shape, nodes))
    asked_for = fixed or (max(room, _SLOTS_ASKED_FOR) if is_elastic else room)
    slots = max(1, min(asked_for, useful))
    max_slots = max(slots, min(useful, fixed or slots + _MAX_NEW_SLOTS))

    if not gpus and not wanted.cpus_per_worker:  # spare cores become threads
        while slots_on(nodes, replace(shape, cpus=shape.cpus + 1)) >= slots:
            shape = replace(shape, cpus=shape.cpus + 1)
    if len(nodes) == 1 and not is_elastic:
        # Loading keeps a core busy, and the driver and Ray need one too. With more at once, all would be ready later.
        shape = replace(shape, starts_at_once=max(1, int(nodes[0].get("CPU", 0) - 1) // shape.workers))
    return replace(shape, slots=slots, max_slots=max_slots, is_elastic=is_elastic)


def _too_much(shape: Layout, nodes: list[dict[str, float]]) -> Problem:
    cpus, gpus = (sum(node.get(kind, 0) for node in nodes) for kind in ("CPU", "GPU"))
    has = f"the cluster has {cpus:g} CPUs and {gpus:g} GPUs"
    if room := slots_on(nodes, shape):
        return Problem(f"only {room * shape.trials_per_slot} trials fit at once: {has}.", "resources.concurrent_trials")
    kinds = {name.partition(":")[2] for node in nodes for name in node if name.startswith("accelerator_type:")}
    if shape.accelerator_type and shape.accelerator_type not in kinds:
        others = f"of the types {listed(sorted(kinds))}" if kinds else "of no known type"
        return Problem(f"{has}, {others}.", "resources.accelerator_type")
    if shape.gpus and not gpus:
        key = "gpus_per_worker"
    elif slots_on(nodes, replace(shape, workers=1)):
        key = "workers_per_trial"
    else:
        key = "cpus_per_worker"
    needs = f"a trial needs {shape.workers} × ({shape.cpus} CPU, {shape.gpus:g} GPU)"
    return Problem(f"{needs}, and {has}. Ask for less, or add nodes first.", f"resources.{key}")


def live_nodes() -> list[dict[str, Any]]:
    """Ray's description of each node that is up."""
    return [node for node in ray.nodes() if node["Alive"]]


def live_resources() -> list[dict[str, float]]:
    """The resources of each node that is up."""
    return [node["Resources"] for node in live_nodes()]


def this_node_can_train(layout: Layout) -> bool:
    """Whether the driver's own node has room for a worker."""
    here = ray.get_runtime_context().get_node_id()
    own = [node["Resources"] for node in live_nodes() if node["NodeID"] == here]
    return slots_on(own, replace(layout, workers=1)) > 0


def local_paths(plan: Plan) -> tuple[str, ...]:
    """The paths that every worker must see where the driver does."""
    named = [*paths_of(plan.file).values(), str(plan.folder / MANIFEST)]
    return tuple(name for name in named if Path(name).is_absolute() and Path(name).exists() and not address_of(name))


def check_paths_on_nodes(plan: Plan, layout: Layout) -> None:
    """Refuses if a node that is up can't see the sweep's files. A worker on a later one checks for itself."""
    paths = local_paths(plan)
    here, needed = ray.get_runtime_context().get_node_id(), "GPU" if layout.gpus else "CPU"
    missing = ray.remote(num_cpus=0)(lambda: [path for path in paths if not Path(path).exists()])
    nodes = [node for node in live_nodes() if node["NodeID"] != here and node["Resources"].get(needed)]
    asked = [
        missing.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)).remote()
        for node in nodes
    ]
    try:
        answers = zip(nodes, ray.get(asked, timeout=_NODE_CHECK_SECONDS), strict=True)
    except ray.exceptions.RayError as error:
        raise SweepError(f"A node couldn't be asked whether it sees the sweep's files: {error}") from None
    if problems := [cannot_see(node["NodeManagerAddress"], path) for node, unseen in answers for path in unseen]:
        raise InputError(*problems)
