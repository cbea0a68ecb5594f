"""Muon (Jordan et al. 2024), from torch, with its steps scaled to the size of AdamW's (Liu et al. 2025)."""

import math

from torch import Tensor, linalg
from torch.optim import Muon, Optimizer

from trainable.config import Recipe
from trainable.optim import Group, OptimizerCode

_LARGEST_SINGULAR_VALUE = 1.25  # that its rough orthogonalisation leaves
_ADAMW_STEP = 0.2  # the root mean square that `match_rms_adamw` scales a step to


def _build(groups: list[Group], recipe: Recipe) -> Optimizer:
    return Muon(groups, momentum=recipe.beta1, weight_decay=recipe.weight_decay, adjust_lr_fn="match_rms_adamw")


def _norm(move: Tensor) -> Tensor:
    """A matrix's largest singular value, as a share of the most that a step at a rate of 1 can have."""
    return linalg.matrix_norm(move, 2) / (_ADAMW_STEP * math.sqrt(max(move.shape)) * _LARGEST_SINGULAR_VALUE)


CODE = OptimizerCode(_build, norm=_norm)
