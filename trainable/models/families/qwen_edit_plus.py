"""Qwen-Image-Edit from 2509 on, which takes several sources. Its text encoder sees a smaller copy of each."""

from functools import partial
from typing import Any

from diffusers.pipelines.qwenimage import pipeline_qwenimage_edit_plus as stock
from PIL.Image import Image

from trainable.models.families import Request, qwen_edit, qwen_image, stages
from trainable.overriding import overridden

Process = qwen_edit.Process
collate = qwen_edit.collate
predict = qwen_edit.predict
encode_image = qwen_edit.encode_image
encode_prompts = partial(qwen_edit.encode_prompts, area=stock.CONDITION_IMAGE_SIZE)
blank_inputs = partial(qwen_edit.blank_inputs, area=stock.CONDITION_IMAGE_SIZE)


def _generate_one(pipeline: Any, request: Request, **options: Any) -> list[Image]:
    [sources] = request.sources
    # The pipeline would scale each source to a megapixel. It asks for that size by the source's aspect ratio.
    size_by_ratio = {source.width / source.height: source.size for source in sources}
    with overridden(stock, "calculate_dimensions", lambda area, ratio: size_by_ratio[ratio]):
        return qwen_image.generate(pipeline, request, image=list(sources), **options)


generate = partial(stages.one_at_a_time, _generate_one)
