"""Prodigy (Mishchenko and Defazio 2024), from its authors. It estimates a step size d, which the rate multiplies."""

from prodigyopt import Prodigy
from torch import Tensor
from torch.optim import Optimizer

from trainable.config import Recipe
from trainable.optim import Group, OptimizerCode


def _build(groups: list[Group], recipe: Recipe) -> Optimizer:
    """Builds it with the bias correction and the safe warm-up that its authors advise for diffusion models."""
    # Given the decay as an argument, Prodigy would print a line.
    decayed = [group | {"weight_decay": recipe.weight_decay} for group in groups]
    return Prodigy(
        decayed, betas=recipe.betas, eps=recipe.adam_epsilon, use_bias_correction=True, safeguard_warmup=True
    )


def _first_update_bound(group: Group, weights: Tensor) -> Tensor:
    return group["d0"] * group["lr"] * (1 + group["weight_decay"] * weights.abs())


CODE = OptimizerCode(_build, _first_update_bound)
