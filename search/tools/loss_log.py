"""Reading a training log: a CSV as people write it, or as MLflow or TensorBoard exports it."""

import math
import re
from pathlib import Path
from typing import NamedTuple

from trainable.errors import InputError
from trainable.formats.text_files import Table, column_name, read_table

_STEP = (
    "step",
    "global_step",
    "steps",
    "train_global_step",
    "trainer_global_step",
    "iteration",
    "iter",
    "images_seen",
    "epoch",
)
_LOSS = ("loss", "train_loss", "training_loss", "step_loss", "loss_current", "loss_train", "train_loss_step")
_METRIC_NAME = ("key", "metric", "tag", "metric_key")
_RUN = ("run_id", "run_uuid", "run")
_EXPECTED = "a step column and a loss column"


class LogRow(NamedTuple):
    step: int
    loss: float
    grad_norm: float | None


def read_loss_log(path: Path) -> list[LogRow]:
    """In order of step. Where a resumed run logged a step twice, the later row counts."""
    table = read_table(path, _is_header, _EXPECTED)
    run = _column(table, _RUN)
    if run and len({_cell(table, cells, run) for _, cells in table.rows}) > 1:
        raise InputError(f"{path}: holds several runs (see its {run} column). Export one at a time.")
    series = _series(table)
    loss = _pick(
        path,
        list(series),
        _LOSS,
        [name for name in series if "loss" in name and not re.search("val|eval|test|min|max", name)],
    )
    if loss is None and list(series) != ["value"]:
        raise InputError(f"{path}: has no loss. It has {', '.join(series) or 'no rows'}.")
    norm = _pick(
        path,
        list(series),
        ("grad_norm",),
        [name for name in series if "grad" in name and "norm" in name and not re.search("min|max", name)],
    )
    if table.columns.count(loss or "") > 1:
        raise InputError(f"{path}: has two {loss} columns. Remove one.")
    losses, norms = (_values(path, series[name]) if name else {} for name in (loss or "value", norm))
    if not losses:
        raise InputError(f"{path}: has no rows with a loss under its header.")
    return [LogRow(step, losses[step], norms.get(step)) for step in sorted(losses)]


def _is_header(columns: list[str]) -> bool:
    has_loss = any("loss" in name for name in columns)
    return (
        columns == ["loss"]
        or (any(name in _STEP for name in columns) and (has_loss or "value" in columns))
        or ("loss" in columns and len(columns) > 1)
    )


def _column(table: Table, names: tuple[str, ...]) -> str | None:
    return next((name for name in names if name in table.columns), None)


def _cell(table: Table, cells: list[str], column: str) -> str:
    index = table.columns.index(column)
    return cells[index] if index < len(cells) else ""


def _series(table: Table) -> dict[str, list[tuple[int, str, str]]]:
    """Each metric's line, step and value, whether metrics are columns or, as from MLflow, named in a column."""
    step, metric = _column(table, _STEP), _column(table, _METRIC_NAME) if "value" in table.columns else None
    series: dict[str, list[tuple[int, str, str]]] = {}
    for number, (line, cells) in enumerate(table.rows, 1):
        at = _cell(table, cells, step) if step and step != "epoch" else str(number)
        if cells[0].startswith("#") or not re.search(r"\d", at):  # a comment, or a total under the table
            continue
        if any(cells[len(table.columns) :]):
            raise InputError(
                f"{table.path}:{line}: has more cells than the header. "
                "Write decimals with a point, or separate the columns with semicolons."
            )
        named = (
            {column_name(_cell(table, cells, metric)): "value"} if metric else {name: name for name in table.columns}
        )
        for name, column in named.items():
            if name not in (*_STEP, "wall_time", ""):
                series.setdefault(name, []).append((line, at, _cell(table, cells, column)))
    return series


def _pick(path: Path, names: list[str], usual: tuple[str, ...], likely: list[str]) -> str | None:
    if exact := [name for name in usual if name in names]:
        return exact[0]
    if len(likely) > 1:
        raise InputError(f"{path}: has {' and '.join(likely)}. Rename the one to judge to {usual[0]}.")
    return likely[0] if likely else None


def _values(path: Path, entries: list[tuple[int, str, str]]) -> dict[int, float]:
    values = {}
    for line, step, text in entries:
        if text.lower() in ("", "na", "n/a", "#n/a", "null", "none", "-"):
            continue
        try:
            value = float(text.replace("\N{MINUS SIGN}", "-").replace(",", "" if "." in text else "."))
            # MLflow stores infinity as 1.8e308.
            values[_step(step)] = math.copysign(math.inf, value) if abs(value) > 1e150 else value
        except (ValueError, OverflowError):
            raise InputError(f"{path}:{line}: step {step!r} or its value {text!r} isn't a number.") from None
    return values


def _step(text: str) -> int:
    """Steps are whole, so a separator before three digits can only group thousands."""
    grouped = re.fullmatch(r"[1-9]\d{0,2}([,.'\s]\d{3})+", text)
    return int(re.sub(r"\D", "", text) if grouped else float(text.replace(",", ".")))
