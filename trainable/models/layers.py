"""A model's layers, from its configs alone, and which of them a LoRA's targets name."""

import importlib
import re
from collections.abc import Sequence
from typing import Any

import torch
from accelerate import init_empty_weights
from torch import nn

from trainable.config import Recipe
from trainable.errors import InputError
from trainable.models.hub import read_config
from trainable.models.source import ModelSource
from trainable.registry.families import Family

_ATTENTION = r".*\.(to_([qkv]|gate|qkv_mlp_proj)|to_out(\.0)?|add_[qkv]_proj|to_add_out)"
_FEED_FORWARD = (
    r".*\.((ff(_context)?|feed_forward|ffn|(img|txt)_mlp)\..*|proj_mlp)|single_transformer_blocks\.\d+\.proj_out"
)
# The sets that `lora_targets` can name, each as an expression for its layers' names.
_NAMED_SETS = {
    "attention": _ATTENTION,
    "attention+ff": f"{_ATTENTION}|{_FEED_FORWARD}",
    "all-linear": ".*",
    "blocks": r".*(block|layers\.).*",
    "all": ".*",
}
_SETS_WITH_CONVOLUTIONS = ("blocks", "all")


def part_class(source: ModelSource, name: str) -> Any:
    library, class_name = source.index[name]  # read_model has checked that it is diffusers or transformers
    return getattr(importlib.import_module(library), class_name)


def hollow_part(source: ModelSource, name: str) -> Any:
    """Builds a part whose weights have shapes and no values, so that it takes no memory."""
    kind = part_class(source, name)
    config = _config_of(source, name)
    with init_empty_weights():
        if hasattr(kind, "config_class"):  # it is one of transformers' models
            return kind(kind.config_class.from_dict(config))
        return kind.from_config(config)


def hollow_denoiser(source: ModelSource) -> Any:
    """Builds the denoiser with no values even in its buffers, so that it can run on the meta device."""
    with torch.device("meta"):
        return hollow_part(source, source.family.denoiser)


def _config_of(source: ModelSource, name: str) -> dict[str, Any]:
    if name == source.family.denoiser:
        return source.denoiser_config
    config = read_config(source.base, f"{name}/config.json", "model", source.revision)
    if config is None:
        raise InputError.at("model", f"{source.base} has no {name}/config.json, or it can't be fetched just now.")
    return config


def first_layer_that_differs(source: ModelSource, other: ModelSource, recipes: Sequence[Recipe]) -> str | None:
    """Names a layer that these recipes adapt in `source`, and that `other` lacks or has in another shape."""
    denoiser = hollow_denoiser(source)
    other_layers = dict(hollow_denoiser(other).named_modules())
    for recipe in recipes:
        adapted = targeted(denoiser, lora_targets(denoiser, source.family, recipe))
        for name, layer in adapted.items():
            if name not in other_layers or other_layers[name].weight.shape != layer.weight.shape:
                return name
    return None


def lora_targets(denoiser: Any, family: Family, recipe: Recipe) -> list[str] | str:
    """Returns a recipe's targets as peft takes them: a list of names, or an expression. A named set becomes a list."""
    targets = recipe.lora_targets or family.lora_targets
    if not isinstance(targets, str):
        return list(targets)
    if targets not in _NAMED_SETS:
        return targets

    takes_convolutions = recipe.lora_targets in _SETS_WITH_CONVOLUTIONS and recipe.method_spec.adapts_convolutions
    kinds = (nn.Linear, nn.Conv2d) if takes_convolutions else nn.Linear
    layers = targeted(denoiser, _NAMED_SETS[targets])
    return [name for name, layer in layers.items() if isinstance(layer, kinds) and re.search(family.lora_scope, name)]


def targeted(denoiser: Any, targets: Sequence[str] | str) -> dict[str, Any]:
    """Finds modules by peft's rule: an expression must match a module's whole name, and a listed name its end."""
    if isinstance(targets, str):
        pattern = targets
    else:
        any_name = "|".join(re.escape(name) for name in targets)
        pattern = rf"(.*\.)?({any_name})"
    return {name: module for name, module in denoiser.named_modules() if re.fullmatch(pattern, name)}


def target_fault(denoiser: Any, targets: list[str] | str, linear_only: str | None) -> str | None:
    """Says why these targets can't be used. `linear_only` names an optimizer or a variant that takes no convolution."""
    if isinstance(targets, str):
        matches = {targets: targeted(denoiser, targets)}
    else:
        matches = {target: targeted(denoiser, [target]) for target in targets}

    for target, modules in matches.items():
        if not modules:
            example = next(iter(targeted(denoiser, ["to_q"])), "to_q")
            return (
                f"{target!r} matches no layer. Their names are like {example}; an expression must match a whole name."
            )
        for name, module in modules.items():
            if not isinstance(module, nn.Linear | nn.Conv2d):
                return f"matches {name}, which is neither a linear nor a convolutional layer."
        for name, module in modules.items():
            if linear_only and isinstance(module, nn.Conv2d):
                return f"matches the convolution {name}, and {linear_only} trains only linear layers. Leave it out."
    return None
