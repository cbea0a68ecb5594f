"""Serves job after job on one loaded model. It is the same in a Ray Train worker and in `diffsweep train`."""

import errno
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing

import torch

from trainable.errors import InputError, SweepError
from trainable.messages import Failure, Inspect, Inspection, Progress, Train
from trainable.runtime.inspection import inspect
from trainable.runtime.no_shared_disk import LocalJob, with_its_inputs_here
from trainable.training.setup import Setup
from trainable.training.step import Turn, is_out_of_memory, step
from trainable.training.trainer import NothingFitsError, Step
from trainable.training.trial import run_trial
from trainable.training.warm_model import WarmModel

Reply = Progress | Inspection | Failure


class _OpenTrial:
    def __init__(self, warm: WarmModel, job: Train) -> None:
        self.job, self.local = job, LocalJob(job)
        self.run = run_trial(warm, self.local.job)
        self.turn: Turn | None = None  # None at a checkpoint, until it is asked to go on

    def close(self) -> None:
        self.run.close()
        self.local.close()


class Worker:
    """It has a numbered seat for each trial that it may hold at once.

    `heartbeat` is called whenever work moves on: after a training step, with the images seen in each seat.
    """

    def __init__(
        self, setup: Setup, use_gpu: bool, heartbeat: Callable[[Mapping[int, int]], None] = lambda _: None
    ) -> None:
        self.warm = WarmModel(with_its_inputs_here(setup), use_gpu, lambda: heartbeat({}))
        self.heartbeat, self.largest_pack = heartbeat, setup.trials_per_worker
        self.seats: dict[int, _OpenTrial] = {}

    @property
    def is_busy(self) -> bool:
        return any(trial.turn for trial in self.seats.values())

    def handle(self, job: Train | Inspect) -> Reply:
        """For a caller with one job at a time."""
        replies = self.take(0, job)
        while not replies:
            replies = self.work()
        return replies[0]

    def take(self, seat: int, job: Train | Inspect) -> dict[int, Reply]:
        """Starts a job, in the place of any other in that seat. Returns its reply, by seat, if that needs no step."""
        try:
            if isinstance(job, Inspect):
                self.drop_trials()
                return {seat: self._inspect(job) if self.warm.accelerator.is_main_process else Inspection()}
            if seat not in self.seats or self.seats[seat].job != job:
                self.drop_trials(
                    [seat, *(each for each, trial in self.seats.items() if trial.job == job and not trial.turn)]
                )
                self.seats[seat] = _OpenTrial(self.warm, job)
        except Exception as error:
            return {seat: self._failure(error, is_shared=isinstance(job, Train))}
        return self._advance(seat)

    def work(self) -> dict[int, Reply]:
        """One step for the trials that wait for one. Returns the replies of those that it brought to a checkpoint."""
        waiting = [(seat, trial.turn) for seat, trial in self.seats.items() if trial.turn]
        pack, replies = dict(waiting[: self.largest_pack]), dict[int, Reply]()
        try:
            steps = step(list(pack.values()))
        except Exception as error:
            failure, jobs = self._failure(error), {seat: self.seats[seat].job for seat in pack}
            self.drop_trials(pack)
        else:
            self.heartbeat({seat: turn.examples.stop for seat, turn in pack.items()})
            for seat, taken in zip(pack, steps, strict=True):
                replies |= self._advance(seat, taken)
            return replies
        del waiting, pack  # whose turns would keep the dropped trials in memory
        return self._recover(jobs, failure)

    def _recover(self, jobs: dict[int, Train], failure: Failure) -> dict[int, Reply]:
        """From a step that failed. Its trials go on from their checkpoints in ever smaller packs, until they fit, or
        one fails alone."""
        idle, replies = [seat for seat, trial in self.seats.items() if not trial.turn], dict[int, Reply]()
        self.drop_trials(idle)  # for their memory; any that is asked to go on has its checkpoint
        if len(jobs) == 1 and not idle:
            self.largest_pack = self.warm.setup.trials_per_worker
            return dict.fromkeys(jobs, failure)
        self.largest_pack = len(jobs) // 2 or self.largest_pack
        for seat, job in jobs.items():
            replies |= self.take(seat, job)
        return replies

    def drop_trials(self, seats: Iterable[int] | None = None) -> None:
        for seat in self.seats.keys() & (self.seats if seats is None else seats):
            self.seats.pop(seat).close()

    def _advance(self, seat: int, taken: Step | None = None) -> dict[int, Reply]:
        trial = self.seats[seat]
        try:
            news = trial.run.send(taken)
            trial.turn = news if isinstance(news, Turn) else None
            if isinstance(news, Turn):
                return {}
            trial.local.send_changes()
        except Exception as error:
            self.drop_trials([seat])
            return {seat: self._failure(error)}
        if news.status != "running":
            self.drop_trials([seat])
        return {seat: news}

    def _failure(self, error: Exception, is_shared: bool = True) -> Failure:
        """A failure is a reply wherever the worker can go on, since rebuilding a group costs minutes."""
        if isinstance(error, InputError | SweepError) or (
            isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
        ):
            raise error  # no other trial would fare better
        # One worker's exception leaves the others waiting for it, and a CUDA fault poisons the process.
        others_wait = is_shared and self.warm.accelerator.num_processes > 1 and not isinstance(error, NothingFitsError)
        if others_wait or (isinstance(error, torch.AcceleratorError) and not is_out_of_memory(error)):
            raise error
        return Failure.out_of_memory() if is_out_of_memory(error) else Failure.of(error)

    def _inspect(self, job: Inspect) -> Inspection:
        with closing(LocalJob(job)) as local:
            found = inspect(self.warm, local.job)
            local.send_changes()
        return found
