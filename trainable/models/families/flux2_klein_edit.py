"""FLUX.2 klein as an edit model: each source image is more tokens."""

from functools import partial
from typing import Any

from PIL.Image import Image

from trainable.models.families import Request, Tensors, flux2_klein, stages
from trainable.overriding import overridden

Process = flux2_klein.Process
collate = flux2_klein.collate
encode_image = partial(stages.with_sources, flux2_klein.encode_image)
encode_prompts = flux2_klein.encode_prompts
predict = flux2_klein.predict


def blank_inputs(config: Any, side: int) -> Tensors:
    return stages.with_a_blank_source(flux2_klein.blank_inputs(config, side))


def _generate_one(pipeline: Any, request: Request, **options: Any) -> list[Image]:
    """Keeps the sources at the size they are trained on. The pipeline would refuse small ones and shrink large ones."""
    [sources] = request.sources
    processor = pipeline.image_processor

    def unchanged(source: Image, *_: object) -> Image:
        return source

    with (
        overridden(processor, "check_image_input", unchanged),
        overridden(processor, "_resize_to_target_area", unchanged),
    ):
        return flux2_klein.generate(pipeline, request, image=list(sources), **options)


generate = partial(stages.one_at_a_time, _generate_one)
