"""The parts of a model that are loaded just now."""

import inspect
from typing import Any

import diffusers

from trainable.models.source import ModelSource

# Of model_index.json.
_SETTINGS = (
    "force_zeros_for_empty_prompt",
    "is_distilled",
    "text_encoder_select_layers",
    "boundary_ratio",
    "expand_timesteps",
    "sample_sigmas",
)


class Parts(dict[str, Any]):
    """By diffusers' names."""

    def __init__(self, source: ModelSource) -> None:
        self.source = source

    def pipeline(self, **others: Any) -> Any:
        """The family's stock pipeline, around these parts alone."""
        kind = getattr(diffusers, self.source.family.pipelines[0])
        if issubclass(kind, diffusers.ModularPipeline):
            modular = kind()
            modular.update_components(**self | others)
            return modular
        parameters = inspect.signature(kind).parameters
        given = {name: self.source.index[name] for name in _SETTINGS if name in self.source.index}
        given |= {"requires_safety_checker": False, "add_watermarker": False} | self | others
        required = {name: None for name, parameter in parameters.items() if parameter.default is parameter.empty}
        pipeline = kind(**required | {name: given[name] for name in given if name in parameters})
        pipeline.set_progress_bar_config(disable=True)
        return pipeline
