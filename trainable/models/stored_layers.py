"""Frozen linear layers that spare a card's memory: quantised, or waiting in the host's memory, or both.

A weight is fetched and expanded for each use, and never kept whole. Autograd is given its stored form, so under
gradient checkpointing an offloaded one crosses to the card twice a step, and stays only for its own block.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from trainable.models.quantized import QUANTIZATIONS

_IN_A_BLOCK = re.compile(r"block|(layers|refiner)\.\d")
_BLOCKS_NAME = re.compile(r".*(blocks?|layers|refiner)(\.image\w*)?\.\d+")


class Storage(NamedTuple):
    """How a part's frozen layers are held."""

    quantize: str = "none"
    offloaded_blocks: int = 0  # counted from its first

    def bytes_a_weight(self, unquantized: int) -> float:
        """What one weight of a block takes, given what it takes if it isn't quantised."""
        return QUANTIZATIONS[self.quantize].bytes_a_weight if self.quantize in QUANTIZATIONS else unquantized


class StoredLinear(nn.Linear):
    """peft takes it for any linear layer. Its `weight` is empty, and only says where and in what type it works."""

    def __init__(self, layer: nn.Linear, quantize: str, is_offloaded: bool, device: torch.device) -> None:
        nn.Module.__init__(self)
        self.in_features, self.out_features, self.bias = layer.in_features, layer.out_features, layer.bias
        self.weight = nn.Parameter(torch.empty(0, dtype=layer.weight.dtype, device=device), requires_grad=False)
        self.quantization = QUANTIZATIONS.get(quantize)
        # These are no buffers, so they stay where they are when the model is moved.
        self.codes, self.scales = layer.weight.detach(), self.weight.detach()
        if self.quantization:
            self.codes, self.scales = self.quantization.quantize(self.codes.to(device))
        if is_offloaded and self.quantization:
            self.codes, self.scales = self.codes.cpu(), self.scales.cpu()

    def forward(self, input: Tensor) -> Tensor:
        return _Product.apply(input, self)


def stored_weight(layer: nn.Linear) -> tuple[Tensor, Tensor | None]:
    """Any linear layer's weight as it is stored, with its scales, on the device where it is used."""
    if isinstance(layer, StoredLinear):
        return layer.codes.to(layer.weight.device), layer.scales.to(layer.weight.device)
    return layer.weight, None


def whole_weight(layer: nn.Linear, codes: Tensor, scales: Any) -> Tensor:
    """The weight to multiply by, from what `stored_weight` gave."""
    if isinstance(layer, StoredLinear) and layer.quantization:
        return layer.quantization.expand(codes, scales, (layer.out_features, layer.in_features), layer.weight.dtype)
    return codes


class _Product(torch.autograd.Function):
    """A stored layer's product, which expands the weight again for the backward pass instead of keeping it."""

    @staticmethod
    def forward(context: Any, given: Tensor, layer: StoredLinear) -> Tensor:
        context.layer, weight = layer, stored_weight(layer)
        context.save_for_backward(*weight)
        return nn.functional.linear(given, whole_weight(layer, *weight), layer.bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient @ whole_weight(context.layer, *context.saved_tensors).to(gradient.dtype), None


def layers_by_block(part: nn.Module) -> dict[str, list[str]]:
    """The names of the layers in each block, which hold nearly all weights. Those at the ends are few and delicate."""
    blocks: dict[str, list[str]] = {}
    for name, layer in part.named_modules():
        if type(layer) is nn.Linear and _IN_A_BLOCK.search(name):
            block = _BLOCKS_NAME.match(name)
            blocks.setdefault(block[0] if block else name.partition(".")[0], []).append(name)
    return blocks


def frozen_tensors(part: nn.Module) -> Iterator[tuple[nn.Module, str]]:
    """Each tensor of a part but an adapter's trained weights, as the layer that holds it and its name there."""
    for layer in part.modules():
        tensors = dict(layer.named_parameters(recurse=False)) | dict(layer.named_buffers(recurse=False))
        if isinstance(layer, StoredLinear):
            tensors |= {"codes": layer.codes, "scales": layer.scales}
        yield from ((layer, name) for name, tensor in tensors.items() if not tensor.requires_grad)


def move_tensor(layer: nn.Module, name: str, device: torch.device) -> None:
    """Moves one of a layer's frozen tensors."""
    tensor = getattr(layer, name)
    moved = tensor.detach().to(device)
    setattr(layer, name, nn.Parameter(moved, requires_grad=False) if isinstance(tensor, nn.Parameter) else moved)


def layers_to_store(part: nn.Module, storage: Storage) -> dict[str, bool]:
    """The names of the layers that are quantised or offloaded, each with whether it is offloaded."""
    return {
        name: number < storage.offloaded_blocks
        for number, names in enumerate(layers_by_block(part).values())
        if number < storage.offloaded_blocks or storage.quantize in QUANTIZATIONS
        for name in names
    }


def store(part: nn.Module, storage: Storage, device: torch.device) -> None:
    """Replaces a part's layers one by one, so that the device never holds all of them whole."""
    for name, is_offloaded in layers_to_store(part, storage).items():
        layer: Any = part.get_submodule(name)
        part.set_submodule(name, StoredLinear(layer, storage.quantize, is_offloaded, device))
