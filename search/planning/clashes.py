"""Choices that are each fine, and don't work together in one recipe."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from search.sweep_file.reader import SweepFile
from trainable.config import Recipe
from trainable.errors import Problem


class _Clash(NamedTuple):
    """A combination of `train` values that can't work, and what to say of it."""

    key: str  # at whose line it is reported
    others: tuple[str, ...]  # the other keys that `applies` reads
    applies: Callable[[Recipe], object]
    message: str  # a key's name in braces stands for its value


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
_HIGHEST_PLAIN_RATE = 0.1  # a higher one is a multiplier, for an optimizer that finds its own rate


def clashes(file: SweepFile) -> Iterator[Problem]:
    """Finds the values that clash in any recipe of the file, be it the baseline or one of the space."""
    has_several_optimizers = len(set(file.values_of("optimizer"))) > 1
    for clash in _CLASHES:
        recipe = next(filter(clash.applies, file.recipes_by(clash.key, *clash.others)), None)
        if recipe is None:
            continue
        message = clash.message.format(**dict(recipe))
        if has_several_optimizers and "optimizer" in clash.others:
            message += _advice_to_branch(recipe.optimizer, clash.key)
        yield Problem(message, file.key_for(clash.key, getattr(recipe, clash.key)))
    yield from _keys_that_a_variant_cant_use(file)
    yield from _multipliers_used_as_rates(file)


def _keys_that_a_variant_cant_use(file: SweepFile) -> Iterator[Problem]:
    variants = {recipe.lora_variant: recipe.method_spec for recipe in file.recipes_by("lora_variant")}
    for variant in variants.values():
        for key, why in variant.cannot_use.items():
            recipes = file.recipes_by("lora_variant", key)
            if any(recipe.method_spec is variant and key in recipe.unusable_keys for recipe in recipes):
                message = f"{variant.name} {why}, so it can't be used with {key}. Remove one of them."
                yield Problem(message, file.key_for("lora_variant", variant.name))


def _multipliers_used_as_rates(file: SweepFile) -> Iterator[Problem]:
    """Finds a `learning_rate` that was meant for an optimizer such as Prodigy, and that another would get too."""
    recipes = file.recipes_by("optimizer", "learning_rate")
    multipliers = {recipe.learning_rate for recipe in recipes if recipe.optimizer_spec.finds_its_rate}
    for recipe in recipes:
        rate = recipe.learning_rate
        if rate > _HIGHEST_PLAIN_RATE and rate in multipliers and not recipe.optimizer_spec.finds_its_rate:
            message = f"{rate:g} suits an optimizer that finds its own rate, and would ruin {recipe.optimizer}."
            advice = _advice_to_branch(recipe.optimizer, "learning_rate")
            yield Problem(message + advice, file.key_for("learning_rate", rate))


def _advice_to_branch(optimizer: str, key: str) -> str:
    example = f"optimizer: {{choice: {{{optimizer}: {{{key}: …}}, …}}}}"
    return f" To set it for one optimizer of several, give that a branch under space, as in `{example}`."
