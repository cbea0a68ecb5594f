"""A trial as the search sees it. It can be read off a record, or put together from Tune's results."""

from dataclasses import dataclass, field
from typing import Self

from search.store.records import Record
from trainable.config import Recipe
from trainable.messages import SCORED, Status


@dataclass(eq=False)
class Attempt:
    recipe: Recipe
    status: Status = "running"
    scores: dict[int, float] = field(default_factory=dict)  # by images seen; 1.0 is the base model, and lower is better
    is_baseline: bool = False
    base_quality: float | None = None  # where pictures decide, the scores are 1 less the gain on this

    @classmethod
    def of(cls, record: Record) -> Self:
        scores = {evaluation.images: record.cost_of(evaluation) for evaluation in record.evaluations}
        by_pictures = record.best and record.best.quality
        return cls(
            record.recipe, record.status, scores, record.trial == 0, record.base_quality if by_pictures else None
        )

    @property
    def score(self) -> float | None:
        return min(self.scores.values(), default=None) if self.status in SCORED else None

    def best_score_by(self, images: int) -> float | None:
        """The result that it would have had if stopped there; None if it wasn't scored that far."""
        if max(self.scores, default=0) < images:
            return None
        return min((score for seen, score in self.scores.items() if seen <= images), default=None)
