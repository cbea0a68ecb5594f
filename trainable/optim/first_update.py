"""Measures an optimizer's first update against the largest that it could rightly make."""

import torch
from torch import Tensor
from torch.optim import Optimizer

from trainable.optim import Group, OptimizerCode

# A full fine-tune has no room for a copy of its weights, so it watches some of each tensor, or a few whole ones.
_ELEMENTS, _WHOLE_TENSORS = 1024, 8


class FirstUpdate:
    """Remembers some weights from before an optimizer's first step, to measure that step."""

    def __init__(self, optimizer: Optimizer, code: OptimizerCode) -> None:
        self.groups, self.code = optimizer.param_groups, code
        self.before = [self._watched(group) for group in self.groups]

    def size(self) -> float:
        """The largest move since construction, as a multiple of the largest that the optimizer may make."""
        norm = self.code.norm or torch.abs
        sizes = []
        for group, watched in zip(self.groups, self.before, strict=True):
            for before, after in zip(watched, self._watched(group), strict=True):
                precision = torch.finfo(before.dtype)
                rounding = 2 * precision.eps * norm(before.abs()) + precision.tiny
                bound = self.code.first_update_bound(group, norm(before)) + rounding
                sizes.append((norm(after - before) / bound).max().item())
        return max(sizes)

    def _watched(self, group: Group) -> list[Tensor]:
        if self.code.norm:
            return [weight.detach().clone() for weight in group["params"][:_WHOLE_TENSORS]]
        return [torch.cat([weight.detach().flatten()[:_ELEMENTS] for weight in group["params"]])]
