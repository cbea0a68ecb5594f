"""Between Tune and the sweep's scheduler: each reply and each decision goes into the records, in one write."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ray.tune.experiment import Trial
from ray.tune.schedulers import ASHAScheduler, FIFOScheduler, HyperBandScheduler, TrialScheduler

from search.runner.ray.trial_source import TrialSource
from search.store.records import Record
from search.strategy.pruning import Stop
from search.strategy.tune.guided_asha import GuidedASHA
from search.strategy.tune_results import REPLY, Result, as_results
from trainable.errors import SweepError
from trainable.messages import SCORED, UNFINISHED, Failure

_RELAY_DIED = Failure(status="lost", reason="Its Ray Tune process died.")


class RecordingScheduler(FIFOScheduler):
    """The scheduler that Tune is given. It records each reply with what `inner`, the sweep's own, decides of it.

    `inner` never stops the baseline or a repeat, and hears of a trial that diverged as an error, not as a NaN.
    """

    def __init__(self, inner: TrialScheduler, source: TrialSource) -> None:
        super().__init__()
        self.inner, self.source, self.sweep = inner, source, source.sweep
        self.controller: Any = None
        self.added: set[str] = set()  # the trials that Tune has added, so that a retry is known
        self.shown: set[str] = set()  # the trials that `inner` knows of
        self.stopped: set[str] = set()  # those that it expects no more of, though they may go on

    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        """Shows `inner` a trial, with any results that it has from earlier runs. Tune adds a retried one again."""
        self.controller, record = tune_controller, self._record(trial)
        is_retry = trial.trial_id in self.added
        self.added.add(trial.trial_id)
        if is_retry:
            with self._errors_kept():
                if record.status not in UNFINISHED:
                    raise SweepError(f"Tune failed as trial {record.trial} ended. The cause is in {trial.error_file}.")
                self.sweep.start(record)
        # HyperBand moves its trials in step, so it can't take one that is over already, or won't wait.
        in_step = isinstance(self.inner, HyperBandScheduler)
        if record.repeat_of is not None or (in_step and (trial.is_finished() or not record.may_be_pruned)):
            return
        self.shown.add(trial.trial_id)
        self.inner.on_trial_add(tune_controller, trial)
        past = [] if is_retry or in_step else as_results(record)
        for result in past:
            self._ask(trial, result)
        if trial.is_finished():
            self.on_trial_complete(tune_controller, trial, past[-1] if past else {})

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: Result) -> str:
        """Records the reply that a result carries, and returns whether its trial goes on."""
        decision = self._ask(trial, result)
        if REPLY not in result:  # the same reply has another result to come
            return self.CONTINUE
        stop = self._stop(trial, result["images_seen"]) if decision == self.STOP else None
        with self._errors_kept():
            self.sweep.report(int(trial.trial_id), result[REPLY], stop)
            if self._record(trial).status == "running":
                return decision if self._record(trial).may_be_pruned else self.CONTINUE
        return self.STOP

    def on_trial_complete(self, tune_controller: Any, trial: Trial, result: Result) -> None:
        """Tells `inner` that a trial has ended, with a score or without."""
        self._prune_if_running(trial)
        if trial.trial_id in self.shown and self._record(trial).status in SCORED:
            self.inner.on_trial_complete(tune_controller, trial, result)
        elif trial.trial_id in self.shown:
            self.inner.on_trial_error(tune_controller, trial)

    def on_trial_remove(self, tune_controller: Any, trial: Trial) -> None:
        """Records that `inner` has stopped a trial while it was paused."""
        self._prune_if_running(trial)
        if trial.trial_id in self.shown:
            self.inner.on_trial_remove(tune_controller, trial)

    def on_trial_error(self, tune_controller: Any, trial: Trial) -> None:
        """Records that a trial's worker or its relay has died."""
        number, slots = int(trial.trial_id), self.source.slots
        with self._errors_kept():
            slots.poll()  # which raises if the pool has given up, through no fault of this trial
            if self._record(trial).status == "running":
                self.sweep.report(number, slots.state.losses.get(number, _RELAY_DIED))
        if trial.trial_id in self.shown:
            self.inner.on_trial_error(tune_controller, trial)

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        """The trial that `inner` wants next. A paused one waits until a slot has room."""
        chosen = self.inner.choose_trial_to_run(tune_controller)
        if chosen and chosen.status == Trial.PAUSED and not self.source.has_room():
            return None
        return chosen

    def debug_string(self) -> str:
        """A line for Tune's own logs."""
        return str(self.inner.debug_string())

    def _record(self, trial: Trial) -> Record:
        return self.sweep.results.records[int(trial.trial_id)]

    def _ask(self, trial: Trial, result: Result) -> str:
        if trial.trial_id not in self.shown or trial.trial_id in self.stopped or math.isnan(result["cost"]):
            return self.CONTINUE
        decision = self.inner.on_trial_result(self.controller, trial, result)
        if decision == self.STOP and not isinstance(self.inner, ASHAScheduler):  # which counts it at later rungs too
            self.stopped.add(trial.trial_id)
        return decision

    def _prune_if_running(self, trial: Trial) -> None:
        record = self._record(trial)
        if record.status == "running" and not self.source.error:
            with self._errors_kept():
                self.sweep.prune(record, self._stop(trial, record.images_seen).reason)

    def _stop(self, trial: Trial, images: int) -> Stop:
        if isinstance(self.inner, GuidedASHA) and trial.trial_id in self.inner.stops:
            return self.inner.stops[trial.trial_id]
        return Stop(f"{type(self.inner).__name__} stopped it at {images:,} images.")

    @contextmanager
    def _errors_kept(self) -> Iterator[None]:
        """Keeps an error for the supervisor to raise. Raised here, Tune would turn it into one of its own."""
        try:
            yield
        except Exception as error:
            self.source.stop_with(error)
