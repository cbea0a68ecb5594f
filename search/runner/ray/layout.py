"""How many slots a cluster has room for, and whether each of its nodes can see the sweep's files."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from search.config.paths import paths_of
from search.config.plan import Plan
from search.config.schema import Resources
from search.store.files import MANIFEST
from trainable.errors import InputError, Problem, SweepError

_NODE_CHECK_SECONDS = 1800  # a node may first have to install the job's runtime environment


@dataclass(frozen=True)
class Layout:
    slots: int
    workers: int
    cpus: int  # a worker
    gpus: float

    def __str__(self) -> str:
        share = f"{self.gpus:g} GPU" if self.gpus else f"{self.cpus} CPU"
        return f"{self.slots} at a time, each on {f'{self.workers} workers of ' if self.workers > 1 else ''}{share}"


def lay_out(wanted: Resources, nodes: list[dict[str, float]], trials: int) -> Layout:
    """Refuses what the nodes could never give, which Ray would wait for without end."""
    cpus_there, gpus_there = (sum(node.get(kind, 0) for node in nodes) for kind in ("CPU", "GPU"))
    gpus = float(gpus_there > 0) if wanted.gpus_per_worker is None else wanted.gpus_per_worker

    def room(cpus: int) -> int:
        """Workers, node by node: none spans two nodes, and no fraction spans two GPUs."""
        return sum(
            int(min(node.get("CPU", 0) // cpus, int(node.get("GPU", 0)) * int(1 / gpus + 1e-9) if gpus else math.inf))
            for node in nodes
        )

    cpus = wanted.cpus_per_worker or 1
    most = room(cpus) // wanted.workers_per_trial
    has = f"the cluster has {cpus_there:g} CPUs and {gpus_there:g} GPUs"
    if most == 0:
        key = "gpus_per_worker" if gpus and not gpus_there else "workers_per_trial" if room(cpus) else "cpus_per_worker"
        message = (
            f"a trial needs {wanted.workers_per_trial} × ({cpus} CPU, "
            f"{gpus:g} GPU), and {has}. Ask for less, or add nodes first."
        )
        raise InputError(Problem(message, f"resources.{key}"))
    if (wanted.concurrent_trials or 0) > most:
        raise InputError(Problem(f"only {most} trials fit at once: {has}.", "resources.concurrent_trials"))
    slots = max(1, min(wanted.concurrent_trials or most, trials))
    if not gpus and not wanted.cpus_per_worker:  # spare cores become threads
        while room(cpus + 1) >= slots * wanted.workers_per_trial:
            cpus += 1
    return Layout(slots, wanted.workers_per_trial, cpus, gpus)


def live_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def check_paths_on_nodes(plan: Plan, layout: Layout) -> None:
    named = [*paths_of(plan.file).values(), str(plan.folder / MANIFEST)]
    paths = [name for name in named if Path(name).is_absolute() and Path(name).exists()]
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
    remedy = "Put the data and the results on storage that every node mounts at the same path."
    if problems := [
        f"Node {node['NodeManagerAddress']} can't see {path}. {remedy}" for node, unseen in answers for path in unseen
    ]:
        raise InputError(*problems)
