"""A trial as the search sees it: the little of its record that proposing and pruning need."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import pairwise
from statistics import stdev
from typing import NamedTuple, Self

from search.store.records import Record
from trainable.config import Recipe
from trainable.evaluation.score import has_lost_its_gain
from trainable.messages import SCORED, UNFINISHED, Status
from trainable.objective import LOSS, Objective

# One run can't show how seeds differ, so its spread is taken as this fraction of its gain. It is measured by
# benchmarks/seed_noise.py.
SEED_SPREAD = 0.1
CLEARLY = 2  # standard errors, for a difference that the verdict may state
_HARMFUL = 1.02  # times the score before any training
_WORTH_A_CHECKPOINT = 0.05  # of a trial's whole gain, which for a large model's score is only a few percent


class Lead(NamedTuple):
    """How far one trial's cost is under another's, and the standard error of that."""

    size: float
    noise: float

    @property
    def is_measurable(self) -> bool:
        """Whether it is ahead by more than its noise."""
        return self.size > self.noise


@dataclass(eq=False)
class Attempt:
    """A recipe, and how it has done so far at strength 1."""

    recipe: Recipe
    status: Status = "running"
    costs: dict[int, float] = field(default_factory=dict)  # by images seen; 1.0 is the base model, and lower is better
    is_baseline: bool = False
    images: int = 0  # how far it has come
    qualities: dict[int, list[float]] = field(default_factory=dict)  # of each checkpoint's pictures
    scores: dict[int, float] = field(default_factory=dict)  # by images seen, whether or not they decide
    objective: Objective = LOSS
    base_quality: float = 0.0  # where pictures decide, a cost is 1 less the gain on this
    has_done_harm: bool = False  # whether its latest score is worse than both the base model's and its own start's

    @classmethod
    def of(cls, record: Record) -> Self:
        """A trial as it competed in the search, without the images that it alone was given afterwards."""
        whole, end = cls.with_all_of(record), record.trained_on_from
        if not (end and record.is_training_on):
            return whole
        costs = {images: cost for images, cost in whole.costs.items() if images <= end}
        return replace(whole, status="completed", costs=costs, images=end)

    @classmethod
    def with_all_of(cls, record: Record) -> Self:
        """A trial with its whole course."""
        latest_score = next(reversed(record.scores.values()), 0)
        return cls(
            record.recipe,
            record.status,
            record.costs,
            is_baseline=record.trial == 0,
            images=record.images_seen,
            qualities={images: judgement.qualities for images, judgement in record.judgements.items()},
            scores=record.scores,
            objective=record.objective,
            base_quality=record.base_quality,
            has_done_harm=latest_score > _HARMFUL * max(1, record.first_score),
        )

    def by_its_score(self) -> Self:
        """The same trial, as if the score decided."""
        return replace(self, costs=self.scores, qualities={}, objective=LOSS)

    @property
    def cost(self) -> float | None:
        """Its lowest cost. One that diverged or failed has none."""
        return min(self.costs.values(), default=None) if self.status in SCORED else None

    @property
    def best_images(self) -> int:
        """The images at which it had its lowest cost, or 0 if it has none."""
        return min(self.costs, key=self.costs.__getitem__, default=0)

    @property
    def has_ended(self) -> bool:
        """Whether it will train no further in the search."""
        return self.status not in UNFINISHED

    @property
    def gain(self) -> float:
        """How far its lowest cost is under the base model's, or 0 if it isn't."""
        return 0.0 if self.cost is None else max(0.0, 1 - self.cost)

    @property
    def noise(self) -> float:
        """The standard error of its lowest cost, over seeds and pictures. No smaller difference can be measured."""
        return self.noise_at(self.best_images)

    def noise_at(self, images: int) -> float:
        """The standard error of its cost at one checkpoint."""
        of_pictures = _standard_error(self.qualities.get(images, []))
        gain = max(0.0, 1 - self.costs.get(images, 1)) if self.status in SCORED else 0
        return math.hypot(SEED_SPREAD * gain, of_pictures)

    def shows_a_gain_at(self, images: int) -> bool:
        """Whether it was clearly better than the base model at one checkpoint."""
        return 1 - self.costs.get(images, 1) > CLEARLY * self.noise_at(images)

    @property
    def is_improving(self) -> bool:
        """Whether its latest checkpoint is its best by enough that another would be worth training."""
        *earlier, latest = 1.0, *self.costs.values()
        gaps = [end - start for start, end in pairwise([0, *self.costs])]
        if len(gaps) > 1 and 2 * gaps[-1] < gaps[-2]:  # too short a stretch to show a gain, so it joins the one before
            earlier.pop()
        return latest < 1 and min(earlier) - latest > _WORTH_A_CHECKPOINT * (1 - latest)

    @property
    def is_unjudged(self) -> bool:
        """Whether it ended well under an earlier judge, and couldn't be judged again. Its recipe may be good."""
        return self.status in ("completed", "pruned") and not self.costs

    @property
    def peaked_early(self) -> bool:
        """Whether its latest checkpoint is worse than an earlier one."""
        return bool(self.costs) and self.costs[max(self.costs)] > min(self.costs.values())

    @property
    def has_overshot(self) -> bool:
        """Whether it had lost its gain at any checkpoint, even if it won it back."""
        costs = list(self.costs.values())
        return any(has_lost_its_gain(costs[:end]) for end in range(1, len(costs) + 1))

    def lead_over(self, other: "Attempt", images: int, others_images: int) -> Lead:
        """Its lead at one of its checkpoints over another trial at one of that one's, picture by picture."""
        pairs = zip(self.qualities.get(images, []), other.qualities.get(others_images, []), strict=False)
        of_pictures = _standard_error([own - theirs for own, theirs in pairs])
        of_seeds = SEED_SPREAD * max(0.0, 1 - other.costs[others_images])
        return Lead(other.costs[others_images] - self.costs[images], math.hypot(of_seeds, of_pictures))

    def figure_at(self, images: int) -> str:
        """Its score or its quality at a checkpoint, as users see it."""
        return self.objective.figure(self.value_of(self.costs[images]))

    def value_of(self, cost: float) -> float:
        """One of its costs as a score, or as a quality where pictures decide."""
        return self.objective.value_of(cost, self.base_quality)

    def best_cost_by(self, images: int) -> float | None:
        """The result that it would have had if stopped there; None if it wasn't scored that far."""
        if max(self.costs, default=0) < images and self.status != "completed":  # which may have ended at its peak
            return None
        return min((cost for seen, cost in self.costs.items() if seen <= images), default=None)


def best_of(attempts: Iterable[Attempt]) -> Attempt | None:
    """The attempt with the lowest cost, or None if none has improved on the base model."""
    costs = {attempt: attempt.cost for attempt in attempts if attempt.cost is not None and attempt.cost < 1}
    return min(costs, key=costs.__getitem__, default=None)


def _standard_error(values: list[float]) -> float:
    """The standard error of the mean of these values, or 0 if they are too few to show one."""
    return stdev(values) / math.sqrt(len(values)) if len(values) > 1 else 0
