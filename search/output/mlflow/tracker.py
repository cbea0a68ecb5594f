"""Keeping MLflow up with the records, from a thread, so that a slow or absent server never holds training up."""

import os
import re
import threading
import time
from collections.abc import Callable

from search.store.records import Record
from search.store.results import Results
from search.verdict.decision import Verdict
from trainable.errors import InputError, redact

_RETRY_SECONDS = 2.0
_PATIENCE_SECONDS = 20.0  # at the end, without any progress
_SCHEMES = ("http", "https", "sqlite", "postgresql", "mysql", "mssql", "databricks", "azureml", "arn")


def check_tracking_uri() -> None:
    """Refuses an MLFLOW_TRACKING_URI that names neither a server nor a database."""
    uri = os.environ.get("MLFLOW_TRACKING_URI")
    if uri and re.split("[:+]", uri)[0] not in _SCHEMES:
        raise InputError(
            f"MLFLOW_TRACKING_URI is {redact(uri)}, which is neither a server (http://host:5000) nor a database (sqlite:///file)."
        )


class Tracker:
    """Sends a running sweep's records to MLflow from a thread, and retries whatever fails."""

    def __init__(self, results: Results, set_run_id: Callable[[int, str], None], say: Callable[[str], None]) -> None:
        self.results, self.set_run_id, self.say = results, set_run_id, say
        self.server_uri = os.environ.get("MLFLOW_TRACKING_URI")
        self.stale = set(results.records)
        self.refused: set[int] = set()
        self.to_upload: set[int | None] = {None}  # trials, and the sweep itself
        self.failed_uploads: dict[int | None, Exception] = {}
        self.sent: dict[int, Record] = {}
        self.ending: tuple[str, Verdict] | None = None  # the parent run's status, and the verdict
        self.may_begin, self.wake = threading.Event(), threading.Event()
        self.last_progress, self.failing, self.abandoned = time.monotonic(), False, False
        self.thread = threading.Thread(target=self._run, daemon=True)
        self.thread.start()

    def begin(self) -> None:
        """Lets the thread import MLflow and open its store. That takes seconds, which loading the model needs more."""
        self.may_begin.set()

    def changed(self, trial: int) -> None:
        """Has a trial's run brought up to its record."""
        self.stale.add(trial)
        self.wake.set()

    def close(self, status: str, verdict: Verdict) -> None:
        """Sends all that is left and ends the parent run, unless MLflow stops answering."""
        self.stale |= {trial for trial, record in self.results.records.items() if self.sent.get(trial) is not record}
        self.ending, self.last_progress = (status, verdict), time.monotonic()
        self.begin()
        self.wake.set()
        while self.thread.is_alive() and time.monotonic() - self.last_progress < self._patience():
            self.thread.join(0.1)
        if self.thread.is_alive():
            self.abandoned = True
            self.say(
                "MLflow hasn't got everything yet. The records are whole: "
                "once it answers, the same command sends the rest."
            )

    def _patience(self) -> float:
        return _PATIENCE_SECONDS * (1 if self.failing else 6)  # a slow upload gets longer than a dead server

    def _run(self) -> None:
        # MLflow's own retries would block for minutes, and could create a run twice.
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "30")
        os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
        os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "CRITICAL")  # it would print each database error's traceback
        self.may_begin.wait()
        from search.output.mlflow.mirror import Mirror

        mirror = None
        while not self.abandoned:
            self.wake.clear()
            ending = self.ending
            try:
                mirror = mirror or Mirror(self.results, self.server_uri, self.say)
                # A trial that MLflow refused goes last, so that a lasting fault in one holds up nothing else.
                self._send(mirror.sync, self.stale - self.refused)
                if ending:
                    mirror.finish(*ending)
                late = self.refused.copy()
                self._send(mirror.sync, late)
            except Exception as error:
                if not self.failing:
                    self.say(f"MLflow failed ({redact(str(error))[:200]}). Training goes on, and MLflow will catch up.")
                # What was half sent, or done in the UI meanwhile, is found by reading everything anew.
                mirror, self.failing = None, True
                self.stale |= set(self.results.records)
                time.sleep(_RETRY_SECONDS)
                continue
            if self.failing:
                self.failing = False
                self.say("MLflow has caught up.")
            self._upload(mirror.upload, is_last=bool(ending and not late))
            if ending and not late:
                return
            if not ending:
                self.wake.wait()

    def _upload(self, upload: Callable[[int | None], None], is_last: bool) -> None:
        """Uploads the files that are due. An upload that fails is tried once more, at the end."""
        self.to_upload |= {None, *self.failed_uploads} if is_last else set()
        while self.to_upload and not self.abandoned and (is_last or not self.stale):
            self.failed_uploads.pop(trial := self.to_upload.pop(), None)
            try:
                upload(trial)
                self.last_progress = time.monotonic()
            except Exception as error:
                self.failed_uploads[trial] = error
        if is_last and self.failed_uploads:
            cause = redact(str(next(iter(self.failed_uploads.values()))))[:200]
            self.say(
                f"MLflow has every trial, but not all of their files ({cause}). They are in the results folder: "
                "once that is mended, the same command sends the rest."
            )

    def _send(self, sync: Callable[[Record], str], trials: set[int]) -> None:
        for trial in sorted(trials):
            self.stale.discard(trial)
            self.refused.add(trial)
            record = self.results.records[trial]
            self.set_run_id(trial, sync(record))
            self.refused.discard(trial)
            self.to_upload.add(trial)
            if self.sent.get(trial) is not record:
                self.sent[trial], self.last_progress = record, time.monotonic()
