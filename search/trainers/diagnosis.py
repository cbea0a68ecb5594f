"""The divergence detector, run over any trainer's log."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median

import numpy as np

from search.trainers.loss_log import EPOCH, LogRow
from trainable.training.divergence import Alarm, Detector, past, steps_to_judge

_CALM_ROWS = 8
_PATIENCE = 4 * _CALM_ROWS  # rows in which a run that goes on may yet recover from a spike


@dataclass(frozen=True)
class Diagnosis:
    """Whether a logged run diverged, and if so where and how."""

    diverged: bool
    step: int | None = None
    reason: str | None = None


def diagnose(rows: Sequence[LogRow], unit: str = "step", goes_on: bool = False) -> Diagnosis:
    """The first alarm that the rest of the log doesn't take back. `unit` is what the rows count.

    Where the run `goes_on`, an alarm in its last few rows doesn't count yet.
    """
    detector, quiet_until = Detector(), 0
    may_alarm = steps_to_judge(np.array([row.loss for row in rows]), np.array([row.grad_norm for row in rows], float))
    for index, (row, is_judged) in enumerate(zip(rows, may_alarm.tolist(), strict=True)):
        # A log can't say that the fp16 scaler skipped a step, but that is what such a norm beside a finite loss means.
        skipped = row.grad_norm is not None and not math.isfinite(row.grad_norm)
        if not is_judged and not skipped:
            detector.remember(row.loss, row.grad_norm, skipped)
            continue
        alarm = detector.observe(row.loss, row.grad_norm, skipped)
        if alarm is None or (index < quiet_until and alarm.kind != "non_finite"):
            continue
        recovery = _recovery(alarm, detector, rows, index)
        if recovery is None and goes_on and alarm.kind != "non_finite" and len(rows) - index < _PATIENCE:
            break
        if recovery is None:
            return Diagnosis(True, None if unit == EPOCH else int(row.step), alarm.reason(f"at {unit} {row.step}"))
        quiet_until = recovery
    return Diagnosis(False)


def _recovery(alarm: Alarm, detector: Detector, rows: Sequence[LogRow], raised_at: int) -> int | None:
    """Where a later stretch of the log ends that is back at the level from before the alarm."""
    if alarm.kind in ("non_finite", "scaler"):
        return None
    climbing = alarm.kind == "climb"
    before = detector.losses[: len(detector.losses) * 3 // 4] if climbing else past(detector.losses) or detector.losses
    usual, width = fmean(before), max(_CALM_ROWS, len(before) // 3 if climbing else 0)
    for start in range(raised_at + 1, len(rows) - width + 1, max(1, width // 8)):
        stretch = rows[start : start + width]
        level = fmean(row.loss for row in stretch)
        if alarm.kind == "collapse":
            calm = level > usual / 100
        elif alarm.kind == "gradients":
            norms = [row.grad_norm for row in stretch if row.grad_norm is not None]
            calm = bool(norms) and median(norms) < 5 * median(past(detector.grad_norms)) and level < 1.5 * usual
        else:
            calm = level < (1.1 if climbing else 1.5) * usual
        if calm:
            return start + width
    return None
