"""Stable Diffusion 3 and 3.5."""

from typing import Any

import torch
from torch import Tensor, nn

from trainable.config import Recipe
from trainable.models.families import Parts, Tensors, stages
from trainable.models.noise import FlowMatching
from trainable.registry.families import FAMILIES

_T5_TOKENS = FAMILIES["sd3"].encoders[-1].tokens

Process = FlowMatching
collate = stages.stack
encode_image = stages.encode_latents
generate = stages.text_to_image


def encode_prompts(parts: Parts, prompts: list[str]) -> Tensors:
    clips = [stages.run_clip(parts, name, prompts) for name in ("text_encoder", "text_encoder_2")]
    return {
        "clip": torch.cat([clip.hidden_states[-2] for clip in clips], dim=-1),
        "pooled": torch.cat([clip.text_embeds for clip in clips], dim=-1),
        **stages.run_t5(parts, "text_encoder_3", prompts, _T5_TOKENS),
    }


def predict(denoiser: Any, noisy: Tensor, timesteps: Tensor, given: Tensors, recipe: Recipe) -> Tensor:
    width = denoiser.config.joint_attention_dim
    clip = nn.functional.pad(given["clip"], (0, width - given["clip"].shape[-1]))
    t5 = given["t5"] if "t5" in given else clip.new_zeros(len(clip), _T5_TOKENS, width)  # SD3 may ship without T5
    return denoiser(
        hidden_states=noisy,
        timestep=timesteps,
        encoder_hidden_states=torch.cat([clip, t5], dim=1),
        pooled_projections=given["pooled"],
    ).sample


def blank_inputs(config: Any, side: int) -> Tensors:
    return {
        "noisy": torch.empty(1, config.in_channels, side, side),
        "clip": torch.empty(1, stages.CLIP_TOKENS, config.joint_attention_dim),
        "pooled": torch.empty(1, config.pooled_projection_dim),
    }
