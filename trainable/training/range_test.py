"""The learning-rate range test (Smith 2017), on the trainer's own step and judged by a paired score."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from trainable.config import Recipe
from trainable.evaluation.probe import Probe, even_levels
from trainable.evaluation.score import score
from trainable.methods import untrained
from trainable.training.step import step_alone
from trainable.training.warm_model import WarmModel

_PROBES_PER_DECADE = 3
_MAX_STEPS_PER_PROBE = 10
_GIVE_UP_SCORE = 2.0
_MIN_GAIN = 0.001


@dataclass(frozen=True)
class RatePoint:
    """How the model did once the ramp had reached this rate."""

    rate: float
    score: float
    train_loss: float


def range_test(warm: WarmModel, recipe: Recipe, lowest: float, highest: float) -> Iterator[RatePoint]:
    """Raises the rate steadily until the model breaks, on about one trial's images.

    The raw loss depends more on the noise level than on the rate, so each point is the score of a small fixed probe.
    """
    probes = math.ceil(math.log10(highest / lowest) * _PROBES_PER_DECADE)
    steps_per_probe = min(max(1, warm.setup.budget.max_images // (probes * recipe.batch_size)), _MAX_STEPS_PER_PROBE)
    rates = np.geomspace(lowest, highest, probes * steps_per_probe).reshape(probes, steps_per_probe)
    probe = Probe(warm.cache, warm.setup.dataset.validation[:2], even_levels(4), warm.setup.seed, min_rows=2)
    # With a peak of 1, the schedule's factor is the rate itself.
    text_ratio = (
        recipe.text_encoder_lr / recipe.learning_rate if recipe.text_encoder_lr and recipe.learning_rate else None
    )
    recipe = recipe.model_copy(update={"learning_rate": 1.0, "text_encoder_lr": text_ratio})
    with untrained(warm.model, recipe):
        base, seen = probe.losses(recipe, warm.accelerator), 0
    with warm.training(recipe) as (_, trainer):
        for group in rates.tolist():
            losses = []
            for rate in group:
                losses.append(step_alone(trainer, range(seen, seen + recipe.batch_size), rate).loss)
                seen += recipe.batch_size
            with trainer.evaluating():
                point = RatePoint(
                    group[-1], score(probe.losses(recipe, warm.accelerator), base), float(np.mean(losses))
                )
            yield point
            if not point.score < _GIVE_UP_SCORE:
                return


def suggested_range(points: list[RatePoint]) -> tuple[float, float] | None:
    """The rates to search, if any helped. They lie mostly below the best point, which a whole run can't hold."""
    best = min((point for point in points if math.isfinite(point.score)), key=lambda point: point.score, default=None)
    if best is None or best.score > 1 - _MIN_GAIN:
        return None
    return float(f"{best.rate / 25:.0e}"), float(f"{best.rate * 1.5:.0e}")
