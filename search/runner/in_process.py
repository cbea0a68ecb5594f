"""The runner of `diffsweep train`: one worker, in this process, with no Ray and no search."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import cast

import torch

from search.planning.plan import Plan
from search.runner.fetching import fetch_models, now_and_then
from search.runner.interface import ON_THE_CPU, welcome, what_is_loaded
from search.runner.sweep import Sweep
from search.runner.workers import WorkerOrder
from search.store.records import Record
from search.sweep_file.schema import Resources
from trainable.messages import Failure, JudgeJob, Judgement, Progress
from trainable.models.model_files import model_downloads
from trainable.training.unusable_card import refuse_an_unusable_card
from trainable.training.warm_model import WarmModel


def choose_the_gpu(resources: Resources, say: Callable[[str], None]) -> bool:
    """Whether work in this process goes to a GPU. It says so if one is wanted and there is none."""
    if resources.gpus_per_worker == 0:
        return False
    refuse_an_unusable_card()
    if not (has_one := torch.cuda.is_available()):
        say(ON_THE_CPU)
    return has_one


def warm_model_here(plan: Plan, say: Callable[[str], None]) -> WarmModel:
    """Fetches and loads the plan's model in this process, with no judge of pictures."""
    use_gpu = choose_the_gpu(plan.file.resources, say)
    plan = replace(plan, judging=None, sample_model=None, downloads=tuple(model_downloads(plan.model, plan.file.train)))
    fetch_models(plan.downloads, now_and_then(say))
    say("Loading the model and encoding the data.")
    setup = plan.setup if plan.setup.needs_subject_masks else replace(plan.setup, subject_finder=None)
    return WarmModel(setup, use_gpu)


class LocalRunner:
    """Trains the trials that need no searcher, one after another, and prunes none."""

    def __init__(self, sweep: Sweep) -> None:
        self.sweep, resources = sweep, sweep.plan.file.resources
        order = WorkerOrder.of(sweep.plan)
        use_gpu = choose_the_gpu(resources, sweep.observer.say) if order.trains_here else resources.gpus_per_worker != 0
        if resources.cpus_per_worker:
            torch.set_num_threads(resources.cpus_per_worker)
        fetch_models(sweep.plan.downloads, sweep.observer.show_progress)
        sweep.observer.say(what_is_loaded(sweep.plan))
        self.worker = order.make(use_gpu, self._show)
        welcome(sweep, [self.worker.loaded])

    def train(self) -> None:
        """Runs trials until the sweep has none left."""
        while record := self.sweep.waiting():
            self.sweep.start(record)
            while self.sweep.results.records[record.trial].status == "running":
                self.sweep.report(record.trial, self.train_to_a_checkpoint(record))

    def train_to_a_checkpoint(self, record: Record) -> Progress | Failure:
        """Has the worker take a trial to its next checkpoint, and returns its reply."""
        return cast(Progress | Failure, self.worker.handle(record.job(self.sweep.results.store)))

    def judge(self, jobs: list[JudgeJob]) -> Iterator[Judgement | Failure]:
        """Does these jobs, and yields their replies in the same order."""
        for job in jobs:
            yield cast(Judgement | Failure, self.worker.handle(job))

    def _show(self, images_seen: Mapping[Path, int]) -> None:
        if images_seen:
            self.sweep.advance({int(folder.name): images for folder, images in images_seen.items()}, slots=1)


@contextmanager
def in_this_process(sweep: Sweep) -> Iterator[LocalRunner]:
    """Loads the model here, for the length of the block."""
    runner = LocalRunner(sweep)
    try:
        yield runner
    finally:
        runner.worker.close_trials()
