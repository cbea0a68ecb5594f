"""What is trained. A method attaches trainable weights to a model, and leaves the model as it found it."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from torch import Tensor, nn

    from trainable.config import Recipe
    from trainable.model import Model

# Each method is the module of its name, with a class `Adapter`, and its weights have the file name diffusers expects.
WEIGHT_FILES = {
    "lora": "pytorch_lora_weights.safetensors",
    "textual_inversion": "learned_embeds.safetensors",
    "full": "diffusion_pytorch_model.safetensors",
}


class Adapter(Protocol):
    parameters: dict[str, nn.Parameter]  # always fp32; names start with the pipeline's part

    def export(self) -> dict[str, Tensor]:
        """The weights as diffusers loads them."""

    def load(self, exported: dict[str, Tensor]) -> None:
        """The inverse of `export`."""

    def detach(self) -> None: ...


@contextmanager
def attached(model: Model, recipe: Recipe) -> Iterator[Adapter]:
    import torch

    torch.manual_seed(recipe.seed or 0)
    adapter: Adapter = importlib.import_module(f"{__name__}.{recipe.method}").Adapter(model, recipe)
    try:
        yield adapter
    finally:
        adapter.detach()
