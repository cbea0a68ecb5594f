"""Adafactor (Shazeer and Stern 2018), from torch."""

from torch.optim import Adafactor

from trainable.optim import OptimizerCode

# A step is the rate times the size of the weights, or the second of these if that is more. At 1, the rate is absolute,
# as diffusion trainers have it: a LoRA's B starts at zero, and would hardly move. The first is the paper's, rooted.
_EPSILONS = (1e-15, 1.0)

CODE = OptimizerCode(
    lambda groups, recipe: Adafactor(groups, eps=_EPSILONS, weight_decay=recipe.weight_decay),
    lambda group, size: group["lr"] * (size.clamp(min=1) + group["weight_decay"] * size),
    norm=lambda move: move.square().mean().sqrt(),
)
