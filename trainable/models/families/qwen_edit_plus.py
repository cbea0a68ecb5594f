"""Qwen-Image-Edit from 2509 on, with one source image. Its text encoder sees a smaller copy of it."""

from functools import partial
from typing import Any

import torch
from diffusers.pipelines.qwenimage import pipeline_qwenimage_edit_plus as stock
from PIL.Image import Image

from trainable.models.families import Request, qwen_edit, qwen_image
from trainable.overriding import overridden

Process = qwen_edit.Process
collate = qwen_edit.collate
predict = qwen_edit.predict
encode_image = qwen_edit.encode_image
encode_prompts = partial(qwen_edit.encode_prompts, area=stock.CONDITION_IMAGE_SIZE)
blank_inputs = partial(qwen_edit.blank_inputs, area=stock.CONDITION_IMAGE_SIZE)


def generate(pipeline: Any, request: Request, generator: list[torch.Generator], **options: Any) -> list[Image]:
    """One at a time, since it takes a list of images for the sources of a single picture."""
    with overridden(stock, "calculate_dimensions", lambda *_: (request.size, request.size)):
        return [
            qwen_image.generate(pipeline, request.only(number), image=source, generator=generator[number], **options)[0]
            for number, source in enumerate(request.sources)
        ]
