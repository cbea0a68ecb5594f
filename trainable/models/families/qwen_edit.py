"""Qwen-Image-Edit: the source image is more tokens, and the text encoder sees it too."""

from functools import partial
from typing import Any

import torch
from diffusers.pipelines.qwenimage import pipeline_qwenimage_edit as stock
from PIL.Image import Image

from trainable.models.families import Request, Tensors, qwen_image, stages
from trainable.models.parts import Parts
from trainable.overriding import overridden

# The source, as the text encoder sees it.
_SEEN_AREA = 1024**2
_SEEN_PATCH = 28  # the side of one token, in pixels

Process = qwen_image.Process
collate = qwen_image.collate
encode_image = partial(stages.with_sources, qwen_image.encode_image)
predict = qwen_image.predict


def encode_prompts(parts: Parts, prompts: list[str], *sources: Image, area: int = _SEEN_AREA) -> Tensors:
    pipeline = parts.pipeline()
    seen = []
    for source in sources:
        width, height, _ = stock.calculate_dimensions(area, source.width / source.height)
        seen.append(pipeline.image_processor.resize(source, height, width))
    with pipeline.text_encoder.register_forward_pre_hook(mark_picture_tokens, with_kwargs=True):
        return {"text": pipeline.encode_prompt(prompts, seen)[0]}


def mark_picture_tokens(encoder: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Tells the text encoder which of its tokens are a picture's, as a hook before its call.

    diffusers 0.43 doesn't, and transformers then silently numbers them like words instead of by row and column.
    """
    is_picture = kwargs["input_ids"] == encoder.config.image_token_id
    return args, kwargs | {"mm_token_type_ids": is_picture.int()}


def blank_inputs(config: Any, side: int, area: int = _SEEN_AREA) -> Tensors:
    length = stages.USUAL_CAPTION_TOKENS + area // _SEEN_PATCH**2
    text = torch.empty(1, length, config.joint_attention_dim)
    return stages.with_a_blank_source({"noisy": stages.blank_latents(config, side), "text": text})


def generate(pipeline: Any, request: Request, **options: Any) -> list[Image]:
    # The pipeline would scale the sources to a megapixel, whatever size they were trained at.
    with overridden(stock, "calculate_dimensions", lambda *_: (request.size, request.size, None)):
        return qwen_image.generate(pipeline, request, image=request.first_sources, **options)
