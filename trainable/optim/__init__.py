"""Each optimizer's tensor code, as the module of its name. Its other facts are in `trainable.registry.optimizers`."""

import importlib
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from trainable.config import Recipe

Group = dict[str, Any]


def _within_the_rate(group: Group, weights: Tensor) -> Tensor:
    return group["lr"] * (1 + group["weight_decay"] * weights.abs())


@dataclass(frozen=True)
class OptimizerCode:
    """One optimizer's code. Each module here has one, named `CODE`."""

    build: Callable[[list[Group], Recipe], Optimizer]
    # The furthest that a first step may move each of these weights.
    first_update_bound: Callable[[Group, Tensor], Tensor] = _within_the_rate
    # The size of a whole tensor's move, for an optimizer that bounds this and not each weight's.
    norm: Callable[[Tensor], Tensor] | None = None
    # Inside it, the weights are the ones to score and save, if those aren't the ones that it trains.
    evaluating: Callable[[Optimizer], AbstractContextManager[Any]] = nullcontext


def optimizer_code(recipe: Recipe) -> OptimizerCode:
    return importlib.import_module(f"{__name__}.{recipe.optimizer}").CODE


def parameter_groups(parameters: dict[str, nn.Parameter], recipe: Recipe) -> list[Group]:
    """Groups the weights by their rate. Each group's `peak_lr` is the rate that the schedule scales."""
    text_has_its_own_rate = recipe.train_text_encoder and recipe.text_encoder_lr is not None
    by_rate: dict[float | None, list[nn.Parameter]] = {}
    for name, parameter in parameters.items():
        takes_the_texts_rate = text_has_its_own_rate and name.startswith("text_encoder")
        rate = recipe.text_encoder_lr if takes_the_texts_rate else recipe.learning_rate
        by_rate.setdefault(rate, []).append(parameter)
    return [{"params": group, "lr": rate, "peak_lr": rate} for rate, group in by_rate.items()]
