"""trials.csv."""

import csv
import io
import json
import threading
from typing import Any

from search.records import RUN_IDS, Record, Results
from trainable.config import Recipe
from trainable.files import write_text

_COLUMNS = ("trial", "status", "reason", "images_seen", "score", "val_loss", "seconds", "mlflow_run_id")


class TrialTable:
    """The driver's thread writes it when a record changes, and MLflow's when a run gets its id."""

    def __init__(self, results: Results) -> None:
        self.results, self.lock = results, threading.Lock()
        self.ids_file = results.folder / RUN_IDS
        self.run_ids: dict[str, str] = json.loads(self.ids_file.read_bytes()) if self.ids_file.exists() else {}
        self.lines: dict[int, tuple[Record, str]] = {}  # so that a write formats only the rows that changed

    def set_run_id(self, trial: int, run_id: str) -> None:
        if self.run_ids.get(str(trial)) != run_id:
            with self.lock:
                self.run_ids[str(trial)] = run_id
                self.lines.pop(trial, None)
                write_text(self.ids_file, json.dumps(self.run_ids))
            self.write()

    def write(self) -> None:
        with self.lock:
            for trial, record in list(self.results.records.items()):
                if trial not in self.lines or self.lines[trial][0] is not record:
                    self.lines[trial] = record, self._line(record)
            header = _csv_line([*_COLUMNS, *Recipe.model_fields, "repeat_of"])
            write_text(
                self.results.folder / "trials.csv",
                header + "".join(self.lines[trial][1] for trial in sorted(self.lines)),
            )

    def _line(self, record: Record) -> str:
        val_loss = record.best.val_loss if record.best and record.score is not None else None
        outcome = [
            record.trial,
            record.status,
            record.reason,
            record.images_seen,
            record.score,
            val_loss,
            round(record.seconds, 2),
        ]
        return _csv_line(
            [*outcome, self.run_ids.get(str(record.trial)), *record.recipe.model_dump().values(), record.repeat_of]
        )


def _csv_line(values: list[Any]) -> str:
    cells = [",".join(value) if isinstance(value, list) else value for value in values]
    line = io.StringIO()
    # A spreadsheet would run text that starts like a formula.
    csv.writer(line).writerow(
        f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
        for cell in cells
    )
    return line.getvalue()
