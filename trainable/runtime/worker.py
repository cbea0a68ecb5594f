"""Serves job after job on one loaded model. It is the same in a Ray Train worker and in `diffsweep train`."""

import errno
from collections.abc import Collection
from contextlib import closing
from pathlib import Path

import torch

from trainable.errors import InputError, SweepError
from trainable.messages import Failure, Job, JudgeJob, Judgement, Loaded, Reply, TrainJob
from trainable.runtime.judging import run_judging
from trainable.runtime.no_shared_disk import LocalJob, with_its_inputs_here
from trainable.runtime.serving import Heartbeat, JobServer
from trainable.training.micro_batches import NothingFitsError, is_out_of_memory
from trainable.training.setup import Setup
from trainable.training.step import Step, step
from trainable.training.trainer import StepRequest
from trainable.training.trial import run_trial
from trainable.training.warm_model import WarmModel


class _OpenTrial:
    """A trial whose adapter and optimizer are in this worker's memory."""

    def __init__(self, warm: WarmModel, job: TrainJob) -> None:
        self.job, self.local = job, LocalJob(job)
        self.run = run_trial(warm, self.local.job)
        self.request: StepRequest | None = None  # None at a checkpoint, until it is asked to go on

    def close(self) -> None:
        self.run.close()
        self.local.close()


class Worker(JobServer):
    """Holds the model and its open trials, and steps those together."""

    def __init__(self, setup: Setup, use_gpu: bool, heartbeat: Heartbeat = lambda _: None) -> None:
        self.warm = WarmModel(with_its_inputs_here(setup), use_gpu, lambda: heartbeat({}))
        self.heartbeat = heartbeat
        self.largest_pack = setup.trials_per_worker  # the most trials in one step
        self.trials: dict[Path, _OpenTrial] = {}

    @property
    def is_busy(self) -> bool:
        """Whether any trial waits for a step."""
        return any(trial.request for trial in self.trials.values())

    @property
    def loaded(self) -> Loaded:
        """What it tells the driver once it is ready."""
        return self.warm.loaded

    def start(self, job: Job, beside: Collection[Path] = ()) -> dict[Path, Reply]:
        """Starts a job, and closes any other trial but those `beside` it. Returns its reply if that needs no step."""
        try:
            if isinstance(job, JudgeJob):
                self.close_trials()
                return {job.folder: self._judge(job)}
            self.close_trials(self.trials.keys() - {job.folder, *beside})
            if job.folder not in self.trials or self.trials[job.folder].job != job:
                self.close_trials([job.folder])
                self.trials[job.folder] = _OpenTrial(self.warm, job)
        except Exception as error:
            return {job.folder: self._as_failure(error, is_collective=isinstance(job, TrainJob))}
        return self._advance(job.folder)

    def work(self) -> dict[Path, Reply]:
        """Takes one step for the trials that wait for one. Returns the replies of those that reach a checkpoint."""
        waiting = [(folder, trial.request) for folder, trial in self.trials.items() if trial.request]
        pack = dict(waiting[: self.largest_pack])
        try:
            steps = step(list(pack.values()))
        except Exception as error:
            failure = self._as_failure(error)
            jobs = [self.trials[folder].job for folder in pack]
            self.close_trials(pack)
        else:
            self.heartbeat({folder: request.examples.stop for folder, request in pack.items()})
            replies: dict[Path, Reply] = {}
            for folder, taken in zip(pack, steps, strict=True):
                replies |= self._advance(folder, taken)
            return replies
        del waiting, pack  # whose requests would keep the closed trials in memory
        return self._recover(jobs, failure)

    def close_trials(self, folders: Collection[Path] | None = None) -> None:
        """Frees these trials, or all. One that is asked to go on later starts from its checkpoint."""
        for folder in list(self.trials):
            if folders is None or folder in folders:
                self.trials.pop(folder).close()

    def _recover(self, jobs: list[TrainJob], failure: Failure) -> dict[Path, Reply]:
        """Restarts the trials of a failed step in ever smaller packs, until they fit or one fails alone."""
        idle = [folder for folder, trial in self.trials.items() if not trial.request]
        self.close_trials(idle)  # for their memory
        if len(jobs) == 1 and not idle:
            self.largest_pack = self.warm.setup.trials_per_worker
            return {jobs[0].folder: failure}
        if len(jobs) > 1:
            self.largest_pack = len(jobs) // 2
        replies: dict[Path, Reply] = {}
        for job in jobs:
            replies |= self.start(job, beside=list(self.trials))
        return replies

    def _advance(self, folder: Path, taken: Step | None = None) -> dict[Path, Reply]:
        """Runs a trial until it asks for a step, or has progress to reply with."""
        trial = self.trials[folder]
        try:
            outcome = trial.run.send(taken)
            if isinstance(outcome, StepRequest):
                trial.request = outcome
                return {}
            trial.request = None
            trial.local.send_changes()
        except Exception as error:
            self.close_trials([folder])
            return {folder: self._as_failure(error)}
        if outcome.status != "running":
            self.close_trials([folder])
        return {folder: outcome}

    def _as_failure(self, error: Exception, is_collective: bool = True) -> Failure:
        """Makes a reply of an error wherever the worker can go on, since starting another costs minutes."""
        disk_is_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
        if isinstance(error, InputError | SweepError) or disk_is_full:
            raise error  # no other trial would fare better
        has_peers = is_collective and self.warm.accelerator.num_processes > 1
        if has_peers and not isinstance(error, NothingFitsError):
            raise error  # the others are waiting for this one
        if is_out_of_memory(error):
            return Failure.out_of_memory()
        if isinstance(error, torch.AcceleratorError):
            raise error  # a CUDA fault poisons the process
        return Failure.of(error)

    def _judge(self, job: JudgeJob) -> Judgement:
        if not self.warm.accelerator.is_main_process:  # no other worker's reply is read
            return Judgement()
        with closing(LocalJob(job)) as local:
            judgement = run_judging(self.warm, local.job)
            local.send_changes()
        return judgement
