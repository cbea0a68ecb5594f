"""Stable Diffusion XL."""

from dataclasses import replace
from typing import Any

import torch
from PIL.Image import Image
from torch import Tensor, nn

from trainable.config import Recipe
from trainable.data.images import Picture
from trainable.models.families import Request, Tensors, sd, stages
from trainable.models.parts import Parts

_TIME_IDS = 6  # the original size, the corner of the crop and the final size, of two numbers each

Process = sd.Process
collate = stages.stack


def encode_image(parts: Parts, picture: Picture) -> Tensors:
    time_ids = [*picture.original_size, *picture.crop, picture.image.height, picture.image.width]
    return {**stages.encode_latents(parts, picture), "time_ids": torch.tensor(time_ids, dtype=torch.float32)}


def encode_prompts(parts: Parts, prompts: list[str]) -> Tensors:
    clip_l = stages.run_clip(parts, "text_encoder", prompts)
    clip_g = stages.run_clip(parts, "text_encoder_2", prompts)
    return {
        "clip": torch.cat([clip_l.hidden_states[-2], clip_g.hidden_states[-2]], dim=-1),
        "pooled": clip_g.text_embeds,
    }


def predict(denoiser: nn.Module, noisy: Tensor, timesteps: Tensor, given: Tensors, recipe: Recipe) -> Tensor:
    added = {"text_embeds": given["pooled"], "time_ids": given["time_ids"]}
    return denoiser(noisy, timesteps, encoder_hidden_states=given["clip"], added_cond_kwargs=added).sample


def blank_inputs(config: Any, side: int) -> Tensors:
    pooled_width = config.projection_class_embeddings_input_dim - _TIME_IDS * config.addition_time_embed_dim
    added = {"pooled": torch.empty(1, pooled_width), "time_ids": torch.empty(1, _TIME_IDS)}
    return sd.blank_inputs(config, side) | added


def generate(pipeline: Any, request: Request, **options: Any) -> list[Image]:
    def embeddings(given: Tensors) -> Tensors:
        return {"prompt_embeds": given["clip"], "pooled_prompt_embeds": given["pooled"]}

    if pipeline.config.force_zeros_for_empty_prompt and not request.has_negative_prompt:
        zeros = {name: torch.zeros_like(tensor) for name, tensor in request.negative.items()}
        request = replace(request, negative=zeros)
    return stages.text_to_image(pipeline, request, embeddings, **options)
