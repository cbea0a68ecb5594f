"""Wan 2.1 and 2.2, from text to video. A photo is a clip of one frame."""

from collections.abc import Sequence
from typing import Any

import torch
from PIL.Image import Image
from torch import Tensor
from torch.nn.functional import pad

from trainable.config import Recipe
from trainable.data.images import Picture
from trainable.data.media import Medium, medium_of
from trainable.models.families import Request, Tensors, stages
from trainable.models.noise import FlowMatching
from trainable.models.parts import Parts

_TEXT_TOKENS = 512  # it attends to the zeros that fill a caption up to that

Process = FlowMatching


def encode_image(parts: Parts, picture: Picture) -> Tensors:
    return stages.video_latents(parts["vae"], stages.video_pixels(picture.frames))


def encode_prompts(parts: Parts, prompts: list[str]) -> Tensors:
    """Encodes one prompt and drops the zeros after it, which would take 4 MB a caption. `collate` puts them back."""
    pipeline = parts.pipeline()
    states, _ = pipeline.encode_prompt(prompts, do_classifier_free_guidance=False, max_sequence_length=_TEXT_TOKENS)
    is_a_token = states.any(-1)
    return {"text": states[is_a_token][None]}


def collate(rows: list[Tensors]) -> Tensors:
    return stages.stack([row | {"text": _padded_with_zeros(row["text"])} for row in rows])


def _padded_with_zeros(text: Tensor) -> Tensor:
    return pad(text, (0, 0, 0, _TEXT_TOKENS - len(text)))


def predict(denoiser: Any, noisy: Tensor, timesteps: Tensor, given: Tensors, recipe: Recipe) -> Tensor:
    return denoiser(hidden_states=noisy, timestep=timesteps, encoder_hidden_states=given["text"]).sample


def blank_inputs(config: Any, side: int) -> Tensors:
    return {
        "noisy": torch.empty(1, config.out_channels, 1, side, side),
        "text": torch.empty(1, _TEXT_TOKENS, config.text_dim),
    }


def generate(pipeline: Any, request: Request, **options: Any) -> list[Medium]:
    videos: Sequence[list[Image]] = pipeline(
        prompt_embeds=request.given["text"],
        negative_prompt_embeds=request.negative["text"],
        height=request.size,
        width=request.size,
        num_frames=request.frames,
        output_type="pil",
        **options,
    ).frames
    return [medium_of(frames, request.rate) for frames in videos]
