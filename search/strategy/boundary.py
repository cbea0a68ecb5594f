"""Where trials diverge, in a measure that carries from one batch size, rank and set of targets to another."""

import math
from collections.abc import Sequence

from search.strategy.attempts import Attempt, best_of
from trainable.config import Recipe


def speed(recipe: Recipe) -> float:
    """How fast it moves the model. Adam's rate follows the root of the batch (Malladi et al. 2022), and a LoRA's
    update grows with the root of its rank (Kalajdzievski 2023), and with its reach."""
    return recipe.learning_rate * recipe.reach * recipe.lora_scale * math.sqrt(recipe.lora_rank / recipe.batch_size)


def rate_like(source: Recipe, recipe: Recipe) -> float:
    """The rate at which `recipe` would move the model as fast as `source` does."""
    return speed(source) / speed(recipe.model_copy(update={"learning_rate": 1}))


def is_beyond_the_boundary(recipe: Recipe, attempts: Sequence[Attempt]) -> bool:
    """Whether it is as fast as a trial that diverged, with the same optimizer. One that was slower than the best
    trial diverged for some other reason, and doesn't count."""
    alike = [each for each in attempts if each.recipe.optimizer == recipe.optimizer]
    safe = speed(best.recipe) if (best := best_of(alike)) else 0
    return any(safe < speed(each.recipe) <= speed(recipe) for each in alike if each.status == "diverged")
