"""The runner on Ray: it connects, starts the slots, and hands the trials to Tune."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import ray

from search.runner.fetching import fetch_models
from search.runner.interface import ON_THE_CPU, what_is_loaded
from search.runner.ray.autoscaler import has_autoscaler, wait_for_any_gpu
from search.runner.ray.connection import connected
from search.runner.ray.layout import (
    Layout,
    check_paths_on_nodes,
    lay_out,
    live_resources,
    slots_on,
    this_node_can_train,
)
from search.runner.ray.own_parts import OwnParts
from search.runner.ray.slots import Slots
from search.runner.sweep import Sweep
from trainable.messages import Failure, JudgeJob, Judgement


@dataclass
class ClusterRunner:
    """The runner whose workers are a pool of slots, and whose trials Tune runs."""

    sweep: Sweep
    slots: Slots
    own: OwnParts

    def train(self) -> None:
        """Runs trials until the sweep has none left."""
        from search.runner.ray.experiment import run_experiment  # Tune is slow to import: the slots get a head start

        run_experiment(self.sweep, self.slots, self.own)
        self.sweep.interrupt()  # any trial that a user's callback or scheduler has left behind
        # Only repeats can follow, and a searcher or a scheduler must not be told the sweep's history twice.
        self.own = OwnParts(callbacks=self.own.callbacks)

    def judge(self, jobs: list[JudgeJob]) -> Iterator[Judgement | Failure]:
        """Does these jobs, and yields their replies in the same order."""
        return self.slots.judge(jobs)


@contextmanager
def on_ray(sweep: Sweep, address: str | None, own: OwnParts) -> Iterator[ClusterRunner]:
    """Joins or starts a Ray, and holds slots on it for the length of the block."""
    with connected(address):
        layout = _laid_out(sweep, has_autoscaler(may_be_starting=bool(address)))
        check_paths_on_nodes(sweep.plan, layout)
        if this_node_can_train(layout):  # any other node fetches for itself
            fetch_models(sweep.plan.downloads, sweep.observer.show_progress)
        sweep.observer.say(f"Trials run {layout}. {what_is_loaded(sweep.plan)}")
        slots = Slots(sweep, layout)
        try:
            yield ClusterRunner(sweep, slots, own)
        finally:
            sweep.interrupt()  # before Ray is taken down: `ray job stop` allows three seconds
            slots.close()


def _laid_out(sweep: Sweep, is_elastic: bool) -> Layout:
    wanted, say = sweep.plan.file.resources, sweep.observer.say
    takes_any = wanted.gpus_per_worker is None and not wanted.accelerator_type
    if is_elastic and takes_any and not ray.cluster_resources().get("GPU"):
        wait_for_any_gpu(max(wanted.stall_minutes, 10) * 60, say)
    layout = lay_out(wanted, live_resources(), sweep.trials_left, is_elastic)
    if takes_any and not layout.gpus:
        say(ON_THE_CPU)
    if not slots_on(live_resources(), layout):
        say("No node that is up has room for a trial. Waiting for the autoscaler to add one.")
    return layout
