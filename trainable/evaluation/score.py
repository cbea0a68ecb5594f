"""The paired score."""

import math

import numpy as np
from numpy.typing import ArrayLike

FEWEST_ROWS = 4


def noises_each(images: int, fewest_rows: int = FEWEST_ROWS) -> int:
    """Few images are each scored under several noises, which make a row each."""
    return math.ceil(fewest_rows / images)


def log_score(losses: ArrayLike, base_losses: ArrayLike) -> np.ndarray:
    """Both are (..., rows, noise levels). Levels count alike, though their losses differ a hundredfold."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.log(np.asarray(losses).mean(axis=-2) / np.asarray(base_losses).mean(axis=-2)).mean(axis=-1)


def score(losses: ArrayLike, base_losses: ArrayLike) -> float:
    """1.0 is the base model, and lower is better."""
    return float(np.exp(log_score(losses, base_losses)))
