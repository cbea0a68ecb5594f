"""The optimizers."""

from collections.abc import Callable
from typing import Any

import torch
from torch.optim import Optimizer

from trainable.config import Recipe
from trainable.optim.lion import Lion

Groups = list[dict[str, Any]]


def _adamw(groups: Groups, recipe: Recipe, **shared: Any) -> Optimizer:
    # The fused step skips an overflow inside its kernel, where accelerate can't see it: it would pass for divergence.
    fused = groups[0]["params"][0].is_cuda and recipe.mixed_precision != "fp16"
    return torch.optim.AdamW(
        groups, eps=recipe.adam_epsilon, amsgrad=recipe.amsgrad, fused=fused, foreach=not fused, **shared
    )


def _adamw_8bit(groups: Groups, recipe: Recipe, **shared: Any) -> Optimizer:
    from bitsandbytes.optim import AdamW8bit

    return AdamW8bit(groups, eps=recipe.adam_epsilon, **shared)


def _lion(groups: Groups, recipe: Recipe, **shared: Any) -> Optimizer:
    return Lion(groups, **shared)


OPTIMIZERS: dict[str, Callable[..., Optimizer]] = {"adamw": _adamw, "adamw_8bit": _adamw_8bit, "lion": _lion}


def make_optimizer(parameters: dict[str, torch.nn.Parameter], recipe: Recipe) -> Optimizer:
    """Each group's `peak_lr` is the rate that the schedule scales."""
    by_rate: dict[float, list[torch.nn.Parameter]] = {}
    for name, parameter in parameters.items():
        own_rate = recipe.text_encoder_lr if recipe.train_text_encoder and name.startswith("text_encoder") else None
        by_rate.setdefault(recipe.learning_rate if own_rate is None else own_rate, []).append(parameter)
    groups = [{"params": group, "lr": rate, "peak_lr": rate} for rate, group in by_rate.items()]
    return OPTIMIZERS[recipe.optimizer](
        groups, recipe, betas=(recipe.beta1, recipe.beta2), weight_decay=recipe.weight_decay
    )
