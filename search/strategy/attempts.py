"""A trial as the search sees it. It can be read off a record, or put together from Tune's results."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Self

from search.store.records import Record
from trainable.config import Recipe
from trainable.messages import SCORED, Status

_GAIN_KEPT = 0.75


@dataclass(eq=False)
class Attempt:
    recipe: Recipe
    status: Status = "running"
    scores: dict[int, float] = field(default_factory=dict)  # by images seen; 1.0 is the base model, and lower is better
    is_baseline: bool = False
    base_quality: float | None = None  # where pictures decide, the scores are 1 less the gain on this
    images: int = 0  # how far it has come

    @classmethod
    def of(cls, record: Record) -> Self:
        scores = {evaluation.images: record.cost_of(evaluation) for evaluation in record.evaluations}
        base_quality = record.base_quality if record.best and record.best.quality else None
        return cls(record.recipe, record.status, scores, record.trial == 0, base_quality, record.images_seen)

    @property
    def score(self) -> float | None:
        return min(self.scores.values(), default=None) if self.status in SCORED else None

    @property
    def peaked_early(self) -> bool:
        return bool(self.scores) and self.scores[max(self.scores)] > min(self.scores.values())

    @property
    def has_overshot(self) -> bool:
        """Whether it has given back much of its gain, or been worse than the base model."""
        scores = self.scores.values()
        bests = accumulate(scores, min)
        return any(1 - score < _GAIN_KEPT * (1 - best) for score, best in zip(scores, bests, strict=True))

    def best_score_by(self, images: int) -> float | None:
        """The result that it would have had if stopped there; None if it wasn't scored that far."""
        if max(self.scores, default=0) < images:
            return None
        return min((score for seen, score in self.scores.items() if seen <= images), default=None)


def best_of(attempts: Iterable[Attempt]) -> Attempt | None:
    """None if none has improved on the base model."""
    scored = {each: score for each in attempts if (score := each.score) is not None and score < 1}
    return min(scored, key=scored.__getitem__, default=None)
