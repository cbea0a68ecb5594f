"""The runner on Ray: it connects, starts the slots, and hands the trials to Tune."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from search.runner.ray.connection import connected
from search.runner.ray.layout import check_paths_on_nodes, lay_out, live_nodes
from search.runner.ray.slots import Slots
from search.runner.sweep import Sweep
from trainable.messages import Failure, Inspect, Inspection


@dataclass
class ClusterRunner:
    sweep: Sweep
    slots: Slots
    own: dict[str, Any]  # a user's searcher, scheduler and callbacks

    def train(self) -> None:
        from search.runner.ray.experiment import run_experiment  # Tune is slow to import: the slots get a head start

        self.slots.wait_for_one()
        run_experiment(self.sweep, self.slots, **self.own)
        # Only repeats can follow, and a searcher or a scheduler must not be told the sweep's history twice.
        self.own |= {"searcher": None, "scheduler": None}

    def inspect(self, jobs: list[Inspect]) -> list[Inspection | Failure]:
        return self.slots.inspect(jobs)


@contextmanager
def on_ray(sweep: Sweep, address: str | None = None, **own: Any) -> Iterator[ClusterRunner]:
    plan = sweep.plan
    with connected(address):
        layout = lay_out(plan.file.resources, [node["Resources"] for node in live_nodes()], sweep.trials_left)
        check_paths_on_nodes(plan, layout)
        sweep.observer.say(f"Trials run {layout}. Loading the model and encoding the data.")
        slots = Slots(sweep, layout)
        try:
            yield ClusterRunner(sweep, slots, own)
        finally:
            sweep.interrupt()  # before Ray is taken down: `ray job stop` allows three seconds
            slots.close()
