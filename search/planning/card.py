"""This machine's GPU, and the keys that would make a sweep fit it. It imports torch."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from search.sweep_file.reader import SweepFile
from trainable.config import Recipe
from trainable.data.media import FRAMES_TO_A_LATENT
from trainable.registry.families import Family
from trainable.registry.optimizers import OPTIMIZERS
from trainable.training.memory_estimate import CUDA_OVERHEAD, Footprint
from trainable.training.unusable_card import why_the_card_is_unusable

_AMPERE = 8  # the first compute capability with bf16


class Card(NamedTuple):
    """A GPU, as far as planning needs to know it."""

    name: str
    free_bytes: int  # a desktop, or another program, may hold some of its memory
    has_bf16: bool

    def holds(self, tensors: int) -> bool:
        """Whether tensors of so many bytes fit in its free memory, beside what CUDA itself takes."""
        return tensors + CUDA_OVERHEAD <= self.free_bytes

    def half_precision(self, family: Family) -> str:
        """The half precision to train a family in. An older card emulates bf16, for a family that needs it."""
        return "bf16" if self.has_bf16 or not family.fits_in_fp16 else "fp16"


def find_card() -> Card | None:
    """This machine's first GPU, if it has one that torch can use."""
    if not torch.cuda.is_available() or why_the_card_is_unusable():
        return None
    found = torch.cuda.get_device_properties(0)
    try:
        free_bytes, _ = torch.cuda.mem_get_info(0)
    except RuntimeError:  # another run has all of it just now
        free_bytes = found.total_memory
    return Card(found.name, free_bytes, found.major >= _AMPERE)


def hungriest_recipe(file: SweepFile, footprint: Footprint) -> Recipe:
    """A recipe that needs as much memory as any in the file's space."""
    largest = {
        "lora_rank": max(file.values_of("lora_rank")),
        "optimizer": max(file.values_of("optimizer"), key=lambda name: OPTIMIZERS[name].state_bytes),
        "ema_decay": max(each or 0 for each in file.values_of("ema_decay")),
        "train_text_encoder": any(file.values_of("train_text_encoder")),
        "gradient_checkpointing": all(file.values_of("gradient_checkpointing")),
    }
    shapes = file.recipes_by("lora_variant", "lora_targets", "lokr_factor")  # whose sizes depend on the model
    recipes = [recipe.model_copy(update=largest) for recipe in shapes]
    return max(recipes, key=lambda recipe: footprint.phases(recipe, False)["training"])


def keys_to_fit(card: Card, footprint: Footprint, recipe: Recipe, judges_pictures: bool) -> dict[str, Any] | None:
    """The fewest changes to `train` with which a recipe fits the card. None if no changes are enough."""

    def fits(changes: dict[str, Any]) -> bool:
        phases = footprint.phases(recipe.model_copy(update=changes), judges_pictures)
        return card.holds(max(phases.values()))

    changes: dict[str, Any] = {}
    if fits(changes):
        return changes
    for key, value in _ways_to_save_memory(card, footprint, recipe):
        changes[key] = value
        if fits(changes):
            return changes
    return None


def _ways_to_save_memory(card: Card, footprint: Footprint, recipe: Recipe) -> Iterator[tuple[str, Any]]:
    """Yields each key and value that would save more than the recipe does, the least harmful first."""
    if not recipe.gradient_checkpointing:
        yield "gradient_checkpointing", True
    if recipe.mixed_precision == "no":
        yield "mixed_precision", card.half_precision(footprint.source.family)
    if not recipe.method_spec.takes("quantize"):
        return
    if recipe.quantize == "none":
        yield "quantize", "fp8"
    if recipe.quantize != "nf4":
        yield "quantize", "nf4"
    for count in range(recipe.offload_blocks + 1, footprint.blocks + 1):
        yield "offload_blocks", count


def fastest_keys(card: Card, footprint: Footprint, recipe: Recipe, judges_pictures: bool) -> dict[str, Any] | None:
    """The changes to `train` that make a recipe as fast as the card allows. None if it can't be made to fit."""
    fastest: dict[str, Any] = {"gradient_checkpointing": False, "quantize": "none", "offload_blocks": 0}
    if recipe.mixed_precision != "no":
        fastest["mixed_precision"] = card.half_precision(footprint.source.family)
    needed = keys_to_fit(card, footprint, recipe.model_copy(update=fastest), judges_pictures)
    if needed is None:
        return None
    return {key: value for key, value in (fastest | needed).items() if getattr(recipe, key) != value}


def frames_without_offloading(card: Card, footprint: Footprint, recipe: Recipe, judges_pictures: bool) -> int | None:
    """The most frames, fewer than now, at which a clip fits with no block offloaded. None if only a still would."""
    on_the_card = recipe.model_copy(update={"offload_blocks": 0})

    def is_too_long(frames: int) -> bool:
        changes = keys_to_fit(card, replace(footprint, frames=frames), on_the_card, judges_pictures)
        return changes is None or "offload_blocks" in changes

    lengths = range(1 + FRAMES_TO_A_LATENT, footprint.frames, FRAMES_TO_A_LATENT)
    first_too_long = bisect_left(lengths, True, key=is_too_long)
    fitting = lengths[:first_too_long]
    return fitting[-1] if fitting else None
