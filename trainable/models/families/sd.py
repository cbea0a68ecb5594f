"""Stable Diffusion 1.x and 2.x."""

from typing import Any

import torch
from PIL.Image import Image
from torch import Tensor, nn

from trainable.config import Recipe
from trainable.models.families import Request, Tensors, stages
from trainable.models.noise import Diffusion
from trainable.models.parts import Parts

Process = Diffusion
collate = stages.stack
encode_image = stages.encode_latents


def encode_prompts(parts: Parts, prompts: list[str]) -> Tensors:
    return {"clip": stages.run_clip(parts, "text_encoder", prompts).last_hidden_state}


def predict(denoiser: nn.Module, noisy: Tensor, timesteps: Tensor, given: Tensors, recipe: Recipe) -> Tensor:
    return denoiser(noisy, timesteps, encoder_hidden_states=given["clip"]).sample


def blank_inputs(config: Any, side: int) -> Tensors:
    return {
        "noisy": torch.empty(1, config.out_channels, side, side),
        "clip": torch.empty(1, stages.CLIP_TOKENS, config.cross_attention_dim),
    }


def generate(pipeline: Any, request: Request, **options: Any) -> list[Image]:
    return stages.text_to_image(pipeline, request, lambda given: {"prompt_embeds": given["clip"]}, **options)
