"""The divergence detector, run over any trainer's log."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median

import numpy as np

from search.trainers.loss_log import LogRow
from search.trainers.loss_table import EPOCH
from trainable.training.divergence import Alarm, Detector, past, steps_to_judge

_CALM_ROWS = 8
_PATIENCE = 4 * _CALM_ROWS  # rows in which a run that goes on may yet recover from a spike
# A run has recovered once it is back within these multiples of its usual level.
_CALM_LOSS = 1.5
_CALM_LOSS_AFTER_A_CLIMB = 1.1
_CALM_LOSS_AFTER_A_COLLAPSE = 1 / 100
_CALM_GRAD_NORM = 5


@dataclass(frozen=True)
class Diagnosis:
    """Whether a logged run diverged, and if so where and how."""

    diverged: bool
    step: int | None = None
    reason: str | None = None


def diagnose(rows: Sequence[LogRow], unit: str = "step", goes_on: bool = False) -> Diagnosis:
    """Finds the first alarm that the rest of the log doesn't take back. `unit` is what the rows count.

    Where the run `goes_on`, an alarm in its last few rows doesn't count yet.
    """
    detector = Detector()
    losses = np.array([row.loss for row in rows])
    grad_norms = np.array([row.grad_norm for row in rows], float)
    may_alarm = steps_to_judge(losses, grad_norms).tolist()
    recovered_at = 0  # the row up to which alarms belong to a spike that passed
    for index, row in enumerate(rows):
        # A log can't say that the fp16 scaler skipped a step, but that is what such a norm beside a finite loss means.
        skipped = row.grad_norm is not None and not math.isfinite(row.grad_norm)
        if not may_alarm[index] and not skipped:
            detector.remember(row.loss, row.grad_norm, skipped)
            continue
        alarm = detector.observe(row.loss, row.grad_norm, skipped)
        if alarm is None:
            continue

        if alarm.kind != "non_finite":
            if index < recovered_at:
                continue
            recovery = _end_of_recovery(alarm, detector, rows, index)
            if recovery is not None:
                recovered_at = recovery
                continue
            if goes_on and len(rows) - index < _PATIENCE:
                break
        step = None if unit == EPOCH else int(row.step)
        return Diagnosis(True, step, alarm.reason(f"at {unit} {row.step}"))
    return Diagnosis(False)


def _end_of_recovery(alarm: Alarm, detector: Detector, rows: Sequence[LogRow], raised_at: int) -> int | None:
    """Returns the end of the first later stretch of rows that is back at the level from before the alarm, if any is."""
    if alarm.kind == "scaler":
        return None
    if alarm.kind == "climb":  # which is slow, so its last quarter isn't usual, and a recovery must last longer
        usual_losses = detector.losses[: len(detector.losses) * 3 // 4]
        width = max(_CALM_ROWS, len(usual_losses) // 3)
    else:
        usual_losses = past(detector.losses) or detector.losses
        width = _CALM_ROWS
    usual_loss = fmean(usual_losses)
    for start in range(raised_at + 1, len(rows) - width + 1, max(1, width // 8)):
        if _is_calm(rows[start : start + width], alarm, usual_loss, detector):
            return start + width
    return None


def _is_calm(stretch: Sequence[LogRow], alarm: Alarm, usual_loss: float, detector: Detector) -> bool:
    loss = fmean(row.loss for row in stretch)
    if alarm.kind == "collapse":
        return loss > _CALM_LOSS_AFTER_A_COLLAPSE * usual_loss
    if alarm.kind == "climb":
        return loss < _CALM_LOSS_AFTER_A_CLIMB * usual_loss
    if alarm.kind == "gradients":
        norms = [row.grad_norm for row in stretch if row.grad_norm is not None]
        has_calm_norms = bool(norms) and median(norms) < _CALM_GRAD_NORM * median(past(detector.grad_norms))
        if not has_calm_norms:
            return False
    return loss < _CALM_LOSS * usual_loss
