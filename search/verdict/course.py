"""How a watched run is going, and which of its checkpoints is likely the best, from a few samples of each.

The numbers here were set on the design runs of `benchmarks/beside/watching.py`.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from search.store.records import Record
from search.verdict.smoothing import belief_from, correlation_within, variance_of_a_look

Trend = Literal["too_early", "nothing_learned", "improving", "unclear", "peaked"]

NEARLY_THE_BEST = 0.85  # of its gain over the base model
_PATIENCE = 2  # checkpoints that add nothing, after which a run has peaked
_LEAST_GAIN = 0.05  # over the base model; under it, a slow start would be taken for a peak
_SUREST = 0.9  # since the judge errs too, which no spread of the samples shows
_DRAWS = 2000


@dataclass(frozen=True)
class Course:
    """What a run's samples show. Checkpoints are known by their trials."""

    trend: Trend
    in_order: list[Record]  # those of the present run, without any that a restart has replaced
    smoothed: dict[int, float]  # each one's likely quality, the best first
    chances: dict[int, float]  # that each is nearly the best

    @property
    def peak(self) -> Record:
        """The present run's likely best checkpoint."""
        return max(self.in_order, key=lambda record: self.smoothed[record.trial])


def course_of(records: Iterable[Record]) -> Course | None:
    """The course of the run that these are the checkpoints of, once any of them has been judged."""
    judged = [record for record in records if record.judgement and record.moment]
    present = sorted((record for record in judged if record.moment and not record.moment.is_abandoned), key=number_of)
    if not present:
        return None
    files = [*present, *(record for record in judged if record not in present)]
    qualities = np.array([record.judgements[0].qualities for record in files])
    noise = np.full(len(files), variance_of_a_look(qualities))
    belief = belief_from(qualities.mean(1), noise, correlation_within([range(len(present))], len(files)))

    draws = np.random.default_rng(0).multivariate_normal(belief.means, belief.covariance, _DRAWS, check_valid="ignore")
    gains = draws - present[0].base_quality
    chances = np.minimum(_SUREST, (gains >= NEARLY_THE_BEST * gains.max(1, keepdims=True)).mean(0))
    best_first = np.argsort(-belief.means, kind="stable")
    return Course(
        trend=_trend_of(belief.means[: len(present)] - present[0].base_quality),
        in_order=present,
        smoothed={files[index].trial: float(belief.means[index]) for index in best_first},
        chances={record.trial: float(chance) for record, chance in zip(files, chances, strict=True)},
    )


def number_of(record: Record) -> int:
    """The step or the epoch of a watched checkpoint."""
    assert record.moment
    return record.moment.number


def _trend_of(gains: np.ndarray) -> Trend:
    if len(gains) <= _PATIENCE:
        return "too_early"
    if gains.max() < _LEAST_GAIN:
        return "nothing_learned"
    since_the_best = len(gains) - 1 - gains.argmax()
    return "peaked" if since_the_best >= _PATIENCE else "unclear" if since_the_best else "improving"
