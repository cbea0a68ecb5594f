"""This machine's GPU, and the keys that would make a sweep fit it. It imports torch."""

from typing import Any, NamedTuple

import torch

from search.config.reader import SweepFile
from trainable.config import Recipe
from trainable.registry.optimizers import OPTIMIZERS
from trainable.training.memory_estimate import CUDA_OVERHEAD, Footprint

_AMPERE = 8  # the first with bf16


class Card(NamedTuple):
    """A GPU, as far as planning needs to know it."""

    name: str
    bytes: int
    half_precision: str

    def holds(self, tensors: int) -> bool:
        return tensors + CUDA_OVERHEAD <= self.bytes


def find_card() -> Card | None:
    if not torch.cuda.is_available():
        return None
    found = torch.cuda.get_device_properties(0)
    return Card(found.name, found.total_memory, "bf16" if found.major >= _AMPERE else "fp16")


def hungriest_recipe(file: SweepFile, footprint: Footprint) -> Recipe:
    largest = {
        "lora_rank": max(file.values_of("lora_rank")),
        "optimizer": max(file.values_of("optimizer"), key=lambda name: OPTIMIZERS[name].state_bytes),
        "ema_decay": max(each or 0 for each in file.values_of("ema_decay")),
        "lora_variant": max(file.recipes_by("lora_variant"), key=lambda each: each.is_dora).lora_variant,
        "train_text_encoder": any(file.values_of("train_text_encoder")),
        "gradient_checkpointing": all(file.values_of("gradient_checkpointing")),
    }
    recipes = (
        file.train.model_copy(update=largest | {"lora_targets": each}) for each in file.values_of("lora_targets")
    )
    return max(recipes, key=footprint.trained_weights)


def keys_to_fit(card: Card, footprint: Footprint, recipe: Recipe, judges_pictures: bool) -> dict[str, Any] | None:
    """The fewest changes to `train`, the least harmful first. None if no such changes are enough."""
    steps: list[dict[str, Any]] = [{}, {"gradient_checkpointing": True}]
    if recipe.mixed_precision == "no":
        steps.append({"mixed_precision": card.half_precision})
    if "quantize" in recipe.method_spec.keys and not recipe.is_dora:
        if recipe.quantize == "none":
            steps.append({"quantize": "fp8"})
        steps.append({"quantize": "nf4"})
    changes: dict[str, Any] = {}
    for step in steps:
        changes |= {key: value for key, value in step.items() if getattr(recipe, key) != value}
        if card.holds(max(footprint.phases(recipe.model_copy(update=changes), judges_pictures).values())):
            return changes
    return None
