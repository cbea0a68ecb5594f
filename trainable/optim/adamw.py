"""AdamW (Loshchilov and Hutter 2019), from torch."""

from torch.optim import AdamW, Optimizer

from trainable.config import Recipe
from trainable.optim import Group, OptimizerCode


def _build(groups: list[Group], recipe: Recipe) -> Optimizer:
    # The fused step skips an overflow inside its kernel, where accelerate can't see it: it would pass for divergence.
    fused = recipe.mixed_precision != "fp16"
    return AdamW(
        groups,
        betas=recipe.betas,
        eps=recipe.adam_epsilon,
        weight_decay=recipe.weight_decay,
        amsgrad=recipe.amsgrad,
        fused=fused,
        foreach=not fused,
    )


CODE = OptimizerCode(_build)
