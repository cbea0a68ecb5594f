"""LoKr (Yeh et al. 2024): a linear layer's update is the Kronecker product of two small matrices, w1 and w2.

peft builds it. w2 is itself of low rank, unless the rank is at least half of its longer side.
"""

from contextlib import AbstractContextManager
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


def _without_the_product(layer: Any, inputs: Tensor) -> Tensor:
    """A layer's output, by (w1 ⊗ w2) vec(X) = vec(w1 X w2ᵀ).

    peft would build the product, which is as large as the frozen weight, and needs that weight's shape.
    """
    frozen = layer.base_layer(inputs)
    if layer.disable_adapters:
        return frozen
    w1 = layer.lokr_w1["default"] * layer.scaling["default"]
    is_whole = "default" in layer.lokr_w2
    w2 = layer.lokr_w2["default"] if is_whole else layer.lokr_w2_a["default"] @ layer.lokr_w2_b["default"]
    rows = inputs.to(frozen.dtype).unflatten(-1, (w1.shape[1], w2.shape[1]))
    return frozen + (w1.to(frozen.dtype) @ (rows @ w2.to(frozen.dtype).T)).flatten(-2)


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
