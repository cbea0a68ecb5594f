"""Each method's tensor code, as the module of its name. Its other facts are in `trainable.registry.methods`."""

import importlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Protocol, cast

import torch
from torch import Tensor, nn

from trainable.config import Recipe
from trainable.formats.kohya import KohyaFile
from trainable.methods.bypass import Bypass
from trainable.models.model import Model
from trainable.models.source import ModelSource
from trainable.registry.families import Family


class Adapter(Protocol):
    """Trainable weights, attached to a model."""

    parameters: dict[str, nn.Parameter]  # always fp32; names start with the pipeline's part

    @property
    def bypass(self) -> Bypass | None:
        """The bypass that runs it around the denoiser's layers, or None if it runs among them."""

    def export(self) -> dict[str, Tensor]:
        """The weights as diffusers loads them."""

    def load(self, exported: dict[str, Tensor]) -> None:
        """The inverse of `export`."""

    def detach(self) -> None:
        """Leaves the model as it was found."""


class Switchable(Protocol):
    """The adapter of a method that takes `train.background`."""

    def switched_off(self) -> AbstractContextManager[None]:
        """Inside it, the model answers as the base model does."""


class MethodCode(Protocol):
    """What a method's module provides."""

    def attach(self, model: Model, recipe: Recipe) -> Adapter: ...

    def count_weights(self, denoiser: Any, source: ModelSource, recipe: Recipe) -> int:
        """How many weights the method would train in this denoiser, which has shapes and no values."""

    def to_kohya(self, exported: dict[str, Any], family: Family, recipe: Recipe) -> KohyaFile | None:
        """Converts exported weights to kohya's layout. Returns None if that has nothing of the kind."""


def method_code(recipe: Recipe) -> MethodCode:
    return cast(MethodCode, importlib.import_module(f"{__name__}.{recipe.method_spec.name}"))


@contextmanager
def attached(
    model: Model, recipe: Recipe, attach: Callable[[Model, Recipe], Adapter] | None = None
) -> Iterator[Adapter]:
    """A new adapter on the model, for the length of the block. `attach` takes the place of its method's own."""
    model.trains_text = recipe.trains_text
    try:
        model.enter("training")
        torch.manual_seed(recipe.seed or 0)
        adapter = (attach or method_code(recipe).attach)(model, recipe)
        try:
            yield adapter
        finally:
            adapter.detach()
    finally:
        model.trains_text = False


def untrained(model: Model, recipe: Recipe) -> AbstractContextManager[Any]:
    """Inside it, the model is the one that a trial is compared with. For textual inversion, that has the new token."""
    if recipe.trains_text:
        return attached(model, recipe)
    model.enter("training")
    return nullcontext()
