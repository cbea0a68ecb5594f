"""Flux.1."""

from typing import Any

import torch
from PIL.Image import Image
from torch import Tensor

from trainable.config import Recipe
from trainable.models.families import Request, Tensors, stages
from trainable.models.noise import FlowMatching
from trainable.models.parts import Parts
from trainable.registry.families import FAMILIES

_T5_TOKENS = FAMILIES["flux"].encoders[-1].tokens

Process = FlowMatching
collate = stages.stack
encode_image = stages.encode_latents


def encode_prompts(parts: Parts, prompts: list[str]) -> Tensors:
    if "text_encoder" not in parts:  # T5 is loaded in a phase of its own
        return stages.run_t5(parts, "text_encoder_2", prompts, _T5_TOKENS)
    return {"pooled": stages.run_clip(parts, "text_encoder", prompts).pooler_output}


def predict(denoiser: Any, noisy: Tensor, timesteps: Tensor, given: Tensors, recipe: Recipe) -> Tensor:
    images = [noisy, *stages.sources_in(given)]
    output = denoiser(
        hidden_states=stages.joined_tokens(images),
        timestep=timesteps / 1000,
        guidance=torch.full_like(timesteps, recipe.guidance_scale) if denoiser.config.guidance_embeds else None,
        pooled_projections=given["pooled"],
        encoder_hidden_states=given["t5"],
        txt_ids=noisy.new_zeros(given["t5"].shape[1], 3),
        img_ids=stages.image_positions(images),
    )
    return stages.latents_from_tokens(output.sample, noisy)


def blank_inputs(config: Any, side: int) -> Tensors:
    return {
        "noisy": stages.blank_latents(config, side),
        "t5": torch.empty(1, _T5_TOKENS, config.joint_attention_dim),
        "pooled": torch.empty(1, config.pooled_projection_dim),
    }


def generate(pipeline: Any, request: Request, **options: Any) -> list[Image]:
    embeddings = {"prompt_embeds": request.given["t5"], "pooled_prompt_embeds": request.given["pooled"]}
    return pipeline(**embeddings, height=request.size, width=request.size, **options).images
