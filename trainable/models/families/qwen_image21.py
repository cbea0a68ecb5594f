"""Qwen-Image 2.1, from text to image. Its VAE has an alpha channel, and each latent is a token."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from diffusers.models.transformers import transformer_qwenimage21
from PIL import Image
from torch import Tensor

from trainable.config import Recipe
from trainable.data.images import Picture
from trainable.models.families import Request, Tensors, qwen_image, stages
from trainable.models.noise import FlowMatching
from trainable.models.parts import Parts
from trainable.overriding import overridden

_LATENTS_A_SLOT = 4  # in the mask that says where the image follows the text

Process = FlowMatching
collate = stages.stack_padded


def encode_image(parts: Parts, picture: Picture) -> Tensors:
    return stages.one_frame_latents(parts["vae"], picture.image.convert("RGBA"))


def encode_prompts(parts: Parts, prompts: list[str]) -> Tensors:
    return {"text": parts.pipeline().encode_prompt(prompts)[0]}


def predict(denoiser: Any, noisy: Tensor, timesteps: Tensor, given: Tensors, recipe: Recipe) -> Tensor:
    if "text_mask" in given:  # the image's position follows the text's, padding included
        return stages.row_by_row(predict, denoiser, noisy, timesteps, given, recipe)
    height, width = noisy.shape[-2:]
    text_length = given["text"].shape[1]
    # The denoiser reads this mask's values, even when only its memory is being counted.
    mask_device = "cpu" if noisy.is_meta else noisy.device
    slots = torch.arange(text_length + height * width // _LATENTS_A_SLOT, device=mask_device)
    with _with_masks_on_the_cpu() if noisy.is_meta else nullcontext():
        output = denoiser(
            hidden_states=noisy.flatten(2).transpose(1, 2),
            timestep=timesteps / 1000,
            encoder_hidden_states=given["text"],
            img_shapes=[[(1, height, width)]] * len(noisy),
            img_mask=(slots >= text_length).expand(len(noisy), -1),
        )
    return output.sample[:, text_length:].transpose(1, 2).unflatten(2, (height, width))


def _with_masks_on_the_cpu() -> AbstractContextManager[Any]:
    """Lets a denoiser with no values run on a mask that has them, by moving that mask where the two meet."""
    select_rows = transformer_qwenimage21._select_modulation_rows

    def with_the_mask_moved(rows: Tensor, mask: Tensor | None) -> Tensor:
        return select_rows(rows, None if mask is None else mask.to(rows.device))

    return overridden(transformer_qwenimage21, "_select_modulation_rows", with_the_mask_moved)


def blank_inputs(config: Any, side: int) -> Tensors:
    return {
        "noisy": torch.empty(1, config.in_channels, side, side),
        "text": torch.empty(1, stages.USUAL_CAPTION_TOKENS, config.context_in_dim),
    }


def _generate_one(pipeline: Any, request: Request, **options: Any) -> list[Image.Image]:
    pipeline.vae_scale_factor = pipeline.vae.config.scale_factor_spatial  # the pipeline assumes the released VAE's
    unpadded = replace(request, given=stages.unpadded(request.given), negative=stages.unpadded(request.negative))
    [picture] = qwen_image.generate(pipeline, unpadded, **options)
    white = Image.new("RGBA", picture.size, "white")
    return [Image.alpha_composite(white, picture).convert("RGB")]


generate = partial(stages.one_at_a_time, _generate_one)
