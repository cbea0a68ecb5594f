"""Wan 2.1 and 2.2, from a picture to video. That picture is each training clip's own first frame."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from trainable.config import Recipe
from trainable.data.images import Picture
from trainable.data.media import Medium
from trainable.models.families import Request, Tensors, stages, wan
from trainable.models.parts import Parts

_MASK_CHANNELS = 4  # one for each frame that the VAE folds into a latent frame
_SEEN_TOKENS = 257  # of the picture, as Wan 2.1's CLIP gives them

Process = wan.Process
encode_prompts = wan.encode_prompts
collate = wan.collate


def encode_image(parts: Parts, picture: Picture) -> Tensors:
    encoded = wan.encode_image(parts, picture)
    config = parts.source.denoiser_config
    if config["in_channels"] != config["out_channels"]:
        return encoded | _first_frame_as_channels(parts, picture, encoded["mean"])
    if not picture.later_frames:  # a clean first frame would leave nothing to predict, so a photo is learned from text
        return encoded
    return encoded | _first_frame_kept_clean(encoded["mean"])


def _first_frame_as_channels(parts: Parts, picture: Picture, latents: Tensor) -> Tensors:
    """Most models take more channels: a mask of the first frame, and the latents of a clip that has only that frame."""
    first_frame_alone = stages.video_pixels(picture.frames)
    first_frame_alone[:, 1:] = 0
    condition = stages.video_latents(parts["vae"], first_frame_alone)["mean"]
    mask = _first_frame_mask(latents).expand(_MASK_CHANNELS, -1, -1, -1)
    given = {"condition": torch.cat([mask, condition])}
    if parts.source.denoiser_config.get("image_dim"):  # Wan 2.1 also sees the picture through CLIP
        given["seen"] = parts.pipeline().encode_image(picture.image, condition.device)[0]
    return given


def _first_frame_kept_clean(latents: Tensor) -> Tensors:
    """The 5B model is given its first latent frame with no noise, so only the later ones count in the loss."""
    is_noised = 1 - _first_frame_mask(latents)
    return {"first": latents[:, :1].clone(), "counted": is_noised / is_noised.mean()}


def _first_frame_mask(latents: Tensor) -> Tensor:
    """Returns one channel in the shape of these latents, with 1 in the first frame and 0 in the others."""
    mask = torch.zeros_like(latents[:1])
    mask[:, 0] = 1
    return mask


def predict(denoiser: Any, noisy: Tensor, timesteps: Tensor, given: Tensors, recipe: Recipe) -> Tensor:
    if "condition" in given:
        noisy = torch.cat([noisy, given["condition"]], dim=1)
    elif "first" in given:
        noisy = torch.cat([given["first"], noisy[:, :, 1:]], dim=2)
        # Each token has a timestep of its own, which is 0 in the clean frame.
        token_is_noised = given["counted"][:, 0, :, :: stages.PATCH, :: stages.PATCH].flatten(1) > 0
        timesteps = torch.where(token_is_noised, timesteps[:, None], 0)
    output = denoiser(
        hidden_states=noisy,
        timestep=timesteps,
        encoder_hidden_states=given["text"],
        encoder_hidden_states_image=given.get("seen"),
    )
    return output.sample


def blank_inputs(config: Any, side: int) -> Tensors:
    inputs = wan.blank_inputs(config, side)
    if config.in_channels > config.out_channels:
        inputs["condition"] = torch.empty(1, config.in_channels - config.out_channels, 1, side, side)
    if config.image_dim:
        inputs["seen"] = torch.empty(1, _SEEN_TOKENS, config.image_dim)
    return inputs


def _generate_one(pipeline: Any, request: Request, **options: Any) -> list[Medium]:
    [first_frame] = request.first_sources
    return wan.generate(pipeline, request, image=first_frame, **options)


generate = partial(stages.one_at_a_time, _generate_one)  # in a batch, it would repeat its pictures for each prompt
