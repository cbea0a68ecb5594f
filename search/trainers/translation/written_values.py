"""The way back: a recipe's values in the form that all the writers need."""

import math
from typing import Any

from search.trainers.job import UNET_BLOCKS, UNET_CONVOLUTIONS, TrainingJob
from search.trainers.translation.optimization import ADAFACTOR_SWITCHES, PRODIGY_SWITCHES, takes_epsilon
from trainable.config import Recipe
from trainable.errors import InputError

NO_CLIPPING = 1e9  # as `max_grad_norm`, for the trainers that can't turn it off

# The options that make the trainers' optimizers behave as ours do.
_FIXED_OPTIONS = {
    "prodigy": dict.fromkeys(PRODIGY_SWITCHES, True),
    "adafactor": dict.fromkeys((*ADAFACTOR_SWITCHES, "warmup_init"), False),
}


def lacks_the_family(job: TrainingJob) -> InputError:
    """Returns the error for a family that the job's trainer doesn't train."""
    return InputError(f"{job.trainer} has no LoRA training for {job.family.title}. Use another --format.")


def total_steps(job: TrainingJob, recipe: Recipe) -> int:
    return math.ceil(job.length["max_images"] / recipe.batch_size)


def warmup_steps(recipe: Recipe) -> int:
    return math.ceil(recipe.warmup_images / recipe.batch_size)


def schedule_name(recipe: Recipe) -> str:
    """Returns diffusers' name for the recipe's schedule, which the other trainers share."""
    if recipe.lr_scheduler == "one_cycle":
        return "cosine"
    if recipe.lr_scheduler == "constant" and recipe.warmup_images:
        return "constant_with_warmup"
    return recipe.lr_scheduler


def plain_alpha(recipe: Recipe) -> float:
    """Returns the alpha that gives the recipe's scale in a trainer without rsLoRA."""
    return recipe.lora_scale * recipe.lora_rank


def adapts_convolutions(job: TrainingJob, recipe: Recipe) -> bool:
    return job.is_unet and recipe.lora_targets in ("blocks", "all", UNET_BLOCKS + UNET_CONVOLUTIONS)


def optimizer_options(recipe: Recipe) -> dict[str, Any]:
    """Returns the keyword arguments of the recipe's optimizer, other than its rate."""
    options: dict[str, Any] = {"weight_decay": recipe.weight_decay}
    if recipe.amsgrad:
        options["amsgrad"] = True
    if "beta2" not in recipe.optimizer_spec.ignores:
        options["betas"] = recipe.betas
    if takes_epsilon(recipe.optimizer):
        options["eps"] = recipe.adam_epsilon
    if recipe.optimizer_spec.averages and recipe.warmup_images:  # a schedule-free optimizer warms itself up
        options["warmup_steps"] = warmup_steps(recipe)
    return options | _FIXED_OPTIONS.get(recipe.optimizer, {})
