"""Forgetting: how far training has moved the model's predictions on pictures that have nothing to do with the data."""

from typing import NamedTuple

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


class Answers(NamedTuple):
    """Each is (pictures, noise levels, values)."""

    predictions: Tensor
    targets: Tensor


def unrelated_prompts(data: Dataset) -> tuple[str, ...]:
    return _UNRELATED_EDITS if data.validation[0].source else _UNRELATED_PROMPTS


def unrelated_probe(cache: Cache, data: Dataset, levels: list[float], steps: int, seed: int) -> Probe:
    """The base model's own pictures of things that the data doesn't show. No adapter may be attached."""
    edited = data.validation[0] if data.validation[0].source else None
    examples = generated_examples(cache, unrelated_prompts(data), data.resolution, steps, edited)
    return Probe(cache, examples, levels, seed)


def answers(probe: Probe, recipe: Recipe, accelerator: Accelerator) -> Answers:
    with accelerator.autocast():
        pairs = [probe.cache.model.predict(batch, recipe) for batch in probe.batches()]
    return Answers(
        *(torch.cat(each).flatten(1).unflatten(0, (-1, len(probe.levels))) for each in zip(*pairs, strict=True))
    )


def drift(base: Answers, tuned: Answers) -> float:
    """How far the predictions moved, as a share of the base model's own error. Both are mean squares."""
    moved, error = ((each - base.predictions).square().mean(2).mean(0) for each in (tuned.predictions, base.targets))
    return (moved / error).log().mean().exp().item()
