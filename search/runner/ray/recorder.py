"""Between Tune and the sweep's scheduler: each result and each decision goes into the records, in one write."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ray.tune.experiment import Trial
from ray.tune.schedulers import ASHAScheduler, FIFOScheduler, HyperBandScheduler, TrialScheduler

from search.runner.ray.trial_source import TrialSource
from search.store.records import Record
from search.strategy.tune_results import METRIC, Result, as_results
from trainable.errors import SweepError
from trainable.messages import SCORED, UNFINISHED, Failure, Progress


class RecordingScheduler(FIFOScheduler):
    """`inner` decides, but never stops the baseline or a repeat. A trial that diverged is an error to it, not a NaN."""

    def __init__(self, inner: TrialScheduler, source: TrialSource) -> None:
        super().__init__()
        self.inner, self.source, self.sweep = inner, source, source.sweep
        self.controller: Any = None
        self.added: set[str] = set()
        self.shown: set[str] = set()  # the trials that `inner` knows of
        self.stopped: set[str] = set()  # those that it expects no more of, though they may go on

    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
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
        decision = self._ask(trial, result)
        with self._errors_kept():
            reply = self.source.slots.latest_reply(int(trial.trial_id))
            assert reply is not None
            if isinstance(reply, Progress) and result["training_iteration"] < len(as_results(reply)):
                return self.CONTINUE  # the same reply has another result to come
            pruned_because = self._reason(trial, result["images_seen"]) if decision == self.STOP else None
            if self.sweep.report(int(trial.trial_id), reply, pruned_because):
                return decision if self._record(trial).may_be_pruned else self.CONTINUE
        return self.STOP

    def on_trial_complete(self, tune_controller: Any, trial: Trial, result: Result) -> None:
        self._end(trial)
        if trial.trial_id in self.shown and self._record(trial).status in SCORED:
            self.inner.on_trial_complete(tune_controller, trial, result)
        elif trial.trial_id in self.shown:
            self.inner.on_trial_error(tune_controller, trial)

    def on_trial_remove(self, tune_controller: Any, trial: Trial) -> None:
        self._end(trial)
        if trial.trial_id in self.shown:
            self.inner.on_trial_remove(tune_controller, trial)

    def on_trial_error(self, tune_controller: Any, trial: Trial) -> None:
        with self._errors_kept():
            reply = self.source.slots.latest_reply(int(trial.trial_id))
            if self._record(trial).status == "running":
                relay_died = Failure(status="lost", reason="Its Ray Tune process died.")
                self.sweep.report(int(trial.trial_id), reply if isinstance(reply, Failure) else relay_died)
        if trial.trial_id in self.shown:
            self.inner.on_trial_error(tune_controller, trial)

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        has_room = self.source.has_room()
        chosen = self.inner.choose_trial_to_run(tune_controller)
        return None if chosen and chosen.status == Trial.PAUSED and not has_room else chosen

    def debug_string(self) -> str:
        return str(self.inner.debug_string())

    def _record(self, trial: Trial) -> Record:
        return self.sweep.results.records[int(trial.trial_id)]

    def _ask(self, trial: Trial, result: Result) -> str:
        if trial.trial_id not in self.shown or trial.trial_id in self.stopped or math.isnan(result[METRIC]):
            return self.CONTINUE
        decision = self.inner.on_trial_result(self.controller, trial, result)
        if decision == self.STOP and not isinstance(self.inner, ASHAScheduler):  # which counts it at later rungs too
            self.stopped.add(trial.trial_id)
        return decision

    def _end(self, trial: Trial) -> None:
        """For a trial that `inner` stopped while it was paused, or between its results."""
        if (record := self._record(trial)).status == "running" and not self.source.error:
            with self._errors_kept():
                self.sweep.prune(record, self._reason(trial, record.images_seen))

    def _reason(self, trial: Trial, images: int) -> str:
        own_words = getattr(self.inner, "reasons", {}).get(trial.trial_id)
        return own_words or f"{type(self.inner).__name__} stopped it at {images:,} images."

    @contextmanager
    def _errors_kept(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.source.error = self.source.error or error
