"""Lion (Chen et al. 2023, algorithm 1)."""

from collections.abc import Callable, Iterable
from functools import partial
from importlib.util import find_spec
from operator import is_not
from typing import Any

import torch
from torch import Tensor

from trainable.models.compiling import has_a_compiler
from trainable.optim import OptimizerCode

Update = Callable[[float, float, float, float], None]  # takes the rate, both betas, and the share that decay keeps


class Lion(torch.optim.Optimizer):
    """Moves each weight by the sign of its momentum. `triton` picks the kernel, which CUDA tensors get by default."""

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
        self.uses_triton = triton
        self._updates: dict[int, tuple[list[Tensor | None], Update]] = {}  # by group, with the gradients that it reads

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._updates.clear()  # which hold the momenta that this has replaced

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for number, group in enumerate(self.param_groups):
            gradients = [weight.grad for weight in group["params"]]
            known_gradients, update = self._updates.get(number, ([], None))
            if update is None or any(map(is_not, gradients, known_gradients)):
                update = self._update_of(group)
                self._updates[number] = gradients, update
            beta1, beta2 = group["betas"]
            update(group["lr"], beta1, beta2, 1 - group["lr"] * group["weight_decay"])

    def _update_of(self, group: dict[str, Any]) -> Update:
        """Gathers a group's tensors once, since for a LoRA that takes longer than to update them."""
        weights = [weight for weight in group["params"] if weight.grad is not None]
        if not weights:
            return lambda *_: None
        for weight in weights:
            if weight not in self.state:
                self.state[weight]["exp_avg"] = torch.zeros_like(weight)
        gradients = [weight.grad for weight in weights]
        momenta = [self.state[weight]["exp_avg"] for weight in weights]
        if not self.uses_triton:
            return partial(_foreach_update, weights, gradients, momenta)
        from trainable.optim.lion_kernel import KernelUpdate

        return KernelUpdate(weights, gradients, momenta)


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
