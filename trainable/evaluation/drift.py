"""Forgetting: how far training has moved the model's predictions on pictures that have nothing to do with the data."""

import torch
from accelerate import Accelerator
from torch import Tensor

from trainable.cache.encodings import Cache
from trainable.cache.generated import generated_examples
from trainable.config import Recipe
from trainable.data.dataset import Dataset
from trainable.evaluation.probe import Probe

_UNRELATED_PROMPTS = (
    "a lighthouse on a rocky coast at dusk",
    "a bowl of soup on a wooden table",
    "a red tram in a narrow city street",
    "a watercolour painting of a mountain lake",
)
_UNRELATED_EDITS = ("make it snow", "turn it into a pencil sketch", "make it night", "add a red balloon")


def unrelated_prompts(data: Dataset) -> tuple[str, ...]:
    """Prompts, or for an edit model instructions, that no user's data is likely to show."""
    return _UNRELATED_EDITS if data.validation[0].source else _UNRELATED_PROMPTS


def unrelated_probe(cache: Cache, data: Dataset, levels: list[float], steps: int, seed: int) -> Probe:
    """The base model's own pictures of things that the data doesn't show. No adapter may be attached."""
    first = data.validation[0]
    edited = first if first.source or cache.model.family.animates else None
    examples = generated_examples(cache, unrelated_prompts(data), data.resolution, steps, edited)
    return Probe(cache, examples, levels, seed)


class DriftMeter:
    """Remembers the base model's predictions on a probe, so make it before the trained weights are loaded."""

    def __init__(self, probe: Probe, recipe: Recipe, accelerator: Accelerator) -> None:
        self.probe, self.recipe, self.accelerator = probe, recipe, accelerator
        self.base_predictions, targets = self._predict()
        self.base_error = self._distance_from_the_base(targets)

    def measure(self) -> float:
        """How far the model's predictions have moved, as a fraction of the base model's own error."""
        predictions, _ = self._predict()
        return (self._distance_from_the_base(predictions) / self.base_error).log().mean().exp().item()

    def _predict(self) -> tuple[Tensor, Tensor]:
        """The predictions and their targets, each as (pictures, noise levels, values)."""
        with self.accelerator.autocast():
            pairs = [self.probe.cache.model.predict(batch, self.recipe) for batch in self.probe.batches()]
        predictions = torch.cat([prediction for prediction, _ in pairs]).flatten(1)
        targets = torch.cat([target for _, target in pairs]).flatten(1)
        grid = (-1, len(self.probe.levels))
        return predictions.unflatten(0, grid), targets.unflatten(0, grid)

    def _distance_from_the_base(self, values: Tensor) -> Tensor:
        """A mean square for each noise level."""
        return (values - self.base_predictions).square().mean(2).mean(0)
