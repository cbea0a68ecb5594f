"""The parts of a model that are loaded just now."""

import inspect
from typing import Any

import diffusers

from trainable.models.source import ModelSource

# The entries of model_index.json that are a pipeline's arguments, and not its parts.
_SETTINGS = (
    "force_zeros_for_empty_prompt",
    "is_distilled",
    "text_encoder_select_layers",
    "boundary_ratio",
    "expand_timesteps",
    "sample_sigmas",
)
_SWITCHED_OFF = {"requires_safety_checker": False, "add_watermarker": False}


class Parts(dict[str, Any]):
    """The loaded parts, under diffusers' names for them, such as `vae` and `tokenizer_2`."""

    def __init__(self, source: ModelSource) -> None:
        self.source = source

    def pipeline(self, **more_parts: Any) -> Any:
        """Builds the family's stock pipeline around these parts. Any part that isn't loaded is None in it."""
        pipeline_class = getattr(diffusers, self.source.family.pipelines[0])
        parts = self | more_parts
        if issubclass(pipeline_class, diffusers.ModularPipeline):
            modular = pipeline_class()
            modular.update_components(**parts)
            return modular

        settings = {name: self.source.index[name] for name in _SETTINGS if name in self.source.index}
        available = settings | _SWITCHED_OFF | parts
        arguments = {}
        for name, parameter in inspect.signature(pipeline_class).parameters.items():
            if name in available:
                arguments[name] = available[name]
            elif parameter.default is parameter.empty:
                arguments[name] = None
        pipeline = pipeline_class(**arguments)
        pipeline.set_progress_bar_config(disable=True)
        return pipeline
