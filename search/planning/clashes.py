"""Choices that are each fine, and don't work together in one recipe."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from search.sweep_file.reader import SweepFile
from trainable.config import Recipe
from trainable.errors import Problem


class _Clash(NamedTuple):
    """A combination of `train` values that can't work, and what to say of it."""

    key: str  # that is blamed
    others: tuple[str, ...]  # that it reads
    applies: Callable[[Recipe], object]
    message: str


_CLASHES = (
    _Clash(
        "learning_rate",
        ("optimizer",),
        lambda recipe: recipe.learning_rate < recipe.optimizer_spec.least_rate,
        "{optimizer} finds its own rate, and this multiplies it, so {learning_rate:g} would learn nothing. Use 1.",
    ),
    _Clash(
        "text_encoder_lr",
        ("optimizer",),
        lambda recipe: recipe.optimizer_spec.finds_its_rate and recipe.text_encoder_lr is not None,
        "{optimizer} has one rate for all the weights. Remove it.",
    ),
    _Clash(
        "lr_scheduler",
        ("optimizer",),
        lambda recipe: recipe.optimizer_spec.averages and recipe.lr_scheduler != "constant",
        "{optimizer} takes the place of a schedule. Use constant; warmup_images still applies.",
    ),
    _Clash(
        "ema_decay",
        ("optimizer",),
        lambda recipe: recipe.optimizer_spec.averages and recipe.ema_decay,
        "{optimizer} averages the weights itself. Remove it.",
    ),
    _Clash(
        "beta1",
        ("optimizer",),
        lambda recipe: recipe.optimizer_spec.averages and not recipe.beta1,
        "must be over 0 for {optimizer}. Use 0.9.",
    ),
    _Clash(
        "optimizer",
        ("lora_variant", "lora_targets"),
        lambda recipe: (
            recipe.optimizer_spec.matrices_only
            and (not recipe.method_spec.is_all_matrices or recipe.lora_targets in ("blocks", "all"))
        ),
        "{optimizer} trains only matrices. Use it with a plain LoRA of linear layers, as in lora_targets: all-linear.",
    ),
    _Clash(
        "warmup_share",
        ("warmup_images",),
        lambda recipe: recipe.warmup_share and recipe.warmup_images,
        "says the same as warmup_images. Keep one.",
    ),
    _Clash(
        "offload_blocks",
        ("gradient_checkpointing",),
        lambda recipe: recipe.offload_blocks and not recipe.gradient_checkpointing,
        "needs gradient_checkpointing: true, or every block would stay on the card for the backward pass.",
    ),
)
_BRANCH = (
    " To set it for one optimizer of several, give that a branch under space, as in "
    "`optimizer: {choice: {%s: {%s: …}, …}}`."
)


def clashes(file: SweepFile) -> Iterator[Problem]:
    has_several = len(set(file.values_of("optimizer"))) > 1
    for key, others, applies, message in _CLASHES:
        if recipe := next(filter(applies, file.recipes_by(key, *others)), None):
            remedy = _BRANCH % (recipe.optimizer, key) if has_several and "optimizer" in others else ""
            yield Problem(message.format(**dict(recipe)) + remedy, file.key_for(key, getattr(recipe, key)))
    yield from _unusable_keys(file)
    yield from _shared_multipliers(file)


def _unusable_keys(file: SweepFile) -> Iterator[Problem]:
    for method in {recipe.lora_variant: recipe.method_spec for recipe in file.recipes_by("lora_variant")}.values():
        for key, why in method.cannot_use.items():
            recipes = file.recipes_by("lora_variant", key)
            if any(recipe.method_spec is method and key in recipe.unusable_keys for recipe in recipes):
                message = f"{method.name} {why}, so it can't be used with {key}. Remove one of them."
                yield Problem(message, file.key_for("lora_variant", method.name))


def _shared_multipliers(file: SweepFile) -> Iterator[Problem]:
    recipes = file.recipes_by("optimizer", "learning_rate")
    multipliers = {each.learning_rate for each in recipes if each.optimizer_spec.finds_its_rate}
    for recipe in recipes:
        rate, name = recipe.learning_rate, recipe.optimizer
        if rate > 0.1 and rate in multipliers and not recipe.optimizer_spec.finds_its_rate:
            message = f"{rate:g} suits an optimizer that finds its own rate, and would ruin {name}."
            yield Problem(message + _BRANCH % (name, "learning_rate"), file.key_for("learning_rate", rate))
