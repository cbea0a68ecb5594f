"""Qwen-Image."""

from typing import Any

import torch
from PIL.Image import Image
from torch import Tensor

from trainable.config import Recipe
from trainable.data.images import Picture
from trainable.models.families import Request, Tensors, stages
from trainable.models.noise import FlowMatching
from trainable.models.parts import Parts

_TEXT_TOKENS = 512  # as the pipeline's call cuts a caption; its encode_prompt alone wouldn't

Process = FlowMatching
collate = stages.stack_padded


def encode_image(parts: Parts, picture: Picture) -> Tensors:
    return stages.one_frame_latents(parts["vae"], picture.image)


def encode_prompts(parts: Parts, prompts: list[str]) -> Tensors:
    return {"text": parts.pipeline().encode_prompt(prompts, max_sequence_length=_TEXT_TOKENS)[0]}


def predict(denoiser: Any, noisy: Tensor, timesteps: Tensor, given: Tensors, recipe: Recipe) -> Tensor:
    images = [noisy, *stages.sources_in(given)]
    output = denoiser(
        hidden_states=stages.joined_tokens(images),
        timestep=timesteps / 1000,
        encoder_hidden_states=given["text"],
        encoder_hidden_states_mask=given.get("text_mask"),
        img_shapes=[[(1, *stages.grid(latents)) for latents in images]] * len(noisy),
    )
    return stages.latents_from_tokens(output.sample, noisy)


def blank_inputs(config: Any, side: int) -> Tensors:
    return {
        "noisy": stages.blank_latents(config, side),
        "text": torch.empty(1, stages.USUAL_CAPTION_TOKENS, config.joint_attention_dim),
    }


def generate(pipeline: Any, request: Request, **options: Any) -> list[Image]:
    def embeddings(given: Tensors) -> dict[str, Any]:
        return {"prompt_embeds": given["text"], "prompt_embeds_mask": given.get("text_mask")}

    if "guidance_scale" in options:  # the pipeline would ignore it under that name
        options["true_cfg_scale"] = options.pop("guidance_scale")
    return stages.text_to_image(pipeline, request, embeddings, **options)
