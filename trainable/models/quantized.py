"""Holding a frozen denoiser's linear layers in fewer bits: torch's fp8, or bitsandbytes' int8 or NF4.

A weight is expanded for each pass, forward and backward, and never kept. bitsandbytes' own layers aren't used: on some
CPUs, one pass without gradients repacks them for good, and their gradients are silently wrong from then on.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

_IN_A_BLOCK = re.compile(r"block|(layers|refiner)\.\d")
_NF4_BLOCK = 64
_FP8 = torch.float8_e4m3fn


class Packing(NamedTuple):
    pack: Callable[[Tensor], tuple[Tensor, Tensor]]  # to bytes, and scales
    unpack: Callable[[Tensor, Tensor, tuple[int, int], torch.dtype], Tensor]
    bytes_a_weight: float


def _pack_fp8(weight: Tensor) -> tuple[Tensor, Tensor]:
    scales = weight.abs().amax(1, keepdim=True).float().clamp(min=1e-12) / torch.finfo(_FP8).max
    return (weight / scales).to(_FP8).view(torch.uint8), scales


def _unpack_fp8(packed: Tensor, scales: Tensor, shape: tuple[int, int], dtype: torch.dtype) -> Tensor:
    return packed.view(_FP8).to(dtype).mul_(scales)


def _pack_int8(weight: Tensor) -> tuple[Tensor, Tensor]:
    from bitsandbytes.functional import int8_vectorwise_quant

    packed, largest, _ = int8_vectorwise_quant(weight.half())
    return packed, largest.view(-1, 1).float() / 127


def _unpack_int8(packed: Tensor, scales: Tensor, shape: tuple[int, int], dtype: torch.dtype) -> Tensor:
    return packed.to(dtype).mul_(scales)


def _pack_nf4(weight: Tensor) -> tuple[Tensor, Tensor]:
    from bitsandbytes.functional import quantize_4bit

    packed, state = quantize_4bit(weight, blocksize=_NF4_BLOCK, quant_type="nf4")  # its default is fp4
    return packed, state.absmax


def _unpack_nf4(packed: Tensor, scales: Tensor, shape: tuple[int, int], dtype: torch.dtype) -> Tensor:
    return torch.ops.bitsandbytes.dequantize_4bit(packed, scales, _NF4_BLOCK, "nf4", shape, dtype).view(shape)


PACKINGS = {
    "fp8": Packing(_pack_fp8, _unpack_fp8, 1),
    "int8": Packing(_pack_int8, _unpack_int8, 1),
    "nf4": Packing(_pack_nf4, _unpack_nf4, 1 / 2 + 4 / _NF4_BLOCK),
}


class PackedLinear(nn.Linear):
    """peft takes it for any linear layer. Its `weight` is whole numbers, so an adapter isn't given that type."""

    scales: Tensor

    def __init__(self, layer: nn.Linear, packing: Packing, device: torch.device) -> None:
        nn.Module.__init__(self)
        self.in_features, self.out_features, self.bias = layer.in_features, layer.out_features, layer.bias
        self.packing, self.expanded_dtype = packing, layer.weight.dtype
        packed, scales = packing.pack(layer.weight.detach().to(device))
        self.weight = nn.Parameter(packed, requires_grad=False)
        self.register_buffer("scales", scales)

    def expanded(self) -> Tensor:
        return self.packing.unpack(self.weight, self.scales, (self.out_features, self.in_features), self.expanded_dtype)

    def forward(self, input: Tensor) -> Tensor:
        return _PackedProduct.apply(input, self)


class _PackedProduct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, given: Tensor, layer: PackedLinear) -> Tensor:
        context.layer = layer
        return nn.functional.linear(given, layer.expanded(), layer.bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient @ context.layer.expanded().to(gradient.dtype), None


def packable(denoiser: nn.Module) -> Iterator[str]:
    """The layers in its blocks, which are nearly all of its weights. Those at its ends are few and delicate."""
    return (name for name, layer in denoiser.named_modules() if type(layer) is nn.Linear and _IN_A_BLOCK.search(name))


def quantize(denoiser: nn.Module, kind: str, device: torch.device) -> None:
    """Layer by layer, so that the device never holds the whole of it expanded."""
    for name in list(packable(denoiser)) if kind in PACKINGS else ():
        layer: Any = denoiser.get_submodule(name)
        denoiser.set_submodule(name, PackedLinear(layer, PACKINGS[kind], device))
