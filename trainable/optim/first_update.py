"""Measures an optimizer's first update against the largest that it could rightly make."""

import torch
from torch import Tensor
from torch.optim import Optimizer

from trainable.optim import OptimizerCode

_SAMPLE = 1024  # elements a tensor: a full fine-tune has no room for a copy of its weights


class FirstUpdate:
    def __init__(self, optimizer: Optimizer, code: OptimizerCode) -> None:
        self.groups, self.bound = optimizer.param_groups, code.first_update_bound
        self.before = [_sample(group["params"]) for group in self.groups]

    def size(self) -> float:
        """The largest move since construction, as a multiple of that bound."""
        sizes = []
        for group, before in zip(self.groups, self.before, strict=True):
            rounding = 2 * torch.finfo(before.dtype).eps * before.abs() + torch.finfo(before.dtype).tiny
            bound = self.bound(group, before) + rounding
            sizes.append(((_sample(group["params"]) - before).abs() / bound).max().item())
        return max(sizes)


def _sample(weights: list[Tensor]) -> Tensor:
    return torch.cat([weight.detach().flatten()[:_SAMPLE] for weight in weights])
