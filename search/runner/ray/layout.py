"""How many slots a cluster has room for, and whether each of its nodes can see the sweep's files."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from search.config.paths import paths_of
from search.config.plan import Plan
from search.config.schema import Resources
from search.store.files import MANIFEST
from trainable.errors import InputError, Problem, SweepError
from trainable.formats.buckets import address_of
from trainable.phrases import listed
from trainable.runtime.ray_train import cannot_see

_SLOTS_ASKED_FOR = 4  # of an autoscaler, by default: the search learns less from trials that run side by side
_MOST_NEW_SLOTS = 32
_NODE_CHECK_SECONDS = 1800  # a node may first have to install the job's runtime environment


@dataclass(frozen=True)
class Layout:
    slots: int  # to start with
    workers: int
    cpus: int  # a worker
    gpus: float
    accelerator_type: str | None = None
    most_slots: int = 0  # as nodes come
    is_elastic: bool = False  # whether an autoscaler adds nodes, and takes idle ones away
    seats: int = 1  # the trials that one slot trains together

    @property
    def follows_the_cluster(self) -> bool:
        return self.is_elastic or self.most_slots > self.slots

    def __str__(self) -> str:
        share = f"{self.gpus:g} {self.accelerator_type or 'GPU'}" if self.gpus else f"{self.cpus} CPU"
        count = f"{'up to ' * self.is_elastic}{self.slots * self.seats} at a time"
        who = "each" if self.seats == 1 else f"{self.seats} together"
        return f"{count}, {who} on {f'{self.workers} workers of ' if self.workers > 1 else ''}{share}"


def slots_on(nodes: list[dict[str, float]], layout: Layout) -> int:
    """Node by node: no worker spans two nodes, and no fraction spans two GPUs."""

    def workers(node: dict[str, float]) -> int:
        if layout.accelerator_type and f"accelerator_type:{layout.accelerator_type}" not in node:
            return 0
        by_gpus = int(node.get("GPU", 0)) * int(1 / layout.gpus + 1e-9) if layout.gpus else math.inf
        return int(min(node.get("CPU", 0) // layout.cpus, by_gpus))

    return sum(map(workers, nodes)) // layout.workers


def lay_out(wanted: Resources, nodes: list[dict[str, float]], trials: int, is_elastic: bool = False) -> Layout:
    """Without an autoscaler, it refuses what the nodes can't give, which Ray would wait for without end."""
    has_gpus = any(node.get("GPU") for node in nodes)
    gpus = (
        float(has_gpus or bool(wanted.accelerator_type)) if wanted.gpus_per_worker is None else wanted.gpus_per_worker
    )
    seats, cpus = wanted.trials_per_worker, wanted.cpus_per_worker or 1
    shape = Layout(0, wanted.workers_per_trial, cpus, gpus, wanted.accelerator_type, seats=seats)
    fixed, useful = (wanted.concurrent_trials or 0) // seats, math.ceil(trials / seats)  # in slots
    room = slots_on(nodes, shape)
    if not is_elastic and room < (fixed or 1):
        raise InputError(_too_much(shape, nodes))
    asked_for = fixed or max(room, _SLOTS_ASKED_FOR * is_elastic)
    slots = max(1, min(asked_for, useful))
    if not gpus and not wanted.cpus_per_worker:  # spare cores become threads
        while slots_on(nodes, wider := replace(shape, cpus=shape.cpus + 1)) >= slots:
            shape = wider
    most = fixed or min(useful, _MOST_NEW_SLOTS + slots)
    return replace(shape, slots=slots, most_slots=max(slots, min(most, useful)), is_elastic=is_elastic)


def _too_much(shape: Layout, nodes: list[dict[str, float]]) -> Problem:
    cpus, gpus = (sum(node.get(kind, 0) for node in nodes) for kind in ("CPU", "GPU"))
    has = f"the cluster has {cpus:g} CPUs and {gpus:g} GPUs"
    if room := slots_on(nodes, shape):
        return Problem(f"only {room * shape.seats} trials fit at once: {has}.", "resources.concurrent_trials")
    kinds = {name.partition(":")[2] for node in nodes for name in node if name.startswith("accelerator_type:")}
    if shape.accelerator_type and shape.accelerator_type not in kinds:
        others = f"of the types {listed(sorted(kinds))}" if kinds else "of no known type"
        return Problem(f"{has}, {others}.", "resources.accelerator_type")
    one_fits = slots_on(nodes, replace(shape, workers=1))
    key = "gpus_per_worker" if shape.gpus and not gpus else "workers_per_trial" if one_fits else "cpus_per_worker"
    needs = f"a trial needs {shape.workers} × ({shape.cpus} CPU, {shape.gpus:g} GPU)"
    return Problem(f"{needs}, and {has}. Ask for less, or add nodes first.", f"resources.{key}")


def live_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def live_resources() -> list[dict[str, float]]:
    return [node["Resources"] for node in live_nodes()]


def local_paths(plan: Plan) -> tuple[str, ...]:
    """What every worker must see where the driver does."""
    named = [*paths_of(plan.file).values(), str(plan.folder / MANIFEST)]
    return tuple(name for name in named if Path(name).is_absolute() and Path(name).exists() and not address_of(name))


def check_paths_on_nodes(plan: Plan, layout: Layout) -> None:
    """Of those that are up. A worker on a later one checks for itself."""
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
