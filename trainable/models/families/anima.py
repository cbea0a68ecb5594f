"""Anima: Cosmos's denoiser on Qwen-Image's latents. diffusers has only a modular pipeline for it."""

from types import SimpleNamespace
from typing import Any

import torch
from diffusers.models.transformers import transformer_cosmos
from diffusers.modular_pipelines.anima import encoders, modular_blocks_anima
from PIL.Image import Image
from torch import Tensor

from trainable.config import Recipe
from trainable.models.families import Request, Tensors, modular, qwen_image, stages
from trainable.models.noise import FlowMatching
from trainable.models.parts import Parts

_TEXT_TOKENS = 512  # it attends to the padding too


def _resize_mask(mask: Tensor, size: list[int], interpolation: None) -> Tensor:
    return torch.nn.functional.interpolate(mask, size)


# The denoiser needs torchvision only to resize a mask that is all zeros. This stands in where it isn't installed.
if not hasattr(transformer_cosmos, "transforms"):
    transformer_cosmos.transforms = SimpleNamespace(
        InterpolationMode=SimpleNamespace(NEAREST=None), functional=SimpleNamespace(resize=_resize_mask)
    )

Process = FlowMatching
collate = stages.stack
encode_image = qwen_image.encode_image


def encode_prompts(parts: Parts, prompts: list[str]) -> Tensors:
    """Runs the text conditioner after the encoder. It is frozen, so its output can be cached too."""
    encoded = encoders.AnimaTextEncoderStep.encode_prompt(
        SimpleNamespace(**parts), prompts, prepare_unconditional_embeds=False, device=parts["text_encoder"].device
    )
    text = parts["text_conditioner"](
        source_hidden_states=encoded["qwen_prompt_embeds"],
        source_attention_mask=encoded["qwen_attention_mask"],
        target_input_ids=encoded["t5_input_ids"],
        target_attention_mask=encoded["t5_attention_mask"],
    )
    return {"text": text}


def predict(denoiser: Any, noisy: Tensor, timesteps: Tensor, given: Tensors, recipe: Recipe) -> Tensor:
    output = denoiser(
        hidden_states=noisy[:, :, None],  # a clip of one frame
        timestep=timesteps / 1000,
        encoder_hidden_states=given["text"],
        padding_mask=noisy.new_zeros(1, 1, *noisy.shape[-2:]),
    )
    return output.sample[:, :, 0]


def blank_inputs(config: Any, side: int) -> Tensors:
    return {
        "noisy": torch.empty(1, config.in_channels, side, side),
        "text": torch.empty(1, _TEXT_TOKENS, config.text_embed_dim),
    }


def generate(pipeline: Any, request: Request, guidance_scale: float | None = None, **options: Any) -> list[Image]:
    steps = dict(modular_blocks_anima.AnimaCoreDenoiseStep().sub_blocks, decode=modular_blocks_anima.AnimaDecodeStep())
    del steps["text_conditioning"]  # `encode_prompts` has done that
    texts = {"prompt_embeds": request.given["text"], "negative_prompt_embeds": request.negative["text"]}
    return modular.draw_by_steps(pipeline, steps, request.size, guidance_scale, **texts, **options)
