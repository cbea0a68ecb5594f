"""Instruction editing (InstructPix2Pix, Brooks et al. 2023): SD with the source image as four more channels."""

from typing import Any

import torch
from PIL.Image import Image
from torch import Tensor, nn

from trainable.config import Recipe
from trainable.data.images import Picture
from trainable.models.families import Request, Tensors, sd, stages
from trainable.models.parts import Parts

Process = sd.Process
collate = sd.collate
encode_prompts = sd.encode_prompts


def encode_image(parts: Parts, picture: Picture) -> Tensors:
    target = sd.encode_image(parts, picture)
    source = stages.posterior(parts["vae"], picture.sources[0]).mode()[0]  # unlike the target, it isn't scaled
    return target | {"source": source}


def predict(denoiser: nn.Module, noisy: Tensor, timesteps: Tensor, given: Tensors, recipe: Recipe) -> Tensor:
    return sd.predict(denoiser, torch.cat([noisy, given["source"]], dim=1), timesteps, given, recipe)


def blank_inputs(config: Any, side: int) -> Tensors:
    return stages.with_a_blank_source(sd.blank_inputs(config, side))


def generate(pipeline: Any, request: Request, **options: Any) -> list[Image]:
    embeddings = {"prompt_embeds": request.given["clip"], "negative_prompt_embeds": request.negative["clip"]}
    return pipeline(**embeddings, image=request.first_sources, **options).images
