"""Prodigy (Mishchenko and Defazio 2024), from its authors. It estimates a step size d, which the rate multiplies."""

from prodigyopt import Prodigy
from torch.optim import Optimizer

from trainable.config import Recipe
from trainable.optim import Group, OptimizerCode


def _build(groups: list[Group], recipe: Recipe) -> Optimizer:
    """With the two settings that its authors advise for diffusion models."""
    decayed = [group | {"weight_decay": recipe.weight_decay} for group in groups]  # as an argument, it is printed
    return Prodigy(
        decayed, betas=recipe.betas, eps=recipe.adam_epsilon, use_bias_correction=True, safeguard_warmup=True
    )


CODE = OptimizerCode(
    _build, lambda group, weights: group["d0"] * group["lr"] * (1 + group["weight_decay"] * weights.abs())
)
