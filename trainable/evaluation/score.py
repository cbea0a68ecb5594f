"""The paired score, and what its course says of a run."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

MIN_ROWS = 4

_GAIN_TO_KEEP = 0.75


def noises_each(images: int, min_rows: int = MIN_ROWS) -> int:
    """How many noises each of so many held-out images is scored under. An image and a noise make a row."""
    return math.ceil(min_rows / images)


def log_score(losses: ArrayLike, base_losses: ArrayLike) -> np.ndarray:
    """The score's logarithm, for grids of (..., rows, noise levels). Each level counts alike, whatever its loss."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.log(np.asarray(losses).mean(axis=-2) / np.asarray(base_losses).mean(axis=-2)).mean(axis=-1)


def score(losses: ArrayLike, base_losses: ArrayLike) -> float:
    """The geometric mean, over noise levels, of the loss relative to the base model's. Lower is better."""
    return float(np.exp(log_score(losses, base_losses)))


def has_lost_its_gain(costs: Sequence[float]) -> bool:
    """Whether a run ends with under three quarters of its best gain, or worse than the base model, whose cost is 1."""
    return bool(costs) and 1 - costs[-1] < _GAIN_TO_KEEP * (1 - min(costs))
