"""What a few pictures of each file say of all of them.

Checkpoints that were saved one after another are alike, so each one's pictures also say something of its neighbours.
The files' qualities are taken as a Gaussian process along each such series (Rasmussen and Williams 2006, chapter 2).
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

_STANDARD_ERRORS = 1.64  # behind the leader, at which a file is known not to be the best
_REACH = 3  # checkpoints, over which quality changes
_SHARED = 0.9  # of a checkpoint's variance, with its neighbours
_TINY = 1e-12


class Belief(NamedTuple):
    """What the pictures so far say of each file's quality."""

    means: np.ndarray
    covariance: np.ndarray

    def may_be_the_best(self) -> list[int]:
        """The files that aren't yet known to be behind the leader, the likeliest first."""
        leader, variances = self.means.argmax(), self.covariance.diagonal()
        of_the_gaps = variances + variances[leader] - 2 * self.covariance[leader]
        behind = (self.means[leader] - self.means) / np.sqrt(of_the_gaps.clip(_TINY))
        return [int(index) for index in np.argsort(behind, kind="stable") if behind[index] < _STANDARD_ERRORS]


def belief_from(means: np.ndarray, noise: np.ndarray, correlation: np.ndarray) -> Belief:
    """Neighbours count only if the pictures bear that out, since numbered files may also be unrelated runs."""
    centred, spread = means - means.mean(), means.var() + _TINY

    def misfit(prior: np.ndarray) -> float:
        observed = prior + np.diag(noise)
        return float(centred @ np.linalg.solve(observed, centred) + np.linalg.slogdet(observed)[1])

    prior = min(spread * correlation, spread * np.eye(len(means)), key=misfit)
    gain = np.linalg.solve(prior + np.diag(noise), prior).T
    return Belief(means.mean() + gain @ centred, prior - gain @ prior)


def variance_of_a_look(qualities: np.ndarray) -> float:
    """How a file's mean varies between sets of pictures, apart from what the seeds do to all files alike.

    There is a row for each file. It is taken from the better half, since files that have learned nothing score alike
    on every picture.
    """
    better_half = qualities[np.argsort(-qualities.mean(1), kind="stable")[: (len(qualities) + 1) // 2]]
    files, pictures = better_half.shape
    if pictures == 1 or files == 1:  # which shows no spread, so all that parts these files may be luck
        return float(better_half.var()) + _TINY
    residuals = better_half - better_half.mean(1, keepdims=True) - better_half.mean(0) + better_half.mean()
    return float((residuals**2).sum() / ((files - 1) * (pictures - 1)) / pictures) + _TINY


def correlation_within(series: Iterable[Sequence[int]], files: int) -> np.ndarray:
    """The correlation of each two of so many files. A series lists the indices of one run's checkpoints, in order."""
    correlation = np.eye(files)
    for indices in series:
        places = np.arange(len(indices))
        correlation[np.ix_(indices, indices)] = np.exp(-((np.subtract.outer(places, places) / _REACH) ** 2) / 2)
    return _SHARED * correlation + (1 - _SHARED) * np.eye(files)
