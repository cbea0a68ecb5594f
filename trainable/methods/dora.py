"""DoRA (Liu et al. 2024): a LoRA that also trains the length of each row of the weights, through peft."""

from typing import Any, ClassVar

from trainable.config import Recipe
from trainable.methods import lora
from trainable.models.layers import lora_targets, targeted
from trainable.models.source import ModelSource
from trainable.registry.families import Family


class Dora(lora.Lora):
    """The adapter of a DoRA, which always runs through peft's own layers."""

    peft_options: ClassVar[dict[str, Any]] = {"use_dora": True}


attach = Dora


def count_weights(denoiser: Any, source: ModelSource, recipe: Recipe) -> int:
    layers = targeted(denoiser, lora_targets(denoiser, source.family, recipe)).values()
    rows = sum(len(layer.weight) for layer in layers)
    return lora.count_weights(denoiser, source, recipe) + rows * len(source.denoisers)


def to_kohya(exported: dict[str, Any], family: Family, recipe: Recipe) -> None:
    return None
