"""Stable Diffusion 3 and 3.5."""

from typing import Any

import torch
from PIL.Image import Image
from torch import Tensor, nn

from trainable.config import Recipe
from trainable.models.families import Request, Tensors, stages
from trainable.models.noise import FlowMatching
from trainable.models.parts import Parts
from trainable.registry.families import FAMILIES

_T5_TOKENS = FAMILIES["sd3"].encoders[-1].tokens

Process = FlowMatching
collate = stages.stack
encode_image = stages.encode_latents


def encode_prompts(parts: Parts, prompts: list[str]) -> Tensors:
    if "text_encoder" not in parts:  # T5 is loaded in a phase of its own
        return stages.run_t5(parts, "text_encoder_3", prompts, _T5_TOKENS)
    clips = [stages.run_clip(parts, name, prompts) for name in ("text_encoder", "text_encoder_2")]
    return {
        "clip": torch.cat([clip.hidden_states[-2] for clip in clips], dim=-1),
        "pooled": torch.cat([clip.text_embeds for clip in clips], dim=-1),
    }


def predict(denoiser: Any, noisy: Tensor, timesteps: Tensor, given: Tensors, recipe: Recipe) -> Tensor:
    return denoiser(
        hidden_states=noisy,
        timestep=timesteps,
        encoder_hidden_states=_text_sequence(denoiser, given),
        pooled_projections=given["pooled"],
    ).sample


def blank_inputs(config: Any, side: int) -> Tensors:
    return {
        "noisy": torch.empty(1, config.in_channels, side, side),
        "clip": torch.empty(1, stages.CLIP_TOKENS, config.joint_attention_dim),
        "pooled": torch.empty(1, config.pooled_projection_dim),
    }


def generate(pipeline: Any, request: Request, **options: Any) -> list[Image]:
    def embeddings(given: Tensors) -> Tensors:
        return {"prompt_embeds": _text_sequence(pipeline.transformer, given), "pooled_prompt_embeds": given["pooled"]}

    return stages.text_to_image(pipeline, request, embeddings, **options)


def _text_sequence(denoiser: Any, given: Tensors) -> Tensor:
    """Joins the CLIPs' tokens, padded to T5's width, and T5's."""
    width = denoiser.config.joint_attention_dim
    clip = nn.functional.pad(given["clip"], (0, width - given["clip"].shape[-1]))
    t5 = given["t5"] if "t5" in given else clip.new_zeros(len(clip), _T5_TOKENS, width)  # SD3 may ship without T5
    return torch.cat([clip, t5], dim=1)
