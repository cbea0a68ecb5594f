"""Muon (Jordan et al. 2024), from torch, with its steps scaled to the size of AdamW's (Liu et al. 2025)."""

import math

from torch import Tensor, linalg
from torch.optim import Muon

from trainable.optim import OptimizerCode

_LARGEST_SINGULAR_VALUE = 1.25  # that its rough orthogonalisation leaves


def _norm(move: Tensor) -> Tensor:
    return linalg.matrix_norm(move, 2) / (0.2 * math.sqrt(max(move.shape)) * _LARGEST_SINGULAR_VALUE)


CODE = OptimizerCode(
    lambda groups, recipe: Muon(
        groups, momentum=recipe.beta1, weight_decay=recipe.weight_decay, adjust_lr_fn="match_rms_adamw"
    ),
    norm=_norm,
)
