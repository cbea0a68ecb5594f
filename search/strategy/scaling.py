"""Carrying a learning rate from one batch size, rank and set of targets to another."""

import math

from trainable.config import TARGET_SETS, Recipe

_KAIMING = 0.4  # of the Gaussian start's pace, roughly, once A has left its start


def effective_rate(recipe: Recipe) -> float:
    """How fast a recipe moves the model. It compares recipes that have one optimizer.

    Adam's rate follows the root of the batch (Malladi et al. 2022), and a LoRA's update grows with the root of its
    rank (Kalajdzievski 2023), and with the breadth of its targets.
    """
    reach = TARGET_SETS.get(str(recipe.lora_targets), 1.0) * (_KAIMING if recipe.lora_init == "kaiming" else 1.0)
    return recipe.learning_rate * reach * recipe.lora_scale * math.sqrt(recipe.lora_rank / recipe.batch_size)


def are_alike_in_rate(one: Recipe, other: Recipe, most_times_apart: float) -> bool:
    """Whether two recipes have one learning rate, or move the model about as fast as each other."""
    slower, faster = sorted(map(effective_rate, (one, other)))
    return one.learning_rate == other.learning_rate or faster <= most_times_apart * slower


def changed_keys(recipe: Recipe, other: Recipe) -> list[str]:
    """The keys in which two recipes differ, but for the rate, and for an alpha that only follows the rank."""
    ignored = {"learning_rate"}
    if all(each.lora_alpha == each.lora_rank for each in (recipe, other)):
        ignored.add("lora_alpha")
    return [key for key, value in recipe if key not in ignored and value != getattr(other, key)]


def rate_like(source: Recipe, recipe: Recipe) -> float:
    """The learning rate at which `recipe` would move the model as fast as `source` does."""
    return effective_rate(source) / effective_rate(recipe.model_copy(update={"learning_rate": 1}))
