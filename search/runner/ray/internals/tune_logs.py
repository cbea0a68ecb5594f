"""Tune's JSON and CSV loggers, mended so that a trial which is paused or started again keeps all its rows.

Tune's own replace such a trial's log with the copy in the results, which is up to ten seconds older. No copy is
needed here, since each run writes every log anew from the records.
"""

from typing import Any

from ray.tune.logger import CSVLoggerCallback, JsonLoggerCallback


class JsonLogger(JsonLoggerCallback):
    """Writes each trial's result.json."""

    def _restore_from_remote(self, file_name: str, trial: Any) -> None:
        pass


class CsvLogger(CSVLoggerCallback):
    """Writes each trial's progress.csv."""

    def _restore_from_remote(self, file_name: str, trial: Any) -> None:
        pass
