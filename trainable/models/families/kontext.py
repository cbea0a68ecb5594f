"""Flux Kontext: Flux.1, with the source image as more tokens."""

from typing import Any

from PIL.Image import Image

from trainable.data.images import Picture
from trainable.models.families import Request, Tensors, flux, stages
from trainable.models.parts import Parts

Process = flux.Process
collate = flux.collate
encode_prompts = flux.encode_prompts
predict = flux.predict


def encode_image(parts: Parts, picture: Picture) -> Tensors:
    return stages.with_sources(flux.encode_image, parts, picture)


def blank_inputs(config: Any, side: int) -> Tensors:
    inputs = flux.blank_inputs(config, side)
    return inputs | {"source": inputs["noisy"]}


def generate(pipeline: Any, request: Request, **options: Any) -> list[Image]:
    unresized = {"max_area": request.size**2, "_auto_resize": False}
    return flux.generate(pipeline, request, image=request.first_sources, **unresized, **options)
