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


def rate_like(source: Recipe, recipe: Recipe) -> float:
    """The learning rate at which `recipe` would move the model as fast as `source` does."""
    return effective_rate(source) / effective_rate(recipe.model_copy(update={"learning_rate": 1}))
