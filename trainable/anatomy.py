"""What a model's configs tell without its weights: whether LoRA targets match, and how much memory a trial needs."""

import re
from typing import Any

import torch

from trainable.config import Recipe
from trainable.loading import part_class
from trainable.model_source import ModelSource

STATE_BYTES = {"adamw": 8, "adamw_8bit": 2, "lion": 4}  # a trained weight, beside 8 for itself and its gradient
_CUDA_OVERHEAD = 2**30


def hollow_denoiser(source: ModelSource) -> Any:
    with torch.device("meta"):
        return part_class(source, source.family.denoiser).from_config(source.denoiser_config)


def targeted(denoiser: Any, targets: list[str] | str) -> dict[str, torch.nn.Module]:
    """peft's rule: an expression matches a whole module name, and a listed name its end."""
    pattern = targets if isinstance(targets, str) else rf"(.*\.)?({'|'.join(map(re.escape, targets))})"
    return {name: module for name, module in denoiser.named_modules() if re.fullmatch(pattern, name)}


def target_fault(denoiser: Any, targets: list[str] | str) -> str | None:
    for target in [targets] if isinstance(targets, str) else [[name] for name in targets]:
        modules = targeted(denoiser, target)
        if not modules:
            example = next(iter(targeted(denoiser, ["to_q"])), "to_q")
            return (
                f"{target if isinstance(target, str) else target[0]!r} matches no layer. "
                f"Their names are like {example}; an expression must match a whole name."
            )
        if wrong := [
            name for name, module in modules.items() if not isinstance(module, torch.nn.Linear | torch.nn.Conv2d)
        ]:
            return f"matches {wrong[0]}, which is neither a linear nor a convolutional layer."
    return None


def memory_estimate(source: ModelSource, recipe: Recipe, resolution: int) -> int:
    """Bytes for one image at a time: weights, optimizer, and what autograd keeps in a pass on the meta device."""
    denoiser = hollow_denoiser(source)
    weights = sum(parameter.numel() for parameter in denoiser.parameters())
    width = 4 if recipe.mixed_precision == "no" else 2
    state = 8 + STATE_BYTES[recipe.optimizer]
    if recipe.method == "full":
        held = weights * state
    else:
        layers: Any = targeted(denoiser, recipe.lora_targets or source.family.lora_targets).values()
        adapter = sum(recipe.lora_rank * (layer.weight[0].numel() + len(layer.weight)) for layer in layers)
        held = weights * width + adapter * state
    return _CUDA_OVERHEAD + held + width * _activations(source, denoiser, recipe, resolution)


def _activations(source: ModelSource, denoiser: Any, recipe: Recipe, resolution: int) -> int:
    """Counts every layer's output; with checkpointing, each block's output and the layers of the largest block."""
    config, side = denoiser.config, resolution // source.vae_factor
    outputs: dict[str, int] = {}
    for name, module in denoiser.named_modules():
        if not any(module.children()) and not isinstance(module, torch.nn.Dropout):
            module.register_forward_hook(
                lambda _, __, out, name=name: outputs.update({name: out.numel()} if torch.is_tensor(out) else {})
            )
    with torch.device("meta"):
        text_width = config.get("joint_attention_dim") or config.get("cross_attention_dim") or 1
        added = config.get("projection_class_embeddings_input_dim") or 0
        given = {
            "clip": torch.empty(1, 77, text_width),
            "t5": torch.empty(1, 512, text_width),
            "pooled": torch.empty(
                1, config.get("pooled_projection_dim") or added - 6 * (config.get("addition_time_embed_dim") or 0)
            ),
            "time_ids": torch.empty(1, 6),
            "source": torch.empty(1, 4, side, side),
        }
        channels = 16 if source.family.flow else config.out_channels
        source.family.code.predict(denoiser, torch.empty(1, channels, side, side), torch.empty(1), given, recipe)
    if not recipe.gradient_checkpointing:
        return sum(outputs.values())
    blocks: dict[str, list[int]] = {}
    for name, size in outputs.items():
        block = re.match(r".*(?:transformer_blocks|resnets|attentions)\.\d+", name)
        blocks.setdefault(block[0] if block else name, []).append(size)
    return sum(sizes[-1] for sizes in blocks.values()) + max(map(sum, blocks.values()))
