"""Frozen linear layers that save a card's memory: quantised, or waiting in the host's memory, or both.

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
_NUMBERED_BLOCK = re.compile(r".*(blocks?|layers|refiner)(\.image\w*)?\.\d+")  # the start of its layers' names


class Storage(NamedTuple):
    """How a part's frozen layers are held."""

    quantize: str = "none"
    offloaded_blocks: int = 0  # counted from its first

    def bytes_a_weight(self, unquantized: int) -> float:
        """Returns the bytes that one weight of a block takes, given what it takes if it isn't quantised."""
        if self.quantize in QUANTIZATIONS:
            return QUANTIZATIONS[self.quantize].bytes_a_weight
        return unquantized


class StoredLinear(nn.Linear):
    """A frozen linear layer whose weight is held as `codes` and `scales`.

    peft takes it for any linear layer. Its `weight` is empty, and only says where and in what type it works.
    """

    def __init__(self, layer: nn.Linear, quantize: str, is_offloaded: bool, device: torch.device) -> None:
        nn.Module.__init__(self)  # nn.Linear's own would allocate a whole weight
        self.in_features = layer.in_features
        self.out_features = layer.out_features
        self.bias = layer.bias
        self.weight = nn.Parameter(torch.empty(0, dtype=layer.weight.dtype, device=device), requires_grad=False)
        self.quantization = QUANTIZATIONS.get(quantize)

        if self.quantization:
            codes, scales = self.quantization.quantize(layer.weight.detach().to(device))
            if is_offloaded:
                codes, scales = codes.cpu(), scales.cpu()
        else:  # it is only offloaded: the weight stays as it is, and has no scales
            codes, scales = layer.weight.detach(), self.weight.detach()
        # These aren't buffers, so they stay where they are when the model is moved.
        self.codes, self.scales = codes, scales

    def forward(self, input: Tensor) -> Tensor:
        return _Product.apply(input, self)


def stored_weight(layer: nn.Linear) -> tuple[Tensor, Tensor | None]:
    """Returns any linear layer's weight as it is stored, with its scales, on the device where it is used."""
    if isinstance(layer, StoredLinear):
        return layer.codes.to(layer.weight.device), layer.scales.to(layer.weight.device)
    return layer.weight, None


def whole_weight(layer: nn.Linear, codes: Tensor, scales: Any) -> Tensor:
    """Returns the weight to multiply by, from what `stored_weight` gave."""
    if isinstance(layer, StoredLinear) and layer.quantization:
        return layer.quantization.expand(codes, scales, (layer.out_features, layer.in_features), layer.weight.dtype)
    return codes


class _Product(torch.autograd.Function):
    """A stored layer's product, which expands the weight again for the backward pass instead of keeping it."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, layer: StoredLinear) -> Tensor:
        codes, scales = stored_weight(layer)
        context.layer = layer
        context.save_for_backward(codes, scales)
        return nn.functional.linear(inputs, whole_weight(layer, codes, scales), layer.bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        codes, scales = context.saved_tensors
        weight = whole_weight(context.layer, codes, scales)
        return gradient @ weight.to(gradient.dtype), None


def layers_by_block(part: nn.Module) -> dict[str, list[str]]:
    """Names the linear layers of each block. The few outside the blocks are delicate, and so are never stored."""
    blocks: dict[str, list[str]] = {}
    for name, layer in part.named_modules():
        if type(layer) is nn.Linear and _IN_A_BLOCK.search(name):
            numbered = _NUMBERED_BLOCK.match(name)
            block = numbered[0] if numbered else name.partition(".")[0]  # a UNet's `mid_block` has no number
            blocks.setdefault(block, []).append(name)
    return blocks


def frozen_tensors(part: nn.Module) -> Iterator[tuple[nn.Module, str]]:
    """Yields each tensor of a part but an adapter's trained weights, as the layer that holds it and its name there."""
    for layer in part.modules():
        tensors = dict(layer.named_parameters(recurse=False)) | dict(layer.named_buffers(recurse=False))
        if isinstance(layer, StoredLinear):
            tensors |= {"codes": layer.codes, "scales": layer.scales}
        for name, tensor in tensors.items():
            if not tensor.requires_grad:
                yield layer, name


def move_tensor(layer: nn.Module, name: str, device: torch.device) -> None:
    """Moves one of a layer's frozen tensors."""
    tensor = getattr(layer, name)
    moved = tensor.detach().to(device)
    if isinstance(tensor, nn.Parameter):
        moved = nn.Parameter(moved, requires_grad=False)
    setattr(layer, name, moved)


def layers_to_store(part: nn.Module, storage: Storage) -> dict[str, bool]:
    """Names the layers that are quantised or offloaded, each with whether it is offloaded."""
    layers: dict[str, bool] = {}
    for number, names in enumerate(layers_by_block(part).values()):
        is_offloaded = number < storage.offloaded_blocks
        if is_offloaded or storage.quantize in QUANTIZATIONS:
            layers |= dict.fromkeys(names, is_offloaded)
    return layers


def store(part: nn.Module, storage: Storage, device: torch.device) -> None:
    """Replaces a part's layers one by one, so that the device never holds all of them whole."""
    for name, is_offloaded in layers_to_store(part, storage).items():
        store_layer(part, name, storage.quantize, is_offloaded, device)


def store_layer(part: nn.Module, name: str, quantize: str, is_offloaded: bool, device: torch.device) -> None:
    layer: Any = part.get_submodule(name)
    part.set_submodule(name, StoredLinear(layer, quantize, is_offloaded, device))
