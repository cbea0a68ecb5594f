"""LoKr (Yeh et al. 2024): a linear layer's update is the Kronecker product of two small matrices, w1 and w2.

peft builds it. w2 is itself of low rank, unless the rank is at least half of its longer side.
"""

from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from typing import Any

import torch
from peft import LoKrConfig, LoKrModel
from peft.tuners.lokr.layer import LoKrLayer, factorization
from torch import Tensor, nn

from trainable.config import Recipe
from trainable.formats.kohya import KohyaFile, base_model_marks, lokr_to_kohya
from trainable.methods.lora import disabled, weights_in_fp32
from trainable.models.layers import lora_targets, targeted
from trainable.models.model import Model
from trainable.models.source import ModelSource
from trainable.registry.families import Family

_NEAR_SQUARE = -1  # as peft's factor


class Lokr:
    """The adapter of a LoKr, on each of a model's denoisers."""

    bypass = None

    def __init__(self, model: Model, recipe: Recipe) -> None:
        self.tuners: list[LoKrModel] = []
        self.parameters: dict[str, nn.Parameter] = {}
        self.scales: dict[str, float] = {}  # by the name of each w1
        for part, denoiser in model.denoisers.items():
            config = LoKrConfig(
                r=recipe.lora_rank,
                decompose_factor=recipe.lokr_factor or _NEAR_SQUARE,
                target_modules=lora_targets(denoiser, model.family, recipe),
                init_weights="lycoris",
            )
            self.tuners.append(LoKrModel(denoiser, config, "default").eval())
            self.parameters |= weights_in_fp32(model, part)
            for name, layer in denoiser.named_modules():
                if isinstance(layer, LoKrLayer):
                    # As in the trainers that LoKr comes from, alpha counts only where there is a rank to divide by.
                    scale = 1.0 if "default" in layer.lokr_w2 else recipe.lora_scale
                    layer.scaling["default"] = self.scales[f"{part}.{name}.lokr_w1"] = scale
                    layer.forward = partial(_without_the_product, layer)

    def export(self) -> dict[str, Tensor]:
        """The scale is folded into w1, since loaders disagree on when alpha applies."""
        return {name: weight.detach() * self.scales.get(name, 1.0) for name, weight in self.parameters.items()}

    @torch.no_grad()
    def load(self, exported: dict[str, Tensor]) -> None:
        for name, weight in self.parameters.items():
            weight.copy_(exported[name] / self.scales.get(name, 1.0))

    def switched_off(self) -> AbstractContextManager[None]:
        """Inside it, the model answers as the base model does."""
        return disabled(self.tuners)

    def detach(self) -> None:
        for tuner in self.tuners:
            tuner.unload()


attach = Lokr


class StoredLokr:
    """A LoKr to draw with, in the shapes of some stored weights. peft would choose the factors' shapes itself."""

    bypass = None

    def __init__(self, model: Model, like: Mapping[str, Tensor]) -> None:
        self.parameters = {
            name: nn.Parameter(torch.zeros_like(weight, device=model.device), requires_grad=False)
            for name, weight in like.items()
        }
        self._hooks = ExitStack()
        for name in like:
            if name.endswith(".lokr_w1"):
                layer = name.removesuffix(".lokr_w1")
                part, _, path = layer.partition(".")
                hook = partial(self._with_the_update, layer)
                self._hooks.enter_context(model.parts[part].get_submodule(path).register_forward_hook(hook))

    def export(self) -> dict[str, Tensor]:
        return {name: weight.detach() for name, weight in self.parameters.items()}

    def load(self, exported: dict[str, Tensor]) -> None:
        for name, weight in self.parameters.items():
            weight.copy_(exported[name])

    def detach(self) -> None:
        self._hooks.close()

    def _with_the_update(self, layer: str, _: nn.Module, inputs: tuple[Tensor, ...], frozen: Tensor) -> Tensor:
        w2: Tensor | None = self.parameters.get(f"{layer}.lokr_w2")
        if w2 is None:
            w2 = self.parameters[f"{layer}.lokr_w2_a"] @ self.parameters[f"{layer}.lokr_w2_b"]
        return frozen + _times_the_product(inputs[0].to(frozen.dtype), self.parameters[f"{layer}.lokr_w1"], w2)


def highest_lokr_rank(weights: Mapping[str, Tensor]) -> int:
    """The highest rank that any layer's w2 can have."""
    return max(min(weight.shape) for name, weight in weights.items() if name.endswith((".lokr_w2", ".lokr_w2_b")))


def _without_the_product(layer: Any, inputs: Tensor) -> Tensor:
    """The output of one of peft's layers. peft would build the product, which is as large as the frozen weight."""
    frozen = layer.base_layer(inputs)
    if layer.disable_adapters:
        return frozen
    w1 = layer.lokr_w1["default"] * layer.scaling["default"]
    is_whole = "default" in layer.lokr_w2
    w2 = layer.lokr_w2["default"] if is_whole else layer.lokr_w2_a["default"] @ layer.lokr_w2_b["default"]
    return frozen + _times_the_product(inputs.to(frozen.dtype), w1, w2)


def _times_the_product(inputs: Tensor, w1: Tensor, w2: Tensor) -> Tensor:
    """What a linear layer of weight w1 ⊗ w2 would answer, by (w1 ⊗ w2) vec(X) = vec(w1 X w2ᵀ)."""
    rows = inputs.unflatten(-1, (w1.shape[1], w2.shape[1]))
    return (w1.to(inputs.dtype) @ (rows @ w2.to(inputs.dtype).T)).flatten(-2)


def count_weights(denoiser: Any, source: ModelSource, recipe: Recipe) -> int:
    factor, rank, total = recipe.lokr_factor or _NEAR_SQUARE, recipe.lora_rank, 0
    for layer in targeted(denoiser, lora_targets(denoiser, source.family, recipe)).values():
        (w1_rows, rows), (w1_columns, columns) = (factorization(side, factor) for side in layer.weight.shape)
        is_whole = rank >= max(rows, columns) / 2
        total += w1_rows * w1_columns + (rows * columns if is_whole else rank * (rows + columns))
    return total * len(source.denoisers)


def to_kohya(exported: dict[str, Any], family: Family, recipe: Recipe) -> KohyaFile:
    metadata = {"ss_network_module": "lycoris.kohya", "ss_network_dim": str(recipe.lora_rank)}
    return KohyaFile(lokr_to_kohya(exported, family), metadata | base_model_marks(exported, family))
