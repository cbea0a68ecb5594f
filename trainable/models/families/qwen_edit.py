"""Qwen-Image-Edit: the source image is more tokens, and the text encoder sees it too."""

from typing import Any

import torch
from diffusers.pipelines.qwenimage import pipeline_qwenimage_edit as stock
from PIL.Image import Image

from trainable.data.images import Picture
from trainable.models.families import Request, Tensors, qwen_image, stages
from trainable.models.parts import Parts
from trainable.overriding import overridden

_SEEN_AREA, _SEEN_PATCH = 1024**2, 28  # of the source, as the text encoder is given it

Process = qwen_image.Process
collate = qwen_image.collate
predict = qwen_image.predict


def encode_image(parts: Parts, picture: Picture) -> Tensors:
    return stages.with_sources(qwen_image.encode_image, parts, picture)


def encode_prompts(parts: Parts, prompts: list[str], *sources: Image, area: int = _SEEN_AREA) -> Tensors:
    pipeline, seen = parts.pipeline(), []
    for source in sources:
        width, height, _ = stock.calculate_dimensions(area, source.width / source.height)
        seen.append(pipeline.image_processor.resize(source, height, width))
    with pipeline.text_encoder.register_forward_pre_hook(mark_picture_tokens, with_kwargs=True):
        return {"text": pipeline.encode_prompt(prompts, seen)[0]}


def mark_picture_tokens(encoder: Any, unnamed: Any, given: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """diffusers 0.43 doesn't, and transformers then silently numbers them like words instead of by row and column."""
    return unnamed, given | {"mm_token_type_ids": (given["input_ids"] == encoder.config.image_token_id).int()}


def blank_inputs(config: Any, side: int, area: int = _SEEN_AREA) -> Tensors:
    noisy, length = qwen_image.blank_inputs(config, side)["noisy"], stages.USUAL_CAPTION_TOKENS + area // _SEEN_PATCH**2
    return {"noisy": noisy, "source": noisy, "text": torch.empty(1, length, config.joint_attention_dim)}


def generate(pipeline: Any, request: Request, **options: Any) -> list[Image]:
    # It would scale the sources to a megapixel, whatever size they were trained at, and has no argument against that.
    with overridden(stock, "calculate_dimensions", lambda *_: (request.size, request.size, None)):
        return qwen_image.generate(pipeline, request, image=request.first_sources, **options)
