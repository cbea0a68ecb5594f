"""A second LoRA on top of whatever adapter a model has, as people combine a character with a style."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.nn.functional import conv2d, linear

from trainable.formats.low_rank import DOWN, UP, adapted_layers
from trainable.models.model import Model


@contextmanager
def stacked(model: Model, weights: Mapping[str, Tensor]) -> Iterator[None]:
    """Inside it, each of a plain LoRA's layers adds its part to the model's. Enter it once the adapter is attached."""
    if any(name.partition(".")[0] not in model.source.denoisers for name in weights):
        model.trains_text = True  # so that prompts go through the adapted encoders, until the adapter is taken off
        model.enter("training")
    with ExitStack() as hooks:
        for name in adapted_layers(weights):
            part, _, path = name.partition(".")
            down, up = (weights[name + ending].to(model.device, model.dtype) for ending in (DOWN, UP))
            layer = model.parts[part].get_submodule(path)
            hooks.enter_context(layer.register_forward_hook(partial(_with_the_update, down, up)))
        yield


def _with_the_update(down: Tensor, up: Tensor, layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
    given = inputs[0].to(down.dtype)
    if down.ndim == 2:
        return output + linear(linear(given, down), up).to(output.dtype)
    frozen: Any = getattr(layer, "base_layer", layer)  # which peft may have wrapped
    return output + conv2d(conv2d(given, down, None, frozen.stride, frozen.padding), up).to(output.dtype)
