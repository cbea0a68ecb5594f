"""Unconditional diffusion on pixels."""

from typing import Any

import torch
from PIL.Image import Image
from torch import Tensor, nn

from trainable.config import Recipe
from trainable.data.images import Picture
from trainable.models.families import Request, Tensors, stages
from trainable.models.noise import Diffusion
from trainable.models.parts import Parts

Process = Diffusion
collate = stages.stack


def encode_image(parts: Parts, picture: Picture) -> Tensors:
    is_grey = parts["unet"].config.in_channels == 1
    image = picture.image.convert("L") if is_grey else picture.image
    return {"mean": stages.pixels(image), "std": torch.zeros(1, 1, 1)}


def encode_prompts(parts: Parts, prompts: list[str]) -> Tensors:
    return {}


def predict(denoiser: nn.Module, noisy: Tensor, timesteps: Tensor, given: Tensors, recipe: Recipe) -> Tensor:
    return denoiser(noisy, timesteps).sample


def blank_inputs(config: Any, side: int) -> Tensors:
    return {"noisy": torch.empty(1, config.in_channels, side, side)}


def generate(pipeline: Any, request: Request, **options: Any) -> list[Image]:
    unet = pipeline.unet
    unet.register_to_config(sample_size=request.size)  # the pipeline has no size argument
    with (
        torch.autocast(pipeline.device.type, unet.dtype, enabled=unet.dtype != torch.float32),
        unet.register_forward_hook(_answer_in_fp32),
    ):
        return pipeline(batch_size=len(options["generator"]), **options).images


def _answer_in_fp32(unet: nn.Module, inputs: Any, output: Any) -> Any:
    """The pipeline can't turn bf16 into a picture, and its pictures take the type of the UNet's answers."""
    return type(output)(output.sample.float())
