"""Reading a training log: a trainer's own, or a CSV."""

import math
from pathlib import Path
from typing import NamedTuple

from search.trainers.loss_table import EPOCH, read_loss_table
from search.trainers.metric_files import holds_metrics, latest_log_in, read_metrics
from search.trainers.metric_series import GRAD_NORM, LOSS, without_abandoned_runs
from trainable.errors import InputError
from trainable.formats.text_files import column_name


class LogRow(NamedTuple):
    """One logged training step."""

    step: float  # whole, unless it is an epoch
    loss: float
    grad_norm: float | None


class LossLog(NamedTuple):
    """Another trainer's log of its losses."""

    rows: list[LogRow]
    unit: str  # what the rows count: "step", "epoch", or "row" if they only count themselves


def read_loss_log(path: Path) -> LossLog:
    """Reads a log in order of step, without the rows that a run abandoned when it went back to an earlier one."""
    return _from_a_trainer(path) if holds_metrics(path) else _from_a_table(path)


def latest_loss_log(place: Path) -> LossLog | None:
    """Reads the log that is named, or the latest under a folder. Returns None if none can be read just now."""
    try:
        path = latest_log_in(place) if place.is_dir() else place
        return read_loss_log(path) if path else None
    except (InputError, OSError):
        return None


def _from_a_trainer(path: Path) -> LossLog:
    metrics = {column_name(name): logged for name, logged in read_metrics(path).items()}
    loss_names = LOSS.likely_among(list(metrics))
    norm_names = GRAD_NORM.likely_among(list(metrics))
    if not loss_names:
        raise InputError(f"{path}: has no loss. It has {', '.join(metrics) or 'no values yet'}.")
    if len(loss_names) > 1:
        raise InputError(f"{path}: has {' and '.join(loss_names)}. Export the one to judge as a CSV.")
    losses = without_abandoned_runs(metrics[loss_names[0]])
    norms = without_abandoned_runs(metrics[norm_names[0]]) if len(norm_names) == 1 else {}
    return LossLog([LogRow(step, losses[step], norms.get(step)) for step in sorted(losses)], "step")


def _from_a_table(path: Path) -> LossLog:
    table = read_loss_table(path)
    rows = []
    for number, position in enumerate(sorted(table.losses), start=1):
        step: float
        if table.unit == "step":
            step = position
        elif table.unit == EPOCH:
            epoch = table.epochs.get(position, math.nan)
            step = int(epoch) if epoch.is_integer() else round(epoch, 3)
        else:
            step = number
        rows.append(LogRow(step, table.losses[position], table.grad_norms.get(position)))
    return LossLog(rows, table.unit)
