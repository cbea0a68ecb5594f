"""A model's layers, from its configs alone, and which of them a LoRA's targets name."""

import importlib
import re
from collections.abc import Sequence
from typing import Any

import torch
from accelerate import init_empty_weights

from trainable.config import Recipe
from trainable.errors import InputError
from trainable.models.hub import read_config
from trainable.models.source import ModelSource
from trainable.registry.families import Family

_ATTENTION = r".*\.(to_([qkv]|gate|qkv_mlp_proj)|to_out(\.0)?|add_[qkv]_proj|to_add_out)"
_FEED_FORWARD = (
    r".*\.((ff(_context)?|feed_forward|ffn|(img|txt)_mlp)\..*|proj_mlp)|single_transformer_blocks\.\d+\.proj_out"
)
_SETS = {
    "attention": _ATTENTION,
    "attention+ff": f"{_ATTENTION}|{_FEED_FORWARD}",
    "all-linear": ".*",
    "blocks": r".*(block|layers\.).*",
    "all": ".*",
}


def part_class(source: ModelSource, name: str) -> Any:
    library, class_name = source.index[name]  # read_model has checked that it is diffusers or transformers
    return getattr(importlib.import_module(library), class_name)


def hollow_part(source: ModelSource, name: str) -> Any:
    """Its weights have shapes and no values."""
    kind = part_class(source, name)
    config = (
        source.denoiser_config
        if name == source.family.denoiser
        else read_config(source.base, f"{name}/config.json", "model", source.revision)
    )
    if config is None:
        raise InputError.at("model", f"{source.base} has no {name}/config.json, or it can't be fetched just now.")
    with init_empty_weights():
        return kind(kind.config_class.from_dict(config)) if hasattr(kind, "config_class") else kind.from_config(config)


def hollow_denoiser(source: ModelSource) -> Any:
    with torch.device("meta"):
        return hollow_part(source, source.family.denoiser)


def first_layer_that_differs(source: ModelSource, other: ModelSource, recipes: Sequence[Recipe]) -> str | None:
    """A layer of the one denoiser that these recipes adapt, and that the other lacks or sizes otherwise."""
    denoiser, theirs = hollow_denoiser(source), dict(hollow_denoiser(other).named_modules())
    for recipe in recipes:
        for name, layer in targeted(denoiser, lora_targets(denoiser, source.family, recipe)).items():
            if name not in theirs or theirs[name].weight.shape != layer.weight.shape:
                return name
    return None


def lora_targets(denoiser: Any, family: Family, recipe: Recipe) -> list[str] | str:
    """As peft takes them: a named set becomes a list."""
    targets = recipe.lora_targets or family.lora_targets
    if (pattern := _SETS.get(str(targets))) is None:
        return targets if isinstance(targets, str) else list(targets)
    has_convolutions = recipe.lora_targets in ("blocks", "all") and recipe.method_spec.adapts_convolutions
    kinds = (torch.nn.Linear, torch.nn.Conv2d) if has_convolutions else torch.nn.Linear
    layers = targeted(denoiser, pattern)
    return [name for name, layer in layers.items() if isinstance(layer, kinds) and re.search(family.lora_scope, name)]


def targeted(denoiser: Any, targets: Sequence[str] | str) -> dict[str, Any]:
    """peft's rule: an expression matches a whole module name, and a listed name its end."""
    pattern = targets if isinstance(targets, str) else rf"(.*\.)?({'|'.join(map(re.escape, targets))})"
    return {name: module for name, module in denoiser.named_modules() if re.fullmatch(pattern, name)}


def target_fault(denoiser: Any, targets: list[str] | str, linear_only: str | None) -> str | None:
    """Why these targets can't be used. `linear_only` names an optimizer or a variant that takes no convolution."""
    for target in [targets] if isinstance(targets, str) else [[name] for name in targets]:
        modules = targeted(denoiser, target)
        if not modules:
            example = next(iter(targeted(denoiser, ["to_q"])), "to_q")
            return (
                f"{target if isinstance(target, str) else target[0]!r} matches no layer. "
                f"Their names are like {example}; an expression must match a whole name."
            )
        if wrong := [
            name for name, module in modules.items() if not isinstance(module, torch.nn.Linear | torch.nn.Conv2d)
        ]:
            return f"matches {wrong[0]}, which is neither a linear nor a convolutional layer."
        if linear_only and (wrong := [name for name, module in modules.items() if module.weight.ndim != 2]):
            return f"matches the convolution {wrong[0]}, and {linear_only} trains only linear layers. Leave it out."
    return None
