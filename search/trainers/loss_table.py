"""Reading the losses in a CSV, as people write it or as MLflow, TensorBoard or W&B exports it."""

import math
import re
from collections import defaultdict
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from search.trainers.metric_series import GRAD_NORM, LOSS, MetricNames, without_abandoned_runs
from trainable.errors import InputError
from trainable.formats.text_files import Table, column_name, read_table

EPOCH = "epoch"

_STEP_COLUMNS = (
    "step",
    "global_step",
    "steps",
    "train_global_step",
    "trainer_global_step",
    "iteration",
    "iter",
    "images_seen",
)
_TIME_COLUMNS = ("wall_time", "timestamp")
_METRIC_NAME_COLUMNS = ("key", "metric", "tag", "metric_key")
_RUN_COLUMNS = ("run_id", "run_uuid", "run")
_COLUMNS_OF_NO_METRIC = (*_STEP_COLUMNS, EPOCH, "wall_time", "")

_LABEL_OF_A_TOTAL = re.compile(
    r"(grand |sub)?(total|sum|mean|average|avg|median|min|max|count|std)s?( ?[:(].*)?$", re.IGNORECASE
)
_BLANKS = {"", "na", "n/a", "#n/a", "null", "none", "-"}
_GROUPED_IN_THOUSANDS = re.compile(r"[1-9]\d{0,2}([,.'\s]\d{3})+")
_AS_GOOD_AS_INFINITE = 1e150  # MLflow stores infinity as 1.8e308

Rows = list[tuple[int, list[str]]]  # each one's line number and cells


class LossTable(NamedTuple):
    """A CSV's values by their position: their step, or their line if the table has no usable steps."""

    unit: str  # "step", "epoch" or "row"
    losses: dict[int, float]
    grad_norms: dict[int, float]
    epochs: dict[int, float]  # empty, unless that is the unit


class _MetricCells(NamedTuple):
    """Where one metric's values are."""

    name: str
    rows: Rows
    column: int


def read_loss_table(path: Path) -> LossTable:
    table = read_table(path, _is_header, "a step column and a loss column")
    rows = _data_rows(table)
    _refuse_several_runs(table, rows)
    step_column, epoch_column = _find_column(table, *_STEP_COLUMNS), _find_column(table, EPOCH)
    if step_column is not None and epoch_column is not None and _steps_restart(rows, step_column, epoch_column):
        step_column = None
    if step_column is not None:
        rows = _in_order_of_time(table, rows)

    metrics = _metrics_in(table, rows)
    loss = _find_loss(path, metrics)
    grad_norm = _find_metric(path, metrics, GRAD_NORM)
    losses = _read_values(path, loss, step_column)
    grad_norms = _read_values(path, grad_norm, step_column) if grad_norm else {}
    if not losses:
        raise InputError(f"{path}: has no rows with a loss under its header.")

    if step_column is not None:
        return LossTable("step", losses, grad_norms, epochs={})
    if epoch_column is not None:
        epochs = _read_values(path, _MetricCells(EPOCH, rows, epoch_column), step_column=None)
        return LossTable(EPOCH, losses, grad_norms, epochs)
    return LossTable("row", losses, grad_norms, epochs={})


def _is_header(columns: list[str]) -> bool:
    if "loss" in columns:
        return True
    counts_steps = any(name in _STEP_COLUMNS or name == EPOCH for name in columns)
    has_values = "value" in columns or any("loss" in name for name in columns)
    return counts_steps and has_values


def _find_column(table: Table, *names: str) -> int | None:
    """Returns the column of the first of these names that the table has."""
    for name in names:
        if name in table.columns:
            return table.columns.index(name)
    return None


def _data_rows(table: Table) -> Rows:
    """Returns the rows, at least as wide as the header, without comments or the totals under a spreadsheet's table."""
    width = len(table.columns)
    # If rows start with a name, which might be that of a run called max, only the last can be told to be a total.
    first_cells = (cells[0] for _, cells in table.rows if not cells[0].startswith("#"))
    starts_with_names = next(first_cells, "")[:1].isalpha()

    rows = []
    for line, cells in table.rows:
        if not cells[0][:1].isdigit():
            label = next(cell for cell in cells if cell)
            may_be_a_total = not starts_with_names or line == table.rows[-1][0]
            if label.startswith("#") or (may_be_a_total and _LABEL_OF_A_TOTAL.match(label)):
                continue
        if len(cells) < width:
            cells = cells + [""] * (width - len(cells))
        elif any(cells[width:]):
            raise InputError(
                f"{table.path}:{line}: has more cells than the header. "
                "Write decimals with a point, or separate the columns with semicolons."
            )
        rows.append((line, cells))
    return rows


def _refuse_several_runs(table: Table, rows: Rows) -> None:
    column = _find_column(table, *_RUN_COLUMNS)
    if column is None:
        return
    runs = {cells[column] for _, cells in rows}
    if len(runs) > 1:
        name = table.columns[column]
        raise InputError(f"{table.path}: holds several runs (see its {name} column). Export one at a time.")


def _steps_restart(rows: Rows, step_column: int, epoch_column: int) -> bool:
    """Whether the steps are counted within each epoch: they go back only as it rises, unlike a resumed run's."""
    moments = [
        (int(cells[epoch_column]), int(cells[step_column]))
        for _, cells in rows
        if cells[epoch_column].isdecimal() and cells[step_column].isdecimal()
    ]
    has_gone_back = False
    for (epoch, step), (next_epoch, next_step) in pairwise(moments):
        if next_step < step:
            if next_epoch <= epoch:
                return False
            has_gone_back = True
    return has_gone_back


def _in_order_of_time(table: Table, rows: Rows) -> Rows:
    """Sorts by any column of times, since an order by step mixes a resumed run with the one that it replaced."""
    column = _find_column(table, *_TIME_COLUMNS)
    if column is not None:
        with suppress(ValueError):
            return sorted(rows, key=lambda row: float(row[1][column].replace(",", ".")))
    return rows


def _metrics_in(table: Table, rows: Rows) -> list[_MetricCells]:
    """Finds the metrics, whether each is a column or, as from MLflow, a column names each row's."""
    if not rows:
        return []
    name_column, value_column = _find_column(table, *_METRIC_NAME_COLUMNS), _find_column(table, "value")
    if name_column is not None and value_column is not None:
        rows_by_name = defaultdict(list)
        for line, cells in rows:
            rows_by_name[cells[name_column]].append((line, cells))
        return [_MetricCells(column_name(name), its_rows, value_column) for name, its_rows in rows_by_name.items()]
    metrics = [_MetricCells(_metric_name(title), rows, column) for column, title in enumerate(table.titles)]
    return [metric for metric in metrics if metric.name not in _COLUMNS_OF_NO_METRIC]


def _metric_name(title: str) -> str:
    """Returns a column's name, without the run's name that W&B puts first, as in "my-run - loss"."""
    last_part = column_name(title.rpartition(" - ")[2])
    return last_part if re.search("loss|grad|step", last_part) else column_name(title)


def _find_loss(path: Path, metrics: list[_MetricCells]) -> _MetricCells:
    loss = _find_metric(path, metrics, LOSS)
    if loss:
        return loss
    for metric in metrics:
        if metric.name == "value":  # TensorBoard exports one metric, and doesn't say which
            return metric
    names = ", ".join(metric.name for metric in metrics)
    raise InputError(f"{path}: has no loss. It has {names or 'no rows'}.")


def _find_metric(path: Path, metrics: list[_MetricCells], wanted: MetricNames) -> _MetricCells | None:
    names = [metric.name for metric in metrics]
    likely = wanted.likely_among(names)
    if not likely:
        return None
    if names.count(likely[0]) > 1:
        raise InputError(f"{path}: has two {likely[0]} columns, perhaps of several runs. Keep one.")
    if len(likely) > 1:
        raise InputError(f"{path}: has {' and '.join(likely)}. Rename the one to judge to {wanted.usual[0]}.")
    return metrics[names.index(likely[0])]


def _read_values(path: Path, metric: _MetricCells, step_column: int | None) -> dict[int, float]:
    """Returns a metric's values by step, or by line if there is no column of steps."""
    logged = []
    for line, cells in metric.rows:
        value = cells[metric.column]
        position = str(line) if step_column is None else cells[step_column]
        has_a_position = position.isdecimal() or re.search(r"\d", position)
        if value.lower() in _BLANKS or not has_a_position:
            continue
        try:
            logged.append((_parse_step(position), _parse_value(value)))
        except (ValueError, OverflowError):
            or_its_step = "" if step_column is None else f", or its step {position!r},"
            raise InputError(f"{path}:{line}: the value {value!r}{or_its_step} isn't a number.") from None
    return without_abandoned_runs(logged)


def _parse_step(text: str) -> int:
    if text.isdecimal():
        return int(text)
    if _GROUPED_IN_THOUSANDS.fullmatch(text):  # steps are whole, so three digits after a separator are no decimals
        return int(re.sub(r"\D", "", text))
    return int(float(text.replace(",", ".")))


def _parse_value(text: str) -> float:
    text = text.replace("\N{MINUS SIGN}", "-")
    has_a_decimal_point = "." in text
    value = float(text.replace(",", "" if has_a_decimal_point else "."))
    return math.copysign(math.inf, value) if abs(value) > _AS_GOOD_AS_INFINITE else value
