"""Choices of `lora_targets` that are other names for the same layers, and so for the same recipe."""

from collections.abc import Callable, Collection, Hashable
from dataclasses import replace
from typing import Any

from search.sweep_file.reader import SweepFile
from search.sweep_file.space import Choice, Space, shown
from trainable.config import TARGET_SETS, Recipe
from trainable.models.source import ModelSource


def with_distinct_targets(file: SweepFile, model: ModelSource) -> tuple[SweepFile, dict[str, str]]:
    """Keeps one choice of `lora_targets` for each set of layers.

    Returns the file, and for each choice that is left out, the one that stays.
    """
    choice = file.space.get("lora_targets")
    if not isinstance(choice, Choice):
        return file, {}
    baselines = file.train.lora_targets
    offered = [option.values["lora_targets"] for option in choice.options if not option.space]
    layers_of = _layers_reader(model, [baselines, *offered])
    kept: dict[Hashable, Any] = {}
    baselines_first = sorted(offered, key=lambda targets: targets != baselines)
    for targets in baselines_first:
        kept.setdefault(layers_of(targets), targets)
    left_out = [targets for targets in offered if targets not in kept.values()]
    same = {shown(targets): shown(kept[layers_of(targets)]) for targets in left_out}
    train = file.train.model_copy(update={"lora_targets": kept.get(layers_of(baselines), baselines)})
    return replace(file, train=train, space=without_targets(file.space, same)), same


def without_targets(space: Space, names: Collection[str]) -> Space:
    """The space without these choices of `lora_targets`."""
    choice = space.get("lora_targets")
    if not isinstance(choice, Choice):
        return space
    options = (option for option in choice.options if shown(option.values["lora_targets"]) not in names)
    return space | {"lora_targets": Choice(tuple(options))}


def _layers_reader(model: ModelSource, all_targets: list[Any]) -> Callable[[Any], Hashable]:
    """A function that gives two targets equal values if they are the same layers."""
    family = model.family
    if all(targets is None or str(targets) in TARGET_SETS for targets in all_targets):
        return family.first_name_of
    from trainable.models.layers import hollow_denoiser, lora_targets, targeted  # imports torch, so only when needed

    denoiser = hollow_denoiser(model)

    def layers_of(targets: Any) -> frozenset[str]:
        modules = lora_targets(denoiser, family, Recipe(lora_targets=targets))
        return frozenset(targeted(denoiser, modules))

    return layers_of
