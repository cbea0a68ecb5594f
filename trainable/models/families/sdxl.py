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

Process = sd.Process
collate = stages.stack


def encode_image(parts: Parts, picture: Picture) -> Tensors:
    time_ids = [*picture.original_size, *picture.crop, picture.image.height, picture.image.width]
    return {**stages.encode_latents(parts, picture), "time_ids": torch.tensor(time_ids, dtype=torch.float32)}


def encode_prompts(parts: Parts, prompts: list[str]) -> Tensors:
    first, second = (stages.run_clip(parts, name, prompts) for name in ("text_encoder", "text_encoder_2"))
    return {
        "clip": torch.cat([first.hidden_states[-2], second.hidden_states[-2]], dim=-1),
        "pooled": second.text_embeds,
    }


def predict(denoiser: nn.Module, noisy: Tensor, timesteps: Tensor, given: Tensors, recipe: Recipe) -> Tensor:
    added = {"text_embeds": given["pooled"], "time_ids": given["time_ids"]}
    return denoiser(noisy, timesteps, encoder_hidden_states=given["clip"], added_cond_kwargs=added).sample


def blank_inputs(config: Any, side: int) -> Tensors:
    pooled_width = config.projection_class_embeddings_input_dim - 6 * config.addition_time_embed_dim
    return sd.blank_inputs(config, side) | {"pooled": torch.empty(1, pooled_width), "time_ids": torch.empty(1, 6)}


def generate(pipeline: Any, request: Request, **options: Any) -> list[Image]:
    def embeddings(given: Tensors) -> Tensors:
        return {"prompt_embeds": given["clip"], "pooled_prompt_embeds": given["pooled"]}

    if pipeline.config.force_zeros_for_empty_prompt and not request.has_negative_prompt:
        request = replace(request, negative={name: torch.zeros_like(each) for name, each in request.negative.items()})
    return stages.text_to_image(pipeline, request, embeddings, **options)
