"""Making a rate mean in another trainer what it meant here, where that starts a LoRA or scales it otherwise."""

import math
from collections.abc import Callable, Sequence
from statistics import geometric_mean

from trainable.config import TARGET_SETS, Recipe
from trainable.phrases import listed

# A rate makes up for a change of scale raised to this power, which is 1 early in a run, and 1/2 late in it.
_SCALE_EXPONENT = 3 / 4


def converted(recipe: Recipe, as_read: Callable[[Recipe], Recipe], widths: Sequence[int]) -> tuple[Recipe, str]:
    """Returns the recipe to write for a trainer, and a sentence on what was converted, if anything was.

    `as_read` gives what that trainer makes of a recipe, and `widths` are the inputs of the adapted layers.
    """
    if recipe.optimizer_spec.finds_its_rate or not widths:
        return recipe, ""
    original, causes = recipe, []

    start = as_read(recipe).lora_init
    if start != recipe.lora_init:
        recipe = with_start(recipe, start, geometric_mean(widths))
        causes.append(f"a {start} start")

    theirs = as_read(recipe)
    if not math.isclose(theirs.lora_scale, recipe.lora_scale):
        factor = (recipe.lora_scale / theirs.lora_scale) ** _SCALE_EXPONENT
        recipe = _with_rates_times(recipe, factor).model_copy(update={"lora_alpha": theirs.lora_alpha})
        causes.append("that trainer's alpha")

    breadth_ratio = _breadth(recipe) / _breadth(theirs)
    if _targets_a_named_set(recipe) and breadth_ratio != 1:
        recipe = _with_rates_times(recipe, breadth_ratio)
        causes.append("its other layers")

    if not causes:
        return recipe, ""
    changes = f"the rate {recipe.learning_rate:g} for {original.learning_rate:g}"
    if recipe.lora_alpha != original.lora_alpha:
        changes += f", and alpha {recipe.lora_alpha:g} for {original.lora_alpha:g}"
    return recipe, f"to make up for {listed(causes)}, it has {changes}."


def with_start(recipe: Recipe, start: str, width: float) -> Recipe:
    """Returns the recipe that trains alike from the other start. That is exact in a layer with `width` inputs.

    If A starts c times smaller and the rate is c times lower, both matrices stay c times smaller. An alpha c² times
    higher then gives the same product. Their gradients are then c times larger, which Adam pays no heed to.
    """
    spreads = {"gaussian": 1 / recipe.lora_rank, "kaiming": 1 / math.sqrt(3 * width)}
    smaller = spreads[recipe.lora_init] / spreads[start]
    changes = {
        "lora_init": start,
        "lora_alpha": _rounded((recipe.lora_alpha or recipe.lora_rank) * smaller**2),
        "weight_decay": _rounded(recipe.weight_decay * smaller),
        "max_grad_norm": _rounded(recipe.max_grad_norm * smaller) if recipe.max_grad_norm else recipe.max_grad_norm,
    }
    return _with_rates_times(recipe, 1 / smaller).model_copy(update=changes)


def _with_rates_times(recipe: Recipe, factor: float) -> Recipe:
    rates = {key: getattr(recipe, key) for key in ("learning_rate", "text_encoder_lr", "lr_end")}
    return recipe.model_copy(update={key: _rounded(rate * factor) for key, rate in rates.items() if rate})


def _targets_a_named_set(recipe: Recipe) -> bool:
    return recipe.lora_targets is None or str(recipe.lora_targets) in TARGET_SETS


def _breadth(recipe: Recipe) -> float:
    """Returns how far one rate moves the model with these targets. A list counts as the set that it is nearest to."""
    if _targets_a_named_set(recipe):
        return TARGET_SETS[str(recipe.lora_targets or "attention")]
    layer_names = str(recipe.lora_targets)
    if "conv" in layer_names:
        return TARGET_SETS["all"]
    if "ff" in layer_names:
        return TARGET_SETS["all-linear"]
    return TARGET_SETS["attention"]


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")
