"""Reading a training log: a trainer's own, or a CSV as people write it or as MLflow, TensorBoard or W&B exports it."""

import math
import re
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from search.trainers.metric_files import holds_metrics, latest_log_in, read_metrics
from trainable.errors import InputError
from trainable.formats.text_files import Table, column_name, read_table

EPOCH = "epoch"

_STEP = (
    "step",
    "global_step",
    "steps",
    "train_global_step",
    "trainer_global_step",
    "iteration",
    "iter",
    "images_seen",
)
_LOSS = (
    "loss",
    "train_loss",
    "training_loss",
    "step_loss",
    "loss_current",  # sd-scripts and musubi-tuner
    "loss_loss",  # ai-toolkit
    "loss_train_step",  # OneTrainer
    "loss_train",
    "train_loss_step",
)
_TIME = ("wall_time", "timestamp")
_SHUFFLED = 1 / 5  # of its rows go back, in a log that is in no order
_METRIC_NAME = ("key", "metric", "tag", "metric_key")
_RUN = ("run_id", "run_uuid", "run")
_ANOTHER_MEASURE = re.compile(r"(^|_)(val(id(ation)?)?|eval(uation)?|test|min|max)(_|$|loss)")
_TOTAL = re.compile(r"(grand |sub)?(total|sum|mean|average|avg|median|min|max|count|std)s?( ?[:(].*)?$", re.IGNORECASE)
_BLANKS = {"", "na", "n/a", "#n/a", "null", "none", "-"}
_EXPECTED = "a step column and a loss column"

Rows = list[tuple[int, list[str]]]


class LogRow(NamedTuple):
    """One logged training step."""

    step: float  # whole, unless it is an epoch
    loss: float
    grad_norm: float | None


class LossLog(NamedTuple):
    """Another trainer's log of its losses."""

    rows: list[LogRow]
    unit: str  # what the rows count: steps, epochs, or only themselves


def read_loss_log(path: Path) -> LossLog:
    """In order of step. Where a run went back to an earlier step, the rows that it abandoned are left out."""
    return _from_a_trainer(path) if holds_metrics(path) else _from_a_table(path)


def latest_loss_log(place: Path) -> LossLog | None:
    """The log that is named, or the latest under a folder. None if there is none yet, or it can't be read just now."""
    with suppress(InputError, OSError):
        if log := latest_log_in(place) if place.is_dir() else place:
            return read_loss_log(log)
    return None


def _from_a_trainer(path: Path) -> LossLog:
    metrics = {column_name(name): values for name, values in read_metrics(path).items()}
    losses, norms = _likely(list(metrics), _LOSS, ["loss"]), _likely(list(metrics), ("grad_norm",), ["grad", "norm"])
    if not losses:
        raise InputError(f"{path}: has no loss. It has {', '.join(metrics) or 'no values yet'}.")
    if len(losses) > 1:
        raise InputError(f"{path}: has {' and '.join(losses)}. Export the one to judge as a CSV.")
    loss_at = _without_abandoned_runs(metrics[losses[0]])
    norm_at = _without_abandoned_runs(metrics[norms[0]]) if len(norms) == 1 else {}
    return LossLog([LogRow(step, loss_at[step], norm_at.get(step)) for step in sorted(loss_at)], "step")


def _from_a_table(path: Path) -> LossLog:
    table = read_table(path, _is_header, _EXPECTED)
    rows = _data_rows(table)
    if (run := _column(table, _RUN)) is not None and len({cells[run] for _, cells in rows}) > 1:
        raise InputError(f"{path}: holds several runs (see its {table.columns[run]} column). Export one at a time.")
    step, epoch = _column(table, _STEP), _column(table, (EPOCH,))
    if step is not None and epoch is not None and _steps_start_anew_each_epoch(rows, step, epoch):
        step = None
    series = _series(table, _in_order_of_time(table, rows) if step is not None else rows)
    names = [name for name, _, _ in series]
    loss = _pick(path, names, _LOSS, ["loss"])
    if loss is None and "value" not in names:
        raise InputError(f"{path}: has no loss. It has {', '.join(names) or 'no rows'}.")
    chosen = (names.index("value") if loss is None else loss, _pick(path, names, ("grad_norm",), ["grad", "norm"]))
    losses, norms = ({} if index is None else _values(path, *series[index][1:], step) for index in chosen)
    if not losses:
        raise InputError(f"{path}: has no rows with a loss under its header.")
    ordered = [LogRow(at, losses[at], norms.get(at)) for at in sorted(losses)]
    if step is not None:
        return LossLog(ordered, "step")
    if epoch is None:
        return LossLog([row._replace(step=number) for number, row in enumerate(ordered, 1)], "row")
    epochs = _values(path, rows, epoch, None)
    return LossLog([row._replace(step=_tidy(epochs.get(int(row.step), math.nan))) for row in ordered], EPOCH)


def _is_header(columns: list[str]) -> bool:
    has_loss = any("loss" in name for name in columns)
    return (
        columns == ["loss"]
        or (any(name in (*_STEP, EPOCH) for name in columns) and (has_loss or "value" in columns))
        or ("loss" in columns and len(columns) > 1)
    )


def _column(table: Table, names: tuple[str, ...]) -> int | None:
    return next((table.columns.index(name) for name in names if name in table.columns), None)


def _data_rows(table: Table) -> Rows:
    """Of the header's width, without comments and the totals that a spreadsheet has under its table."""
    width, rows = len(table.columns), []
    firsts = (cells[0] for _, cells in table.rows if not cells[0].startswith("#"))
    has_names_first = next(firsts, "")[:1].isalpha()  # which might be anything, such as a run called max
    for row in table.rows:
        line, cells = row
        label = "" if cells[0][:1].isdigit() else next(filter(None, cells))
        if label and (
            label.startswith("#") or (_TOTAL.match(label) and not (has_names_first and row is not table.rows[-1]))
        ):
            continue
        if len(cells) > width and any(cells[width:]):
            raise InputError(
                f"{table.path}:{line}: has more cells than the header. "
                "Write decimals with a point, or separate the columns with semicolons."
            )
        rows.append(row if len(cells) >= width else (line, cells + [""] * width))
    return rows


def _series(table: Table, rows: Rows) -> list[tuple[str, Rows, int]]:
    """Each metric's name, rows and column, whether metrics are columns or, as from MLflow, named in a column."""
    metric, value = _column(table, _METRIC_NAME), _column(table, ("value",))
    if metric is not None and value is not None:
        by_name: dict[str, Rows] = {}
        for row in rows:
            by_name.setdefault(row[1][metric], []).append(row)
        return [(column_name(name), own, value) for name, own in by_name.items()]
    names = map(_metric_name, table.titles)
    return [
        (name, rows, index) for index, name in enumerate(names) if rows and name not in (*_STEP, EPOCH, "wall_time", "")
    ]


def _metric_name(title: str) -> str:
    """W&B puts the run's name first."""
    last = column_name(title.rpartition(" - ")[2])
    return last if re.search("loss|grad|step", last) else column_name(title)


def _likely(names: list[str], usual: tuple[str, ...], parts: list[str]) -> list[str]:
    """The first of a metric's usual names that is there, or else all the names that have these parts."""
    return [name for name in usual if name in names][:1] or [
        name for name in names if all(part in name for part in parts) and not _ANOTHER_MEASURE.search(name)
    ]


def _pick(path: Path, names: list[str], usual: tuple[str, ...], parts: list[str]) -> int | None:
    likely = _likely(names, usual, parts)
    if likely and names.count(likely[0]) > 1:
        raise InputError(f"{path}: has two {likely[0]} columns, perhaps of several runs. Keep one.")
    if len(likely) > 1:
        raise InputError(f"{path}: has {' and '.join(likely)}. Rename the one to judge to {usual[0]}.")
    return names.index(likely[0]) if likely else None


def _values(path: Path, rows: Rows, column: int, step: int | None) -> dict[int, float]:
    """By step, or with no such column by line."""
    values = []
    for line, cells in rows:
        text, at = cells[column], str(line) if step is None else cells[step]
        if text.lower() in _BLANKS or not (at.isdecimal() or re.search(r"\d", at)):
            continue
        try:
            value = float(text.replace("\N{MINUS SIGN}", "-").replace(",", "" if "." in text else "."))
            # MLflow stores infinity as 1.8e308.
            values.append((_step(at), math.copysign(math.inf, value) if abs(value) > 1e150 else value))
        except (ValueError, OverflowError):
            where = "" if step is None else f", or its step {at!r},"
            raise InputError(f"{path}:{line}: the value {text!r}{where} isn't a number.") from None
    return _without_abandoned_runs(values)


def _without_abandoned_runs(values: list[tuple[int, float]]) -> dict[int, float]:
    """When steps go back, a run was resumed there, and what the earlier one logged past that step never counted."""
    goes_back = [later < earlier for (earlier, _), (later, _) in pairwise(values)]
    if sum(goes_back) > len(goes_back) / 2:  # the newest row is at the top
        return _without_abandoned_runs(values[::-1])
    if sum(goes_back) > max(1, len(goes_back) * _SHUFFLED):
        return dict(values)
    kept: list[tuple[int, float]] = []
    for step, value in values:
        while kept and kept[-1][0] >= step:
            kept.pop()
        kept.append((step, value))
    return dict(kept)


def _in_order_of_time(table: Table, rows: Rows) -> Rows:
    """An export may be sorted by step, which mixes a resumed run with the one that it replaced."""
    if (time := _column(table, _TIME)) is not None:
        with suppress(ValueError):
            return sorted(rows, key=lambda row: float(row[1][time].replace(",", ".")))
    return rows


def _steps_start_anew_each_epoch(rows: Rows, step: int, epoch: int) -> bool:
    """Whether steps go back just where the epoch rises, which a resumed run's never do."""
    counted = [
        (int(cells[epoch]), int(cells[step]))
        for _, cells in rows
        if cells[epoch].isdecimal() and cells[step].isdecimal()
    ]
    epoch_rises = [after[0] > before[0] for before, after in pairwise(counted) if after[1] < before[1]]
    return bool(epoch_rises) and all(epoch_rises)


def _step(text: str) -> int:
    """Steps are whole, so a separator before three digits can only group thousands."""
    if text.isdecimal():
        return int(text)
    grouped = re.fullmatch(r"[1-9]\d{0,2}([,.'\s]\d{3})+", text)
    return int(re.sub(r"\D", "", text) if grouped else float(text.replace(",", ".")))


def _tidy(epoch: float) -> float:
    return int(epoch) if epoch.is_integer() else round(epoch, 3)
