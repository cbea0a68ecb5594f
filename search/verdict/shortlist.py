"""Choosing a ranking's finalists. One set of pictures can't part close files, so those that may be best draw more.

Checkpoints that were saved one after another are alike, so each one's pictures also say something of its neighbours.
The files' qualities are taken as a Gaussian process along each such series (Rasmussen and Williams 2006, chapter 2).

Like the race, it is replayed from the records, and stops to ask for the first pictures that they lack.
"""

import re
from typing import NamedTuple

import numpy as np

from search.store.records import Record
from search.verdict.rounds import RoundRequest, further_look, judgements_in

_SETS_A_FILE = 2  # that the further looks may draw in all
_STANDARD_ERRORS = 1.64  # behind the leader, at which a file is no longer looked at
_REACH = 3  # checkpoints, over which quality changes
_SHARED = 0.9  # of a checkpoint's variance, with its neighbours
_TINY = 1e-12


class Shortlist(NamedTuple):
    """The trials by their likely quality, the best first, and the pictures that must be drawn before that holds."""

    trials: list[int]
    lacking: list[RoundRequest]


class _Belief(NamedTuple):
    """What the pictures so far say of each file's quality."""

    means: np.ndarray
    covariance: np.ndarray


def shortlist(files: list[Record], final_round: str, finalists: int) -> Shortlist:
    """Looks again at the files that may be the best, until only so many are left or the pictures are spent."""
    if len(files) <= finalists:
        return Shortlist([record.trial for record in files], [])
    first_look = np.array([record.judgements[record.kept_images].qualities for record in files])
    noise, correlation = _variance_of_a_look(first_look), _correlation_of_neighbours(files)
    totals, looks = first_look.mean(1), np.ones(len(files))
    sets_left, look = _SETS_A_FILE * len(files), 0
    while True:
        belief, look = _belief(totals / looks, noise / looks, correlation), look + 1
        in_order = [files[index].trial for index in np.argsort(-belief.means, kind="stable")]
        # Each look takes half of what is left at most, so that the later ones go to fewer files.
        hopeful = [index for index in _may_be_the_best(belief) if not files[index].not_judged][: sets_left // 2]
        if len(hopeful) <= finalists:
            return Shortlist(in_order, [])
        requests = [further_look(files[index], final_round, look) for index in hopeful]
        found = [judgements_in(each.record, each.name).get(each.candidates[0].key) for each in requests]
        if None in found:
            return Shortlist(in_order, [each for each, judgement in zip(requests, found, strict=True) if not judgement])
        means = np.array([judgement.quality for judgement in found if judgement])
        ease_of_the_seeds = means.mean() - (totals / looks)[hopeful].mean()
        totals[hopeful] += means - ease_of_the_seeds
        looks[hopeful] += 1
        sets_left -= len(hopeful)


def _may_be_the_best(belief: _Belief) -> list[int]:
    """The files that aren't yet known to be behind the leader, the likeliest first."""
    leader, variances = belief.means.argmax(), belief.covariance.diagonal()
    of_the_gaps = variances + variances[leader] - 2 * belief.covariance[leader]
    behind = (belief.means[leader] - belief.means) / np.sqrt(of_the_gaps.clip(_TINY))
    return [int(index) for index in np.argsort(behind, kind="stable") if behind[index] < _STANDARD_ERRORS]


def _variance_of_a_look(first_look: np.ndarray) -> float:
    """How a file's mean varies between looks, apart from what the seeds do to all files alike.

    It is taken from the better half, since files that have learned nothing score alike on every picture.
    """
    better_half = first_look[np.argsort(-first_look.mean(1), kind="stable")[: (len(first_look) + 1) // 2]]
    files, pictures = better_half.shape
    if pictures == 1:  # which shows no spread, so all that parts these files may be luck
        return float(better_half.var()) + _TINY
    residuals = better_half - better_half.mean(1, keepdims=True) - better_half.mean(0) + better_half.mean()
    return float((residuals**2).sum() / ((files - 1) * (pictures - 1)) / pictures) + _TINY


def _correlation_of_neighbours(files: list[Record]) -> np.ndarray:
    """The correlation of each two files. Paths that differ only in their last number are one run's checkpoints."""
    series: dict[tuple[str, str], list[tuple[int, int]]] = {}
    for index, record in enumerate(files):
        if record.source and (parts := re.fullmatch(r"(.*?)(\d+)(\D*)", record.source.path, re.DOTALL)):
            series.setdefault((parts[1], parts[3]), []).append((int(parts[2]), index))
    correlation = np.eye(len(files))
    for numbered in series.values():
        indices, places = [index for _, index in sorted(numbered)], np.arange(len(numbered))
        correlation[np.ix_(indices, indices)] = np.exp(-((np.subtract.outer(places, places) / _REACH) ** 2) / 2)
    return _SHARED * correlation + (1 - _SHARED) * np.eye(len(files))


def _belief(means: np.ndarray, noise: np.ndarray, correlation: np.ndarray) -> _Belief:
    """Neighbours count only if the pictures bear that out, since numbered files may also be unrelated runs."""
    centred, spread = means - means.mean(), means.var() + _TINY

    def misfit(prior: np.ndarray) -> float:
        observed = prior + np.diag(noise)
        return float(centred @ np.linalg.solve(observed, centred) + np.linalg.slogdet(observed)[1])

    prior = min(spread * correlation, spread * np.eye(len(means)), key=misfit)
    gain = np.linalg.solve(prior + np.diag(noise), prior).T
    return _Belief(means.mean() + gain @ centred, prior - gain @ prior)
