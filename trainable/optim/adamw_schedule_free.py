"""Schedule-free AdamW (Defazio et al. 2024), from its authors. It trains at one point, and is scored at an average."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from schedulefree import AdamWScheduleFree
from torch.optim import Optimizer

from trainable.config import Recipe
from trainable.optim import Group, OptimizerCode


def _build(groups: list[Group], recipe: Recipe) -> Optimizer:
    training = [group | {"train_mode": True} for group in groups]
    return AdamWScheduleFree(training, betas=recipe.betas, eps=recipe.adam_epsilon, weight_decay=recipe.weight_decay)


@contextmanager
def _at_the_average(optimizer: Any) -> Iterator[None]:
    optimizer.eval()
    try:
        yield
    finally:
        optimizer.train()


CODE = OptimizerCode(_build, evaluating=_at_the_average)
