"""trials.csv."""

import csv
import io
import json
import threading
from typing import Any

from search.output.value_columns import deciding_values
from search.output.wording import places_in
from search.store.files import RUN_IDS, TABLE, Store
from search.store.records import Record
from search.store.results import Results
from search.verdict.decision import Verdict
from trainable.config import Recipe

_OUTCOME = ("trial", "status", "reason", "images_seen", "score", "val_loss", "seconds", "mlflow_run_id")
_PICTURES = ("quality", "likeness", "prompt_following", "strength")
_DECIDING = ("final_quality", "mean_of_seeds")
COLUMNS = (*_OUTCOME, "repeat_of", *_PICTURES, "file", "place", *_DECIDING, "checkpoint", *Recipe.model_fields)


def read_run_ids(store: Store) -> dict[str, str]:
    """Each trial's run in MLflow, by its number."""
    try:
        return dict(json.loads(store.read(RUN_IDS)))
    except (FileNotFoundError, ValueError, TypeError):  # MLflow has them, and the next run writes them again
        return {}


def table_row(record: Record, run_ids: dict[str, str], verdict: Verdict, places: dict[int, int]) -> list[Any]:
    """A trial's cells, in the order of `COLUMNS`."""
    val_loss = record.best.val_loss if record.best and record.score is not None else None
    cells = {key: ",".join(value) if isinstance(value, list) else value for key, value in record.settings.items()}
    cells |= record.model_dump(include={"trial", "status", "reason", "images_seen", "repeat_of"})
    cells |= {
        "file": record.source and record.source.path,
        "checkpoint": record.weights.images or None,
        "place": places.get(record.trial),
        "score": record.score,
        "val_loss": val_loss,
        "seconds": round(record.seconds, 2),
        "mlflow_run_id": run_ids.get(str(record.trial)),
    }
    cells |= record.picture_measures | deciding_values(verdict, record.trial)
    return [cells.get(name) for name in COLUMNS]


def as_dataframe(results: Results, verdict: Verdict) -> Any:
    """The table, as pandas holds it."""
    import pandas  # slow to import

    run_ids = read_run_ids(results.store)
    places = places_in(results, verdict)
    records = map(verdict.as_exported, results.records.values())
    table = pandas.DataFrame([table_row(record, run_ids, verdict, places) for record in records], columns=COLUMNS)
    kinds = dict.fromkeys(("score", "val_loss", *_PICTURES, *_DECIDING), "float")
    return table.astype(kinds | dict.fromkeys(("repeat_of", "place", "checkpoint"), "Int64"))


class TrialTable:
    """The driver's thread writes it when a record changes, and MLflow's when a run gets its id."""

    def __init__(self, results: Results) -> None:
        self.results, self.lock = results, threading.Lock()
        self.run_ids = read_run_ids(results.store)
        self.verdict = Verdict()  # none, until the run ends
        self.places: dict[int, int] = {}
        self.lines: dict[int, tuple[Record, str]] = {}  # so that a write formats only the rows that changed

    def set_run_id(self, trial: int, run_id: str) -> None:
        if self.run_ids.get(str(trial)) != run_id:
            with self.lock:
                self.run_ids[str(trial)] = run_id
                self.lines.pop(trial, None)
                self.results.store.write(RUN_IDS, json.dumps(self.run_ids))
            self.write()

    def write(self, verdict: Verdict | None = None) -> None:
        with self.lock:
            if verdict:
                self.verdict, self.places, self.lines = verdict, places_in(self.results, verdict), {}
            for trial, record in list(self.results.records.items()):
                if trial not in self.lines or self.lines[trial][0] is not record:
                    self.lines[trial] = record, _csv_line(table_row(record, self.run_ids, self.verdict, self.places))
            rows = "".join(self.lines[trial][1] for trial in sorted(self.lines))
            self.results.store.write(TABLE, _csv_line(list(COLUMNS)) + rows)


def _csv_line(cells: list[Any]) -> str:
    line = io.StringIO()
    # A spreadsheet would run text that starts like a formula.
    csv.writer(line).writerow(
        f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
        for cell in cells
    )
    return line.getvalue()
