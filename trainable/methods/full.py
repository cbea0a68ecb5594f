"""Full fine-tuning of the denoiser."""

from typing import Any

from torch import Tensor

from trainable.config import Recipe
from trainable.models.model import Model
from trainable.models.source import ModelSource
from trainable.registry.families import Family


class WholeDenoiser:
    """The adapter of a full fine-tune, whose weights are the denoiser's own."""

    bypass = None

    def __init__(self, model: Model, recipe: Recipe) -> None:
        self.denoiser = model.denoiser.requires_grad_(True)
        self.original = {name: weight.to("cpu", copy=True) for name, weight in self.denoiser.state_dict().items()}
        self.parameters = dict(self.denoiser.named_parameters(prefix=model.family.denoiser))

    def export(self) -> dict[str, Tensor]:
        return self.denoiser.state_dict()

    def load(self, exported: dict[str, Tensor]) -> None:
        self.denoiser.load_state_dict(exported)

    def detach(self) -> None:
        self.load(self.original)
        self.denoiser.requires_grad_(False).zero_grad()


attach = WholeDenoiser


def count_weights(denoiser: Any, source: ModelSource, recipe: Recipe) -> int:
    return denoiser.num_parameters()


def to_kohya(exported: dict[str, Any], family: Family, recipe: Recipe) -> None:
    return None
