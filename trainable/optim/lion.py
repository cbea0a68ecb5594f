"""Lion (Chen et al. 2023, algorithm 1)."""

from collections.abc import Callable, Iterable
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from trainable.models.compiling import has_a_compiler
from trainable.optim import OptimizerCode

Update = Callable[[list[Tensor], list[Tensor], list[Tensor], float, float, float, float], None]


class Lion(torch.optim.Optimizer):
    """`triton` picks the kernel; by default it is used for CUDA tensors."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-4,
        betas: tuple[float, float] = (0.9, 0.99),
        weight_decay: float = 0.0,
        triton: bool | None = None,
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "weight_decay": weight_decay})
        if triton is None:
            triton = self.param_groups[0]["params"][0].is_cuda and triton_can_compile()
        self.updates: list[Update] = [_foreach_update] * len(self.param_groups)
        if triton:
            from trainable.optim.lion_kernel import KernelUpdate

            self.updates = [KernelUpdate() for _ in self.param_groups]

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group, update in zip(self.param_groups, self.updates, strict=True):
            weights = [weight for weight in group["params"] if weight.grad is not None]
            for weight in weights:
                if weight not in self.state:
                    self.state[weight]["exp_avg"] = torch.zeros_like(weight)
            if weights:
                gradients, momenta = (
                    [weight.grad for weight in weights],
                    [self.state[weight]["exp_avg"] for weight in weights],
                )
                beta1, beta2 = group["betas"]
                update(weights, gradients, momenta, group["lr"], beta1, beta2, 1 - group["lr"] * group["weight_decay"])


def triton_can_compile() -> bool:
    return bool(find_spec("triton")) and has_a_compiler()


def _foreach_update(
    weights: list[Tensor],
    gradients: list[Tensor],
    momenta: list[Tensor],
    lr: float,
    beta1: float,
    beta2: float,
    kept: float,
) -> None:
    directions = torch._foreach_lerp(momenta, gradients, 1 - beta1)
    torch._foreach_sign_(directions)
    torch._foreach_mul_(weights, kept)
    torch._foreach_add_(weights, directions, alpha=-lr)
    torch._foreach_lerp_(momenta, gradients, 1 - beta2)


CODE = OptimizerCode(lambda groups, recipe: Lion(groups, betas=recipe.betas, weight_decay=recipe.weight_decay))
