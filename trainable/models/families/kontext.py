"""Flux Kontext: Flux.1, with the source image as more tokens."""

from functools import partial
from typing import Any

from PIL.Image import Image

from trainable.models.families import Request, Tensors, flux, stages

Process = flux.Process
collate = flux.collate
encode_image = partial(stages.with_sources, flux.encode_image)
encode_prompts = flux.encode_prompts
predict = flux.predict


def blank_inputs(config: Any, side: int) -> Tensors:
    return stages.with_a_blank_source(flux.blank_inputs(config, side))


def generate(pipeline: Any, request: Request, **options: Any) -> list[Image]:
    unresized = {"max_area": request.size**2, "_auto_resize": False}
    return flux.generate(pipeline, request, image=request.first_sources, **unresized, **options)
