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
_SOURCE_SPACING = 10  # on the first axis of positions

Process = FlowMatching
collate = stages.stack


def encode_image(parts: Parts, picture: Picture) -> Tensors:
    """Its VAE's statistics are those of 2 × 2 patches."""
    vae = parts["vae"]
    latents = stages.posterior(vae, picture.image)
    mean, std = pixel_unshuffle(latents.mean[0], 2), pixel_unshuffle(latents.std[0], 2)
    centre, spread = (
        vae.bn.running_mean.view(-1, 1, 1),
        (vae.bn.running_var + vae.config.batch_norm_eps).sqrt().view(-1, 1, 1),
    )
    return {"mean": pixel_shuffle((mean - centre) / spread, 2), "std": pixel_shuffle(std / spread, 2)}


def encode_prompts(parts: Parts, prompts: list[str]) -> Tensors:
    return {"text": parts.pipeline().encode_prompt(prompts)[0]}


def predict(denoiser: Any, noisy: Tensor, timesteps: Tensor, given: Tensors, recipe: Recipe) -> Tensor:
    batch, images = (len(noisy), -1, -1), [noisy, *stages.sources_in(given)]
    output = denoiser(
        hidden_states=torch.cat(list(map(stages.tokens, images)), dim=1),
        timestep=timesteps / 1000,
        guidance=torch.full_like(timesteps, recipe.guidance_scale) if denoiser.config.guidance_embeds else None,
        encoder_hidden_states=given["text"],
        txt_ids=stages.positions(1, 1, 1, given["text"].shape[1], device=noisy.device).expand(batch),
        img_ids=pad(stages.image_positions(images, _SOURCE_SPACING), (0, 1)).expand(batch),
    )
    return stages.untokened(output.sample, noisy)


def blank_inputs(config: Any, side: int) -> Tensors:
    return {
        "noisy": torch.empty(1, config.in_channels // 4, side, side),
        "text": torch.empty(1, _TEXT_TOKENS, config.joint_attention_dim),
    }


def generate(pipeline: Any, request: Request, **options: Any) -> list[Image]:
    return pipeline(prompt_embeds=request.given["text"], height=request.size, width=request.size, **options).images
