"""Drawing with the models for which diffusers has only a modular pipeline, which is a list of steps."""

from collections.abc import Mapping
from typing import Any

from diffusers import ClassifierFreeGuidance
from diffusers.modular_pipelines import SequentialPipelineBlocks
from PIL.Image import Image


def draw_by_steps(
    pipeline: Any, steps: Mapping[str, Any], size: int, guidance_scale: float | None, **inputs: Any
) -> list[Image]:
    """Runs only these of the stock steps, on `pipeline`'s parts. With no `guidance_scale`, the steps keep their own."""
    drawing = SequentialPipelineBlocks.from_blocks_dict(steps).init_pipeline()
    drawing.update_components(transformer=pipeline.transformer, vae=pipeline.vae, scheduler=pipeline.scheduler)
    if guidance_scale is not None:
        # As in other pipelines, any scale up to 1 means no guidance.
        drawing.update_components(guider=ClassifierFreeGuidance(max(guidance_scale, 1)))
    drawing.set_progress_bar_config(disable=True)
    return drawing(height=size, width=size, output="images", **inputs)
