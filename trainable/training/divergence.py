"""The divergence detector: numbers in, an alarm out.

Every threshold is a ratio, either to the run's own past or to the base model. A step's diffusion loss swings a
hundredfold with its noise level, so no rule trusts a single step.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import fmean, median
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

Kind = Literal["non_finite", "first_update", "scaler", "collapse", "blow_up", "climb", "gradients"]

ADVICE: dict[Kind, str] = {
    "non_finite": "Lower the learning rate, and use bf16 if this was fp16.",
    "first_update": "The optimizer itself is at fault, not the rate: use adamw, and report it.",
    "scaler": "Use bf16, or lower the learning rate.",
    "collapse": "Look for blank images, a loss weight of zero, or an underflow in fp16.",
    "blow_up": "Lower the learning rate or lora_alpha, add warmup_images, or clip harder with max_grad_norm.",
    "climb": "Lower the learning rate, or let it decay with lr_scheduler: cosine.",
    "gradients": "Lower the learning rate, or clip harder with max_grad_norm.",
}

_MAX_SKIPS = 24  # from torch's initial 65,536, this many halvings leave the fp16 scale far under 1
_LARGEST_FIRST_UPDATE = 1.5  # an update applied twice measures 2
_MIN_PAST = 8  # steps to compare the latest ones with
_MAX_PAST = 64
_LAG = 12  # steps between those and the latest
_WORST_SCORE = 1.5
_WORST_SCORE_MIDWAY = 3.0
_WORRYING_RELATIVE_LOSS, _WORST_RELATIVE_LOSS = 2.0, 6.0
_SUSTAINED_IMAGES = 12
_COLLAPSED = 1e-4  # of the usual loss
_LEAST_BLOW_UP = 2  # times the usual loss
_EXPLODED = 20  # times the upper quartile of the earlier gradient norms


@dataclass(frozen=True)
class Alarm:
    """A sign of divergence: its kind, and what was seen, in words."""

    kind: Kind
    seen: str

    def reason(self, when: str) -> str:
        """One sentence of what was seen and when, and one of what to try."""
        return f"{self.seen} {when}. {ADVICE[self.kind]}"


@dataclass
class Detector:
    """Judges a run step by step. Its fields are its whole state.

    With `batch_size`, it is inside a trial, and each loss is relative to the base model's at the same noise levels.
    """

    batch_size: int | None = None
    losses: list[float] = field(default_factory=list)
    grad_norms: list[float] = field(default_factory=list)
    skips: int = 0

    def observe(
        self, loss: float, grad_norm: float | None = None, skipped: bool = False, first_update: float | None = None
    ) -> Alarm | None:
        """Takes in one training step, and returns an alarm if the run has diverged."""
        if not math.isfinite(loss):
            return Alarm("non_finite", f"The loss became {loss}")
        self.remember(loss, grad_norm, skipped)
        if self.skips >= _MAX_SKIPS:
            return Alarm("scaler", f"The gradients had overflowed on {self.skips} steps in a row")
        if grad_norm is not None and not skipped and not math.isfinite(grad_norm):
            return Alarm("non_finite", f"The gradient norm became {grad_norm}")
        if first_update is not None and not first_update <= _LARGEST_FIRST_UPDATE:
            return Alarm("first_update", f"The first update was {first_update:.3g} times the most that its rate allows")
        return next(self._trends(), None)

    def remember(self, loss: float, grad_norm: float | None, skipped: bool) -> None:
        """Takes in one training step without judging it."""
        self.losses.append(loss)
        self.skips = self.skips + 1 if skipped else 0
        if grad_norm is not None and not skipped:
            self.grad_norms.append(grad_norm)

    def observe_score(self, score: float, is_last: bool) -> Alarm | None:
        """Judges a held-out score. One that worsens while the training loss stays low is only overfitting."""
        if not math.isfinite(score):
            return Alarm("non_finite", f"The validation loss became {score}")
        if score < _COLLAPSED:
            return Alarm("collapse", "The validation loss fell to zero")
        # Midway, a high rate may overshoot and come back, so it takes more to give up on it.
        limit = _WORST_SCORE if is_last else _WORST_SCORE_MIDWAY
        if score > limit and self._sustained_loss() > 1:
            return Alarm("blow_up", f"The validation loss was {score:.3g} times the base model's")
        return None

    def _trends(self) -> Iterator[Alarm]:
        yield from _collapse(self.losses)
        if self.batch_size is None:
            yield from _blow_up(self.losses)
        elif (relative := self._sustained_loss()) > _WORST_RELATIVE_LOSS:
            yield Alarm("blow_up", f"The training loss was {relative:.3g} times the base model's")
        elif relative < _WORRYING_RELATIVE_LOSS:
            return  # whatever its trend, a run this close to the base model isn't lost
        yield from _exploding_gradients(self.grad_norms)
        yield from _climb(self.losses)

    def _sustained_loss(self) -> float:
        """The median of the latest losses, so that a lone spike doesn't count."""
        steps = max(3, math.ceil(_SUSTAINED_IMAGES / (self.batch_size or 1)))
        recent = self.losses[-steps:]
        return median([1.0] * (steps - len(recent)) + recent) if len(recent) * 2 <= steps else median(recent)


def steps_to_judge(losses: np.ndarray, norms: np.ndarray) -> np.ndarray:
    """Which steps of a finished log could raise an alarm, by the first condition of each rule below.

    `norms` is NaN where there is none. The other steps need only be `remember`ed, which makes a long log quick.
    """
    reach = _MAX_PAST + _LAG
    with np.errstate(all="ignore"):
        before = sliding_window_view(np.concatenate([np.full(reach, np.nan), losses]), _MAX_PAST)[1 : len(losses) + 1]
        usual, size = before.mean(1), np.fmax(-before.min(1), before.max(1))
        has_not_risen = np.minimum(losses, np.roll(losses, 1)) < _LEAST_BLOW_UP * usual
        is_calm = has_not_risen & (abs(losses) > _COLLAPSED * size)
        logged = np.flatnonzero(np.isfinite(norms))
        earlier = sliding_window_view(np.concatenate([np.zeros(reach), norms[logged]]), _MAX_PAST)[1 : len(logged) + 1]
        latest = np.minimum.reduce([np.roll(norms[logged], back) for back in range(3)])
        # The upper quartile is no less than the least of any quarter of the values.
        is_calm[logged] &= latest <= _EXPLODED * earlier[:, : _MAX_PAST // 4].min(1)
    looks_back = [_is_time_to_look_back(step) for step in range(1, len(losses) + 1)]
    return ~(is_calm & np.isfinite(losses)) | looks_back


def past(values: list[float]) -> list[float]:
    """The stretch that the latest values are compared with. It lags them, so a rise doesn't raise its own bar."""
    end = len(values) - min(_LAG, max(2, len(values) // 3))
    return values[max(0, end - _MAX_PAST) : max(0, end)]


def _collapse(losses: list[float]) -> Iterator[Alarm]:
    before = past(losses)
    if len(losses) >= 3 and max(map(abs, losses[-3:])) <= _COLLAPSED * (fmean(map(abs, before)) if before else 0):
        yield Alarm("collapse", "The loss had fallen to zero")


def _blow_up(losses: list[float]) -> Iterator[Alarm]:
    """The further out the latest losses are, the fewer of them it takes."""
    before = sorted(past(losses))
    if len(before) < 2 or (usual := fmean(before)) <= 0:
        return
    spread = math.sqrt(fmean((loss - usual) ** 2 for loss in before))
    if len(before) < _MIN_PAST:  # too little is known of the noise for anything finer
        risen = min(losses[-3:]) > 4 * before[-1]
    else:
        floor = _LEAST_BLOW_UP * usual
        two_far_out = losses[-1] >= losses[-2] > max(usual + 6 * spread, 1.5 * before[-1], floor)
        four_high = min(losses[-4:]) > max(before[len(before) * 9 // 10], floor)
        their_mean_is_far_out = fmean(losses[-4:]) > max(3 * usual, usual + 3 * spread)
        risen = two_far_out or (four_high and their_mean_is_far_out)
    if risen:
        yield Alarm("blow_up", f"The loss had risen to {losses[-1] / usual:.3g} times its usual level")


def _exploding_gradients(norms: list[float]) -> Iterator[Alarm]:
    before = sorted(past(norms))
    if len(before) >= _MIN_PAST and min(norms[-3:]) > _EXPLODED * before[len(before) * 3 // 4] > 0:
        yield Alarm("gradients", f"The gradient norm had risen from about {median(before):.3g} to {norms[-1]:.3g}")


def _is_time_to_look_back(steps: int) -> bool:
    """Long runs are checked at ever wider intervals, so that the cost stays in proportion to their length."""
    return steps >= 24 and steps % (1 << max(0, steps.bit_length() - 7)) == 0


def _climb(losses: list[float]) -> Iterator[Alarm]:
    """The latest quarter of the run against its best earlier quarter, by size and by Welch's t."""
    width = len(losses) // 4
    if not _is_time_to_look_back(len(losses)):
        return
    *earlier, latest = np.reshape(losses[-4 * width :], (4, width))
    best = min(earlier, key=np.mean)
    noise = math.sqrt((best.var(ddof=1) + latest.var(ddof=1)) / width)
    if (
        np.median(latest) > 1.5 * np.median(best)
        and latest.mean() > max(1.5 * best.mean(), best.mean() + 5 * noise) > 0
    ):
        yield Alarm(
            "climb", f"The loss had climbed steadily to {latest.mean() / best.mean():.3g} times its earlier level"
        )
