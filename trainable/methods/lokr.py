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

_NEAR_SQUARE = -1  # the factor that has peft split each side as evenly as it can
_ADAPTER = "default"  # peft's name for it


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
            self.tuners.append(LoKrModel(denoiser, config, _ADAPTER).eval())
            self.parameters |= weights_in_fp32(model, part)
            for name, layer in denoiser.named_modules():
                if isinstance(layer, LoKrLayer):
                    # As in the trainers that LoKr comes from, alpha counts only where there is a rank to divide by.
                    scale = 1.0 if _has_a_whole_w2(layer) else recipe.lora_scale
                    layer.scaling[_ADAPTER] = scale
                    self.scales[f"{part}.{name}.lokr_w1"] = scale
                    layer.forward = partial(_without_the_product, layer)

    def export(self) -> dict[str, Tensor]:
        """Returns the weights with the scale folded into w1, since loaders disagree on when alpha applies."""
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
                part, _, name_in_the_part = layer.partition(".")
                module = model.parts[part].get_submodule(name_in_the_part)
                self._hooks.enter_context(module.register_forward_hook(partial(self._add_the_update, layer)))

    def export(self) -> dict[str, Tensor]:
        return {name: weight.detach() for name, weight in self.parameters.items()}

    def load(self, exported: dict[str, Tensor]) -> None:
        for name, weight in self.parameters.items():
            weight.copy_(exported[name])

    def detach(self) -> None:
        self._hooks.close()

    def _add_the_update(self, layer: str, _: nn.Module, inputs: tuple[Tensor, ...], frozen_output: Tensor) -> Tensor:
        w1 = self.parameters[f"{layer}.lokr_w1"]
        w2: Tensor | None = self.parameters.get(f"{layer}.lokr_w2")
        if w2 is None:
            w2 = self.parameters[f"{layer}.lokr_w2_a"] @ self.parameters[f"{layer}.lokr_w2_b"]
        return frozen_output + _kronecker_linear(inputs[0].to(frozen_output.dtype), w1, w2)


def highest_lokr_rank(weights: Mapping[str, Tensor]) -> int:
    """Returns the highest rank that any layer's w2 can have."""
    return max(min(weight.shape) for name, weight in weights.items() if name.endswith((".lokr_w2", ".lokr_w2_b")))


def _has_a_whole_w2(layer: Any) -> bool:
    return _ADAPTER in layer.lokr_w2


def _without_the_product(layer: Any, inputs: Tensor) -> Tensor:
    """Runs one of peft's layers. Its own `forward` would build the product, which is as large as the frozen weight."""
    frozen_output = layer.base_layer(inputs)
    if layer.disable_adapters:
        return frozen_output
    w1 = layer.lokr_w1[_ADAPTER] * layer.scaling[_ADAPTER]
    w2 = layer.lokr_w2[_ADAPTER] if _has_a_whole_w2(layer) else layer.lokr_w2_a[_ADAPTER] @ layer.lokr_w2_b[_ADAPTER]
    return frozen_output + _kronecker_linear(inputs.to(frozen_output.dtype), w1, w2)


def _kronecker_linear(inputs: Tensor, w1: Tensor, w2: Tensor) -> Tensor:
    """Returns what a linear layer of weight w1 ⊗ w2 would, by (w1 ⊗ w2) vec(X) = vec(w1 X w2ᵀ)."""
    x = inputs.unflatten(-1, (w1.shape[1], w2.shape[1]))
    return (w1.to(inputs.dtype) @ (x @ w2.to(inputs.dtype).T)).flatten(-2)


def count_weights(denoiser: Any, source: ModelSource, recipe: Recipe) -> int:
    factor = recipe.lokr_factor or _NEAR_SQUARE
    layers = targeted(denoiser, lora_targets(denoiser, source.family, recipe))
    in_one_denoiser = sum(_weights_for(layer.weight.shape, factor, recipe.lora_rank) for layer in layers.values())
    return in_one_denoiser * len(source.denoisers)


def _weights_for(shape: torch.Size, factor: int, rank: int) -> int:
    """Counts the weights that peft gives the LoKr of a layer of this shape."""
    outputs, inputs = shape
    w1_rows, w2_rows = factorization(outputs, factor)
    w1_columns, w2_columns = factorization(inputs, factor)
    w2_is_whole = rank >= max(w2_rows, w2_columns) / 2
    in_w2 = w2_rows * w2_columns if w2_is_whole else rank * (w2_rows + w2_columns)
    return w1_rows * w1_columns + in_w2


def to_kohya(exported: dict[str, Any], family: Family, recipe: Recipe) -> KohyaFile:
    metadata = {"ss_network_module": "lycoris.kohya", "ss_network_dim": str(recipe.lora_rank)}
    return KohyaFile(lokr_to_kohya(exported, family), metadata | base_model_marks(exported, family))
