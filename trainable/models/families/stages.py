"""Stages that several families share: the VAE, CLIP, T5, batching, patches as tokens, and calling a pipeline."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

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
USUAL_CAPTION_TOKENS = 128  # to count memory with, where each caption has its own length
PATCH = 2  # a transformer's token is a square of latents with this side

Drawn = TypeVar("Drawn")


# Images


def pixels(image: Image) -> Tensor:
    """Returns an image as (colours, height, width), from -1 to 1."""
    return torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1) / 127.5 - 1


def video_pixels(frames: Sequence[Image]) -> Tensor:
    """Returns a clip as (colours, frames, height, width), from -1 to 1."""
    return torch.stack([pixels(frame) for frame in frames], dim=1)


def posterior(vae: Any, image: Image) -> Any:
    """Returns the VAE's distribution of an image's latents, as a batch of one."""
    return vae.encode(pixels(image)[None].to(vae.device, vae.dtype)).latent_dist


def encode_latents(parts: Parts, picture: Picture) -> Tensors:
    """Encodes a picture with SD's VAE or one of its kind, and normalises the latents as its config says."""
    config = parts["vae"].config
    latents = posterior(parts["vae"], picture.image)
    shift, scale = config.shift_factor or 0.0, config.scaling_factor
    if config.latents_mean is not None and config.latents_std is not None:
        shift = latents.mean.new_tensor(config.latents_mean).view(-1, 1, 1)
        scale = scale / latents.mean.new_tensor(config.latents_std).view(-1, 1, 1)
    return {"mean": (latents.mean[0] - shift) * scale, "std": latents.std[0] * scale}


def video_latents(vae: Any, video: Tensor) -> Tensors:
    """Encodes a clip with Wan's VAE or one of its kind, whose latents are normalised channel by channel."""
    latents = vae.encode(video[None].to(vae.device, vae.dtype)).latent_dist
    centre = latents.mean.new_tensor(vae.config.latents_mean).view(-1, 1, 1, 1)
    spread = latents.mean.new_tensor(vae.config.latents_std).view(-1, 1, 1, 1)
    return {"mean": (latents.mean[0] - centre) / spread, "std": latents.std[0] / spread}


def one_frame_latents(vae: Any, image: Image) -> Tensors:
    """Encodes a still image with a VAE for video, as a clip of one frame."""
    latents = video_latents(vae, video_pixels([image]))
    return {name: tensor[:, 0] for name, tensor in latents.items()}


# An edit's source images


def with_sources(encode: Callable[[Parts, Picture], Tensors], parts: Parts, picture: Picture) -> Tensors:
    """Encodes an edit's target, and each of its sources in the same way."""
    latents = [encode(parts, replace(picture, image=source))["mean"] for source in picture.sources]
    return encode(parts, picture) | named_sources(latents)


def named_sources(latents: Sequence[Tensor]) -> Tensors:
    """Names an example's encoded sources `source`, `source_2` and so on."""
    return {f"source_{number}" if number > 1 else "source": source for number, source in enumerate(latents, 1)}


def sources_in(given: Tensors) -> list[Tensor]:
    """Returns the encoded sources that `named_sources` named, in order."""
    return [given[name] for name in sorted(given) if name.startswith("source")]


def with_a_blank_source(inputs: Tensors) -> Tensors:
    """Adds to some `blank_inputs` a source of the target's size."""
    return inputs | {"source": inputs["noisy"]}


# Text


def run_clip(parts: Parts, name: str, prompts: list[str]) -> Any:
    """Returns the whole output of the CLIP of this name, with each layer's hidden states."""
    encoder, tokenizer = parts[name], parts[tokenizer_of(name)]
    prompts = TextualInversionLoaderMixin().maybe_convert_prompt(prompts, tokenizer)  # expands multi-vector tokens
    ids = _token_ids(tokenizer, prompts, tokenizer.model_max_length)
    return encoder(ids.to(encoder.device), output_hidden_states=True)


def run_t5(parts: Parts, name: str, prompts: list[str], length: int) -> Tensors:
    encoder, tokenizer = parts[name], parts[tokenizer_of(name)]
    ids = _token_ids(tokenizer, prompts, length)
    return {"t5": encoder(ids.to(encoder.device))[0]}


def _token_ids(tokenizer: Any, prompts: list[str], length: int) -> Tensor:
    return tokenizer(prompts, padding="max_length", max_length=length, truncation=True, return_tensors="pt").input_ids


# Batches


def stack(rows: list[Tensors]) -> Tensors:
    """Batches examples whose tensors have the same shapes, as when an encoder pads every caption to one length."""
    return {name: torch.stack([row[name] for row in rows]) for name in rows[0]}


def stack_padded(rows: list[Tensors]) -> Tensors:
    """Batches examples whose `text` has any length. It adds a `text_mask` only if needed: one slows attention."""
    texts = [row.pop("text") for row in rows]
    batch = stack(rows) | {"text": pad_sequence(texts, batch_first=True)}
    mask = pad_sequence([torch.ones(len(text), dtype=torch.bool) for text in texts], batch_first=True)
    return batch if mask.all() else batch | {"text_mask": mask}


def unpadded(prompt: Tensors) -> Tensors:
    """Cuts one row of what `stack_padded` gave back to its own length."""
    if "text_mask" not in prompt:
        return prompt
    return {"text": prompt["text"][prompt["text_mask"]][None]}


def row_by_row(
    predict: Callable[..., Tensor], denoiser: Any, noisy: Tensor, timesteps: Tensor, given: Tensors, recipe: Recipe
) -> Tensor:
    """Predicts a padded batch one example at a time, for a denoiser whose answer the padding would change."""
    predictions = []
    for latents, timestep, text, mask in zip(noisy, timesteps, given["text"], given["text_mask"], strict=True):
        predictions.append(predict(denoiser, latents[None], timestep[None], {"text": text[mask][None]}, recipe))
    return torch.cat(predictions)


# Patches as tokens


def tokens(latents: Tensor) -> Tensor:
    """Turns each patch of a batch of latents into a token, row by row."""
    return pixel_unshuffle(latents, PATCH).flatten(2).transpose(1, 2)


def joined_tokens(images: Sequence[Tensor]) -> Tensor:
    """Returns the tokens of several images' latents as one sequence."""
    return torch.cat([tokens(latents) for latents in images], dim=1)


def latents_from_tokens(sequence: Tensor, like: Tensor) -> Tensor:
    """Undoes `tokens` for the first image, which has the shape of `like`. An edit's sources come after it."""
    rows, columns = grid(like)
    patches = sequence[:, : rows * columns].transpose(1, 2).unflatten(2, (rows, columns))
    return pixel_shuffle(patches, PATCH)


def blank_latents(config: Any, side: int) -> Tensor:
    """Makes one image's latents, with no values, for a denoiser whose `in_channels` are those of a whole patch."""
    return torch.empty(1, config.in_channels // PATCH**2, side, side)


def grid(latents: Tensor) -> tuple[int, int]:
    """Returns how many rows and columns of patches these latents have."""
    return latents.shape[-2] // PATCH, latents.shape[-1] // PATCH


def positions(*lengths: int, device: torch.device) -> Tensor:
    """Returns a row for each token of a grid whose axes have these lengths, with the token's place on each axis."""
    return torch.cartesian_prod(*(torch.arange(length, device=device).float() for length in lengths))


def image_positions(images: Sequence[Tensor], spacing: int = 1) -> Tensor:
    """Returns a row for each token of these images: its image's number times `spacing`, its row, and its column."""
    of_each_image = []
    for number, latents in enumerate(images):
        places = positions(1, *grid(latents), device=latents.device)
        places[:, 0] = number * spacing
        of_each_image.append(places)
    return torch.cat(of_each_image)


# Drawing


def one_at_a_time(
    generate: Callable[..., Sequence[Drawn]],
    pipeline: Any,
    request: Request,
    generator: list[torch.Generator],
    **options: Any,
) -> list[Drawn]:
    """Draws a request picture by picture, for a pipeline that can't batch different sources or lengths of prompt."""
    drawn = []
    for number, seeded in enumerate(generator):
        drawn.append(generate(pipeline, request.only(number), generator=[seeded], **options)[0])
    return drawn


def text_to_image(
    pipeline: Any, request: Request, embeddings: Callable[[Tensors], dict[str, Any]], **options: Any
) -> list[Image]:
    """Calls a pipeline that takes a negative prompt. `embeddings` turns an encoded prompt into its arguments."""
    positive = embeddings(request.given)
    negative = {f"negative_{name}": value for name, value in embeddings(request.negative).items()}
    return pipeline(**positive, **negative, height=request.size, width=request.size, **options).images
