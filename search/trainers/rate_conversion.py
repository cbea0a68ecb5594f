"""Making a rate mean in another trainer what it meant here, where that starts a LoRA or scales it otherwise."""

import math
from collections.abc import Callable, Sequence
from statistics import geometric_mean

from trainable.config import TARGET_SETS, Recipe
from trainable.phrases import listed

_OF_A_SCALE = 3 / 4  # the power of a change of scale that a rate makes up for: 1 early in a run, and 1/2 late in it


def converted(recipe: Recipe, as_read: Callable[[Recipe], Recipe], widths: Sequence[int]) -> tuple[Recipe, str]:
    """The recipe to write for a trainer, and a sentence on what was converted, if anything was.

    `as_read` gives what that trainer makes of a recipe, and `widths` are the inputs of the adapted layers.
    """
    if recipe.optimizer_spec.finds_its_rate or not widths:
        return recipe, ""
    original, causes = recipe, []
    if (start := as_read(recipe).lora_init) != recipe.lora_init:
        recipe = with_start(recipe, start, geometric_mean(widths))
        causes.append(f"a {start} start")
    theirs = as_read(recipe)
    if not math.isclose(theirs.lora_scale, recipe.lora_scale):
        factor = (recipe.lora_scale / theirs.lora_scale) ** _OF_A_SCALE
        recipe = _with_rates_times(recipe, factor).model_copy(update={"lora_alpha": theirs.lora_alpha})
        causes.append("that trainer's alpha")
    if (factor := _breadth(recipe) / _breadth(theirs)) != 1 and _is_a_set(recipe):
        recipe = _with_rates_times(recipe, factor)
        causes.append("its other layers")
    if not causes:
        return recipe, ""
    alpha = (
        f", and alpha {recipe.lora_alpha:g} for {original.lora_alpha:g}"
        if recipe.lora_alpha != original.lora_alpha
        else ""
    )
    rates = f"{recipe.learning_rate:g} for {original.learning_rate:g}"
    return recipe, f"to make up for {listed(causes)}, it has the rate {rates}{alpha}."


def with_start(recipe: Recipe, start: str, width: float) -> Recipe:
    """The recipe that trains alike from the other start, which is exact in a layer with so many inputs.

    If A starts c times smaller and the rate is c times lower, both matrices stay c times smaller. An alpha c² times
    higher then gives the same product. Their gradients are then c times larger, which Adam pays no heed to.
    """
    spreads = {"gaussian": 1 / recipe.lora_rank, "kaiming": 1 / math.sqrt(3 * width)}
    smaller = spreads[recipe.lora_init] / spreads[start]
    changes = {
        "lora_init": start,
        "lora_alpha": _rounded((recipe.lora_alpha or recipe.lora_rank) * smaller**2),
        "weight_decay": _rounded(recipe.weight_decay * smaller),
        "max_grad_norm": recipe.max_grad_norm and _rounded(recipe.max_grad_norm * smaller),
    }
    return _with_rates_times(recipe, 1 / smaller).model_copy(update=changes)


def _with_rates_times(recipe: Recipe, factor: float) -> Recipe:
    rates = {key: getattr(recipe, key) for key in ("learning_rate", "text_encoder_lr", "lr_end")}
    return recipe.model_copy(update={key: rate and _rounded(rate * factor) for key, rate in rates.items()})


def _is_a_set(recipe: Recipe) -> bool:
    return recipe.lora_targets is None or str(recipe.lora_targets) in TARGET_SETS


def _breadth(recipe: Recipe) -> float:
    """How far one rate moves the model with these targets. A trainer's own list is all that its blocks hold."""
    if _is_a_set(recipe):
        return TARGET_SETS[str(recipe.lora_targets or "attention")]
    has_convolutions, has_feed_forward = (part in str(recipe.lora_targets) for part in ("conv", "ff"))
    return TARGET_SETS["all" if has_convolutions else "all-linear" if has_feed_forward else "attention"]


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")
