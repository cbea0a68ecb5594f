"""Several LoRAs on one frozen model. Each is kept off the model, and added to the rows of a pass that are its own."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from peft.tuners.lora import LoraLayer
from torch import Tensor, nn


class LowRank(NamedTuple):
    """One layer's LoRA: its two matrices, and their scale."""

    down: Any
    up: Any
    scale: float

    def update(self, given: Tensor) -> Tensor:
        """What it adds to the frozen layer's output for this input."""
        narrow = self.down.forward(given.to(self.down.weight.dtype))
        return self.up.forward(narrow if self.scale == 1 else narrow * self.scale)


Bypass = Mapping[nn.Module, LowRank]  # by the frozen layer that it goes around; empty for an adapter that is attached


def bypass_of(denoiser: nn.Module) -> Bypass:
    """The layers of the LoRA that peft has attached. They hold the same weights, and outlive its detaching."""
    return {
        layer.get_base_layer(): LowRank(layer.lora_A["default"], layer.lora_B["default"], layer.scaling["default"])
        for layer in denoiser.modules()
        if isinstance(layer, LoraLayer)
    }


@contextmanager
def routed(bypasses: Sequence[Bypass], rows: Sequence[int]) -> Iterator[None]:
    """Inside it, the model's batch is cut in the proportions of `rows`, and each part goes through its own bypass."""
    with ExitStack() as hooks:
        for layer in {layer for bypass in bypasses for layer in bypass}:
            own = [bypass.get(layer) for bypass in bypasses]
            hooks.enter_context(layer.register_forward_hook(partial(_with_updates, own, rows)))
        yield


def _with_updates(own: list[LowRank | None], rows: Sequence[int], _: Any, inputs: Any, output: Tensor) -> Tensor:
    """Parts never meet in a product, not even under a mask, where one's NaN would spoil the others."""
    parts = inputs[0].split([count * len(output) // sum(rows) for count in rows])
    updates = [
        low_rank.update(part) if low_rank else torch.zeros_like(output[: len(part)])
        for low_rank, part in zip(own, parts, strict=True)
    ]
    return (output + torch.cat(updates)).to(output.dtype)
