"""Wan 2.1 and 2.2, from a picture to video. That picture is each training clip's own first frame."""

from typing import Any

import torch
from torch import Tensor

from trainable.config import Recipe
from trainable.data.images import Picture
from trainable.data.media import Medium
from trainable.models.families import Request, Tensors, stages, wan
from trainable.models.parts import Parts

_MASK_CHANNELS = 4
_SEEN_TOKENS = 257  # of the picture, as Wan 2.1's CLIP gives them

Process = wan.Process
encode_prompts = wan.encode_prompts
collate = wan.collate


def encode_image(parts: Parts, picture: Picture) -> Tensors:
    """The 5B model is given the first latent clean, in the place of the noisy one. The others take more channels."""
    encoded, config = wan.encode_image(parts, picture), parts.source.denoiser_config
    is_first = torch.zeros_like(encoded["mean"][:1])
    is_first[:, 0] = 1
    if config["in_channels"] == config["out_channels"]:
        if not picture.later_frames:  # which would leave nothing to predict, so it learns a photo from its text
            return encoded
        loss_weights = (1 - is_first) / (1 - is_first).mean()  # only what is noised counts
        return encoded | {"first": encoded["mean"][:, :1].clone(), "counted": loss_weights}
    first_alone = stages.video_pixels(picture.frames)
    first_alone[:, 1:] = 0
    condition = stages.video_latents(parts["vae"], first_alone)["mean"]
    encoded["condition"] = torch.cat([is_first.expand(_MASK_CHANNELS, -1, -1, -1), condition])
    if config.get("image_dim"):
        encoded["seen"] = parts.pipeline().encode_image(picture.image, condition.device)[0]
    return encoded


def predict(denoiser: Any, noisy: Tensor, timesteps: Tensor, given: Tensors, recipe: Recipe) -> Tensor:
    if "condition" in given:
        noisy = torch.cat([noisy, given["condition"]], dim=1)
    elif "first" in given:
        noisy = torch.cat([given["first"], noisy[:, :, 1:]], dim=2)
        is_noisy = given["counted"][:, 0, :, ::2, ::2].flatten(1) > 0  # for each token
        timesteps = timesteps[:, None] * is_noisy
    texts = {"encoder_hidden_states": given["text"], "encoder_hidden_states_image": given.get("seen")}
    return denoiser(hidden_states=noisy, timestep=timesteps, **texts).sample


def blank_inputs(config: Any, side: int) -> Tensors:
    inputs = wan.blank_inputs(config, side)
    if config.in_channels > config.out_channels:
        inputs["condition"] = torch.empty(1, config.in_channels - config.out_channels, 1, side, side)
    if config.image_dim:
        inputs["seen"] = torch.empty(1, _SEEN_TOKENS, config.image_dim)
    return inputs


def generate(pipeline: Any, request: Request, generator: list[torch.Generator], **options: Any) -> list[Medium]:
    """One at a time, since it repeats its pictures for each prompt."""
    return [
        wan.generate(pipeline, request.only(number), image=source, generator=generator[number], **options)[0]
        for number, source in enumerate(request.first_sources)
    ]
