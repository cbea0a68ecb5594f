"""Stages that several families share: the VAE, CLIP, T5, patches as tokens, and a text-to-image call."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from diffusers.loaders import TextualInversionLoaderMixin
from PIL.Image import Image
from torch import Tensor
from torch.nn.functional import pixel_shuffle, pixel_unshuffle
from torch.nn.utils.rnn import pad_sequence

from trainable.config import Recipe
from trainable.data.images import Picture
from trainable.models.families import Request, Tensors
from trainable.models.parts import Parts
from trainable.registry.families import tokenizer_of

CLIP_TOKENS = 77
USUAL_CAPTION_TOKENS = 128  # to count memory with, where a caption has its own length


def pixels(image: Image) -> Tensor:
    return torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1) / 127.5 - 1


def posterior(vae: Any, image: Image) -> Any:
    return vae.encode(pixels(image)[None].to(vae.device, vae.dtype)).latent_dist


def encode_latents(parts: Parts, picture: Picture) -> Tensors:
    config = parts["vae"].config
    latents = posterior(parts["vae"], picture.image)
    shift, scale = config.shift_factor or 0.0, config.scaling_factor
    if config.latents_mean is not None and config.latents_std is not None:
        shift = latents.mean.new_tensor(config.latents_mean).view(-1, 1, 1)
        scale = scale / latents.mean.new_tensor(config.latents_std).view(-1, 1, 1)
    return {"mean": (latents.mean[0] - shift) * scale, "std": latents.std[0] * scale}


def video_pixels(frames: Sequence[Image]) -> Tensor:
    """As (colours, frames, height, width)."""
    return torch.stack([pixels(frame) for frame in frames], dim=1)


def video_latents(vae: Any, video: Tensor) -> Tensors:
    """From Wan's VAE or one of its kind, whose latents are normalised channel by channel."""
    latents = vae.encode(video[None].to(vae.device, vae.dtype)).latent_dist
    centre, spread = latents.mean.new_tensor([vae.config.latents_mean, vae.config.latents_std])[..., None, None, None]
    return {"mean": (latents.mean[0] - centre) / spread, "std": latents.std[0] / spread}


def with_sources(encode: Callable[[Parts, Picture], Tensors], parts: Parts, picture: Picture) -> Tensors:
    """For an edit model that takes each source as it takes a clean image."""
    latents = [encode(parts, replace(picture, image=source))["mean"] for source in picture.sources]
    return encode(parts, picture) | named_sources(latents)


def named_sources(latents: Sequence[Tensor]) -> Tensors:
    """As `source`, `source_2` and so on."""
    return {f"source_{number}" if number > 1 else "source": source for number, source in enumerate(latents, 1)}


def sources_in(given: Tensors) -> list[Tensor]:
    """An example's encoded sources, in order."""
    return [given[name] for name in sorted(given) if name.startswith("source")]


def run_clip(parts: Parts, name: str, prompts: list[str]) -> Any:
    encoder, tokenizer = parts[name], parts[tokenizer_of(name)]
    prompts = TextualInversionLoaderMixin().maybe_convert_prompt(prompts, tokenizer)  # expands multi-vector tokens
    return encoder(
        _token_ids(tokenizer, prompts, tokenizer.model_max_length).to(encoder.device), output_hidden_states=True
    )


def run_t5(parts: Parts, name: str, prompts: list[str], length: int) -> Tensors:
    return {"t5": parts[name](_token_ids(parts[tokenizer_of(name)], prompts, length).to(parts[name].device))[0]}


def _token_ids(tokenizer: Any, prompts: list[str], length: int) -> Tensor:
    return tokenizer(prompts, padding="max_length", max_length=length, truncation=True, return_tensors="pt").input_ids


def stack(rows: list[Tensors]) -> Tensors:
    """For encoders that pad every caption to one length."""
    return {name: torch.stack([row[name] for row in rows]) for name in rows[0]}


def stack_padded(rows: list[Tensors]) -> Tensors:
    """For `text` of any length. There is a `text_mask` only where it is needed, since attention is faster without."""
    texts = [row.pop("text") for row in rows]
    batch = stack(rows) | {"text": pad_sequence(texts, batch_first=True)}
    mask = pad_sequence([torch.ones(len(each), dtype=torch.bool) for each in texts], batch_first=True)
    return batch if mask.all() else batch | {"text_mask": mask}


def unpadded(prompt: Tensors) -> Tensors:
    """One row of what `stack_padded` gave, at its own length."""
    return {"text": prompt["text"][prompt["text_mask"]][None]} if "text_mask" in prompt else prompt


def row_by_row(
    predict: Callable[..., Tensor], denoiser: Any, noisy: Tensor, timesteps: Tensor, given: Tensors, recipe: Recipe
) -> Tensor:
    """A padded batch's prediction, from a denoiser whose answer padding would change."""
    rows = zip(noisy, timesteps, given["text"], given["text_mask"], strict=True)
    alone = ((latents[None], timestep[None], {"text": text[mask][None]}) for latents, timestep, text, mask in rows)
    return torch.cat([predict(denoiser, *row, recipe) for row in alone])


def tokens(latents: Tensor) -> Tensor:
    """Each 2 × 2 patch becomes one."""
    return pixel_unshuffle(latents, 2).flatten(2).transpose(1, 2)


def untokened(tokens: Tensor, like: Tensor) -> Tensor:
    """Of the first image's tokens. An edit's source comes after them."""
    rows, columns = grid(like)
    return pixel_shuffle(tokens[:, : rows * columns].transpose(1, 2).unflatten(2, (rows, columns)), 2)


def grid(latents: Tensor) -> tuple[int, int]:
    return latents.shape[-2] // 2, latents.shape[-1] // 2


def positions(*lengths: int, device: torch.device) -> Tensor:
    """A row for each token, with its place on each axis."""
    return torch.cartesian_prod(*(torch.arange(length, device=device).float() for length in lengths))


def image_positions(images: Sequence[Tensor], spacing: int = 1) -> Tensor:
    """For each token of a target and then of its sources: its image's number times `spacing`, its row and column."""
    places = [positions(1, *grid(latents), device=latents.device) for latents in images]
    for number, own in enumerate(places):
        own[:, 0] = number * spacing
    return torch.cat(places)


def one_at_a_time(
    generate: Callable[..., list[Image]],
    pipeline: Any,
    request: Request,
    generator: list[torch.Generator],
    **options: Any,
) -> list[Image]:
    """For a pipeline that can't draw a batch whose pictures have different sources, or prompts of different lengths."""
    requests = map(request.only, range(len(generator)))
    return [
        generate(pipeline, own, generator=[seeded], **options)[0]
        for own, seeded in zip(requests, generator, strict=True)
    ]


def text_to_image(
    pipeline: Any, request: Request, embeddings: Callable[[Tensors], dict[str, Any]], **options: Any
) -> list[Image]:
    """`embeddings` names an encoded prompt's tensors as the pipeline's arguments."""
    negative = {f"negative_{name}": each for name, each in embeddings(request.negative).items()}
    return pipeline(**embeddings(request.given), **negative, height=request.size, width=request.size, **options).images
