"""AdamW with its state in 8 bits (Dettmers et al. 2022), from bitsandbytes."""

from bitsandbytes.optim import AdamW8bit
from torch.optim import Optimizer

from trainable.config import Recipe
from trainable.optim import Group, OptimizerCode


def _build(groups: list[Group], recipe: Recipe) -> Optimizer:
    return AdamW8bit(groups, betas=recipe.betas, eps=recipe.adam_epsilon, weight_decay=recipe.weight_decay)


CODE = OptimizerCode(_build)
