"""Adafactor (Shazeer and Stern 2018), from torch."""

from torch import Tensor
from torch.optim import Adafactor, Optimizer

from trainable.config import Recipe
from trainable.optim import Group, OptimizerCode

_GRADIENT_EPSILON = 1e-15  # the square root of the paper's
# A step is the rate times the size of the weights, or times this if it is more. At 1, the rate is absolute, as
# diffusion trainers have it. Otherwise a LoRA's B, which starts at zero, would hardly move.
_SMALLEST_SIZE = 1.0


def _build(groups: list[Group], recipe: Recipe) -> Optimizer:
    return Adafactor(groups, eps=(_GRADIENT_EPSILON, _SMALLEST_SIZE), weight_decay=recipe.weight_decay)


def _first_update_bound(group: Group, size: Tensor) -> Tensor:
    return group["lr"] * (size.clamp(min=_SMALLEST_SIZE) + group["weight_decay"] * size)


def _root_mean_square(move: Tensor) -> Tensor:
    return move.square().mean().sqrt()


CODE = OptimizerCode(_build, _first_update_bound, norm=_root_mean_square)
