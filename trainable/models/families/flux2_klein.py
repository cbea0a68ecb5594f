"""FLUX.2 klein. Its pipeline reads another text encoder than dev's, and is guided by a second pass."""

from typing import Any

from PIL.Image import Image

from trainable.models.families import Request, flux2, stages

Process = flux2.Process
collate = flux2.collate
encode_image = flux2.encode_image
encode_prompts = flux2.encode_prompts
predict = flux2.predict
blank_inputs = flux2.blank_inputs


def generate(pipeline: Any, request: Request, **options: Any) -> list[Image]:
    return stages.text_to_image(pipeline, request, lambda given: {"prompt_embeds": given["text"]}, **options)
