"""Muon (Jordan et al. 2024): momentum, made orthogonal. Unlike torch's, this one takes convolutions."""

from collections import defaultdict

import torch

MOMENTUM = 0.95


class Muon:
    """Steps `weights` by about as much as AdamW would at the same `rate` (Liu et al. 2025)."""

    def __init__(self, weights: list[torch.Tensor], rate: torch.Tensor) -> None:
        by_shape = defaultdict(list)  # weights of one shape share their kernel launches
        for weight in weights:
            by_shape[weight.shape].append(weight)
        self._groups = [(group, group[0].new_zeros(len(group), *shape)) for shape, group in by_shape.items()]
        self._rate = rate

    @torch.no_grad()
    def step(self) -> None:
        for weights, velocity in self._groups:
            gradient = torch.stack([weight.grad for weight in weights])
            velocity.lerp_(gradient, 1 - MOMENTUM)
            direction = _orthogonalize(gradient.lerp(velocity, MOMENTUM).flatten(2))
            update = direction * (self._rate * 0.2 * max(direction.shape[1:]) ** 0.5)
            torch._foreach_sub_(weights, update.contiguous().view_as(velocity).unbind())


def _orthogonalize(matrices: torch.Tensor) -> torch.Tensor:
    """Bring every singular value close to 1, by Newton–Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalize(matrices.mT).mT
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = matrices @ matrices.mT
        matrices = matrices.baddbmm(gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), matrices, beta=3.4445)
    return matrices
