"""Where trials diverge, in a measure that carries from one batch size, rank and set of targets to another."""

import math
from collections.abc import Sequence

from search.strategy.attempts import Attempt, best_of
from trainable.config import Recipe


def effective_rate(recipe: Recipe) -> float:
    """How fast a recipe moves the model. It compares recipes that have one optimizer.

    Adam's rate follows the root of the batch (Malladi et al. 2022), and a LoRA's update grows with the root of its
    rank (Kalajdzievski 2023), and with its reach.
    """
    return recipe.learning_rate * recipe.reach * recipe.lora_scale * math.sqrt(recipe.lora_rank / recipe.batch_size)


def rate_like(source: Recipe, recipe: Recipe) -> float:
    """The learning rate at which `recipe` would move the model as fast as `source` does."""
    return effective_rate(source) / effective_rate(recipe.model_copy(update={"learning_rate": 1}))


def is_beyond_the_boundary(recipe: Recipe, attempts: Sequence[Attempt]) -> bool:
    """Whether a recipe is as fast as a trial that diverged with the same optimizer.

    One that was slower than the best trial diverged for some other reason, and doesn't count.
    """
    alike = [attempt for attempt in attempts if attempt.recipe.optimizer == recipe.optimizer]
    best = best_of(alike)
    safe = effective_rate(best.recipe) if best else 0
    diverged = [effective_rate(attempt.recipe) for attempt in alike if attempt.status == "diverged"]
    return any(safe < rate <= effective_rate(recipe) for rate in diverged)
