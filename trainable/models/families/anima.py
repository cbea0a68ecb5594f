"""Anima: Cosmos's denoiser on Qwen-Image's latents. diffusers has only a modular pipeline for it."""

from types import SimpleNamespace
from typing import Any

import torch
from diffusers import ClassifierFreeGuidance
from diffusers.models.transformers import transformer_cosmos
from diffusers.modular_pipelines import SequentialPipelineBlocks
from diffusers.modular_pipelines.anima import encoders, modular_blocks_anima
from PIL.Image import Image
from torch import Tensor

from trainable.config import Recipe
from trainable.models.families import Request, Tensors, qwen_image, stages
from trainable.models.noise import FlowMatching
from trainable.models.parts import Parts

_TEXT_TOKENS = 512  # it attends to the padding too

# The denoiser needs torchvision for one thing, which is to resize a mask that is all zeros.
vars(transformer_cosmos).setdefault(
    "transforms",
    SimpleNamespace(
        InterpolationMode=SimpleNamespace(NEAREST=None),
        functional=SimpleNamespace(
            resize=lambda mask, size, interpolation: torch.nn.functional.interpolate(mask, size)
        ),
    ),
)

Process = FlowMatching
collate = stages.stack
encode_image = qwen_image.encode_image


def encode_prompts(parts: Parts, prompts: list[str]) -> Tensors:
    """Through the text conditioner too, which is frozen."""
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
        hidden_states=noisy[:, :, None],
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
    """By the stock pipeline's own steps, from the first that comes after the text."""
    steps = dict(modular_blocks_anima.AnimaCoreDenoiseStep().sub_blocks, decode=modular_blocks_anima.AnimaDecodeStep())
    del steps["text_conditioning"]
    drawing = SequentialPipelineBlocks.from_blocks_dict(steps).init_pipeline()
    drawing.update_components(transformer=pipeline.transformer, vae=pipeline.vae, scheduler=pipeline.scheduler)
    if guidance_scale is not None:  # in other pipelines, any scale up to 1 means none
        drawing.update_components(guider=ClassifierFreeGuidance(max(guidance_scale, 1)))
    drawing.set_progress_bar_config(disable=True)
    text = {"prompt_embeds": request.given["text"], "negative_prompt_embeds": request.negative["text"]}
    return drawing(**text, height=request.size, width=request.size, output="images", **options)
