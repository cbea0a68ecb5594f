"""Measures an optimizer's first update against the largest that it could rightly make."""

import torch
from torch import Tensor
from torch.optim import Optimizer

_SAMPLE = 1024  # elements a tensor: a full fine-tune has no room for a copy of its weights


class FirstUpdate:
    """Adam's and Lion's first step moves no weight by more than lr × (1 + weight decay × |weight|)."""

    def __init__(self, optimizer: Optimizer) -> None:
        self.groups = optimizer.param_groups
        self.before = [_sample(group["params"]) for group in self.groups]

    def size(self) -> float:
        """The largest move since construction, as a multiple of that bound."""
        sizes = []
        for group, before in zip(self.groups, self.before, strict=True):
            rounding = 2 * torch.finfo(before.dtype).eps * before.abs() + torch.finfo(before.dtype).tiny
            bound = group["lr"] * (1 + group["weight_decay"] * before.abs()) + rounding
            sizes.append(((_sample(group["params"]) - before).abs() / bound).max().item())
        return max(sizes)


def _sample(weights: list[Tensor]) -> Tensor:
    return torch.cat([weight.detach().flatten()[:_SAMPLE] for weight in weights])
