"""The worker of `trainer.command`. It starts the trainer for each trial, and loads a model only for the final round."""

import gc
import os
import time
from collections.abc import Collection
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import torch

from search.runner.command_trial import CommandTrial
from search.trainers.trial_command import TrainerCommand
from trainable.data.images import open_image
from trainable.data.media import file_name
from trainable.formats.buckets import expect_answers
from trainable.messages import Job, JudgeJob, Judgement, Loaded, Progress, Reply, TrainJob
from trainable.methods.foreign_lora import LoraReader
from trainable.runtime.given_samples import GivenSamples
from trainable.runtime.no_shared_disk import LocalJob, with_its_inputs_here
from trainable.runtime.serving import Heartbeat, JobServer
from trainable.runtime.worker import Worker
from trainable.training.setup import Setup

_POLL_SECONDS = 0.2
# Ray Train sets these for its own worker, and a trainer would take them for its launcher's.
_OF_RAY_TRAIN = "RANK LOCAL_RANK NODE_RANK WORLD_SIZE LOCAL_WORLD_SIZE MASTER_ADDR MASTER_PORT ACCELERATE_TORCH_DEVICE"


class CommandWorker(JobServer):
    """Has one trial's trainer running at a time. That goes on while its checkpoint is judged."""

    def __init__(self, setup: Setup, command: TrainerCommand, use_gpu: bool, heartbeat: Heartbeat) -> None:
        self.setup, self.command, self.use_gpu, self.heartbeat = setup, command, use_gpu, heartbeat
        self.environment = _trainers_environment(use_gpu)  # before a library of ours changes any of it
        expect_answers(setup.cache)
        self.samples = GivenSamples(replace(setup, dataset=setup.dataset.on_this_machine()), lambda: heartbeat({}))
        self.reader = LoraReader(with_its_inputs_here(setup).model) if setup.model.family.can_be_loaded else None
        self.trial: CommandTrial | None = None
        self.is_waiting = False  # for that trial's next checkpoint
        self.drawer: Worker | None = None

    @property
    def loaded(self) -> Loaded:
        """What it tells the driver once it is ready."""
        return Loaded(encoded=None, warnings=tuple(self.samples.review.warnings))

    @property
    def is_busy(self) -> bool:
        """Whether a job waits for its trainer."""
        return self.is_waiting

    def start(self, job: Job, beside: Collection[Path] = ()) -> dict[Path, Reply]:
        """Starts a trial's trainer, unless that is running already, or does a judging job."""
        if self.trial and self.trial.job != job:
            self.close_trials()
        if isinstance(job, JudgeJob):
            return {job.folder: self._judge(job)}
        self.trial = self.trial or self._launch(job)
        self.is_waiting = True
        return {}

    def work(self) -> dict[Path, Reply]:
        """Looks once at what the trainer has written."""
        trial = self.trial
        assert trial
        try:
            reply = trial.look()
        except BaseException:
            self.close_trials()
            raise
        if trial.has_moved_on():
            self.heartbeat({trial.job.folder: trial.images_logged})
        if reply is None:
            time.sleep(_POLL_SECONDS)
            return {}
        self.is_waiting = False
        if not (isinstance(reply, Progress) and reply.status == "running"):
            self.close_trials()
        return {trial.job.folder: reply}

    def close_trials(self, folders: Collection[Path] | None = None) -> None:
        """Ends the trainer, with all that it has started, if its trial is among these or none are named."""
        if self.trial and (folders is None or self.trial.job.folder in folders):
            self.trial.close()
            self.trial, self.is_waiting = None, False

    def _launch(self, job: TrainJob) -> CommandTrial:
        if self.drawer:  # as when a finalist is to be repeated, and its trainer needs the card
            self.drawer = None
            gc.collect()
            torch.cuda.empty_cache()
        return CommandTrial(self.command, job, self.environment, self.samples, self.reader)

    def _judge(self, job: JudgeJob) -> Reply:
        if job.drawn_elsewhere:
            return self._judge_the_base(job, job.drawn_elsewhere)
        self.drawer = self.drawer or Worker(self.setup, self.use_gpu, self.heartbeat)
        return self.drawer.handle(job)

    def _judge_the_base(self, job: JudgeJob, pictures: Path) -> Judgement:
        if self.samples.judge is None:
            names = (file_name(number, 1) for number in range(len(job.judging.prompts)))
            self.samples.start_from([open_image(str(pictures / name)) for name in names])
        with closing(LocalJob(job)) as local:
            judgement = self.samples.of_the_base(local.job.folder, job.samples)
            local.send_changes()
        return judgement


def _trainers_environment(use_gpu: bool) -> dict[str, str]:
    environment = {name: value for name, value in os.environ.items() if name not in _OF_RAY_TRAIN.split()}
    environment |= {"OMP_NUM_THREADS": str(torch.get_num_threads()), "PYTHONUNBUFFERED": "1"}
    return environment if use_gpu else environment | {"CUDA_VISIBLE_DEVICES": ""}
