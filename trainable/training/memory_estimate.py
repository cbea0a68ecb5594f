"""How much memory a trial needs, from the model's configs alone."""

import re
from typing import Any

import torch

from trainable.config import Recipe
from trainable.methods import method_code
from trainable.models.families import family_code
from trainable.models.layers import hollow_denoiser
from trainable.models.phases import frozen_dtype
from trainable.models.source import ModelSource
from trainable.registry.optimizers import OPTIMIZERS

_CUDA_OVERHEAD = 2**30
_WEIGHT_AND_GRADIENT_BYTES = 8


def memory_estimate(source: ModelSource, recipe: Recipe, resolution: int) -> int:
    """Bytes for one image at a time: weights, optimizer, and what autograd keeps in a pass on the meta device."""
    denoiser = hollow_denoiser(source)
    frozen = 0 if recipe.method_spec.whole_model else denoiser.num_parameters()
    trained = method_code(recipe).count_weights(denoiser, source.family, recipe)
    return (
        _CUDA_OVERHEAD
        + frozen * frozen_dtype(recipe).itemsize
        + trained * (_WEIGHT_AND_GRADIENT_BYTES + OPTIMIZERS[recipe.optimizer].state_bytes)
        + _activations(source, denoiser, recipe, resolution) * (4 if recipe.mixed_precision == "no" else 2)
    )


def _activations(source: ModelSource, denoiser: Any, recipe: Recipe, resolution: int) -> int:
    """Counts every layer's output; with checkpointing, each block's output and the layers of the largest block."""
    code = family_code(source.family)
    outputs: dict[str, int] = {}
    for name, module in denoiser.named_modules():
        if not any(module.children()) and not isinstance(module, torch.nn.Dropout):
            module.register_forward_hook(
                lambda _, __, out, name=name: outputs.update({name: out.numel()} if torch.is_tensor(out) else {})
            )
    with torch.device("meta"):
        given = code.blank_inputs(denoiser.config, resolution // source.vae_factor)
        code.predict(denoiser, given["noisy"], torch.empty(1), given, recipe)
    if not recipe.gradient_checkpointing:
        return sum(outputs.values())
    blocks: dict[str, list[int]] = {}
    for name, size in outputs.items():
        block = re.match(r".*(?:transformer_blocks|resnets|attentions)\.\d+", name)
        blocks.setdefault(block[0] if block else name, []).append(size)
    return sum(sizes[-1] for sizes in blocks.values()) + max(map(sum, blocks.values()))
