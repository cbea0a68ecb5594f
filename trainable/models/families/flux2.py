"""FLUX.2 dev."""

from typing import Any

import torch
from PIL.Image import Image
from torch import Tensor
from torch.nn.functional import pad, pixel_shuffle, pixel_unshuffle

from trainable.config import Recipe
from trainable.data.images import Picture
from trainable.models.families import Request, Tensors, stages
from trainable.models.noise import FlowMatching
from trainable.models.parts import Parts

_TEXT_TOKENS = 512  # it attends to the padding too
_SOURCE_SPACING = 10  # between the images' numbers, on the first axis of positions

Process = FlowMatching
collate = stages.stack


def encode_image(parts: Parts, picture: Picture) -> Tensors:
    """Normalises the latents patch by patch, since that is how its VAE keeps their statistics."""
    vae = parts["vae"]
    latents = stages.posterior(vae, picture.image)
    centre = vae.bn.running_mean.view(-1, 1, 1)
    spread = (vae.bn.running_var + vae.config.batch_norm_eps).sqrt().view(-1, 1, 1)
    mean = (pixel_unshuffle(latents.mean[0], stages.PATCH) - centre) / spread
    std = pixel_unshuffle(latents.std[0], stages.PATCH) / spread
    return {"mean": pixel_shuffle(mean, stages.PATCH), "std": pixel_shuffle(std, stages.PATCH)}


def encode_prompts(parts: Parts, prompts: list[str]) -> Tensors:
    return {"text": parts.pipeline().encode_prompt(prompts)[0]}


def predict(denoiser: Any, noisy: Tensor, timesteps: Tensor, given: Tensors, recipe: Recipe) -> Tensor:
    images = [noisy, *stages.sources_in(given)]
    # Positions have four axes. The images use the first three, and the text the last.
    image_positions = pad(stages.image_positions(images, _SOURCE_SPACING), (0, 1))
    text_positions = stages.positions(1, 1, 1, given["text"].shape[1], device=noisy.device)
    output = denoiser(
        hidden_states=stages.joined_tokens(images),
        timestep=timesteps / 1000,
        guidance=torch.full_like(timesteps, recipe.guidance_scale) if denoiser.config.guidance_embeds else None,
        encoder_hidden_states=given["text"],
        txt_ids=text_positions.expand(len(noisy), -1, -1),
        img_ids=image_positions.expand(len(noisy), -1, -1),
    )
    return stages.latents_from_tokens(output.sample, noisy)


def blank_inputs(config: Any, side: int) -> Tensors:
    return {
        "noisy": stages.blank_latents(config, side),
        "text": torch.empty(1, _TEXT_TOKENS, config.joint_attention_dim),
    }


def generate(pipeline: Any, request: Request, **options: Any) -> list[Image]:
    return pipeline(prompt_embeds=request.given["text"], height=request.size, width=request.size, **options).images
