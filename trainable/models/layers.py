"""A denoiser's layers, from its config alone, and which of them a LoRA's targets name."""

import re
from collections.abc import Sequence
from typing import Any

import torch

from trainable.models.loading import part_class
from trainable.models.source import ModelSource


def hollow_denoiser(source: ModelSource) -> Any:
    with torch.device("meta"):
        return part_class(source, source.family.denoiser).from_config(source.denoiser_config)


def targeted(denoiser: Any, targets: Sequence[str] | str) -> dict[str, torch.nn.Module]:
    """peft's rule: an expression matches a whole module name, and a listed name its end."""
    pattern = targets if isinstance(targets, str) else rf"(.*\.)?({'|'.join(map(re.escape, targets))})"
    return {name: module for name, module in denoiser.named_modules() if re.fullmatch(pattern, name)}


def target_fault(denoiser: Any, targets: list[str] | str) -> str | None:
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
    return None
