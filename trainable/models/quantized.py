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


class Quantization(NamedTuple):
    """One way to store a frozen weight in fewer bytes, and to expand it again."""

    quantize: Callable[[Tensor], tuple[Tensor, Tensor]]  # to bytes, and scales
    expand: Callable[[Tensor, Tensor, tuple[int, int], torch.dtype], Tensor]
    bytes_a_weight: float


def _quantize_fp8(weight: Tensor) -> tuple[Tensor, Tensor]:
    scales = weight.abs().amax(1, keepdim=True).float().clamp(min=1e-12) / torch.finfo(_FP8).max
    return (weight / scales).to(_FP8).view(torch.uint8), scales


def _expand_fp8(codes: Tensor, scales: Tensor, shape: tuple[int, int], dtype: torch.dtype) -> Tensor:
    return codes.view(_FP8).to(dtype).mul_(scales)


def _quantize_int8(weight: Tensor) -> tuple[Tensor, Tensor]:
    from bitsandbytes.functional import int8_vectorwise_quant

    codes, largest, _ = int8_vectorwise_quant(weight.half())
    return codes, largest.view(-1, 1).float() / 127


def _expand_int8(codes: Tensor, scales: Tensor, shape: tuple[int, int], dtype: torch.dtype) -> Tensor:
    return codes.to(dtype).mul_(scales)


def _quantize_nf4(weight: Tensor) -> tuple[Tensor, Tensor]:
    from bitsandbytes.functional import quantize_4bit

    codes, state = quantize_4bit(weight, blocksize=_NF4_BLOCK, quant_type="nf4")  # its default is fp4
    return codes, state.absmax


def _expand_nf4(codes: Tensor, scales: Tensor, shape: tuple[int, int], dtype: torch.dtype) -> Tensor:
    return torch.ops.bitsandbytes.dequantize_4bit(codes, scales, _NF4_BLOCK, "nf4", shape, dtype).view(shape)


QUANTIZATIONS = {
    "fp8": Quantization(_quantize_fp8, _expand_fp8, 1),
    "int8": Quantization(_quantize_int8, _expand_int8, 1),
    "nf4": Quantization(_quantize_nf4, _expand_nf4, 1 / 2 + 4 / _NF4_BLOCK),
}


class QuantizedLinear(nn.Linear):
    """peft takes it for any linear layer. Its `weight` is whole numbers, so an adapter isn't given that type."""

    scales: Tensor

    def __init__(self, layer: nn.Linear, quantization: Quantization, device: torch.device) -> None:
        nn.Module.__init__(self)
        self.in_features, self.out_features, self.bias = layer.in_features, layer.out_features, layer.bias
        self.quantization, self.expanded_dtype = quantization, layer.weight.dtype
        codes, scales = quantization.quantize(layer.weight.detach().to(device))
        self.weight = nn.Parameter(codes, requires_grad=False)
        self.register_buffer("scales", scales)

    def expanded(self) -> Tensor:
        return self.quantization.expand(
            self.weight, self.scales, (self.out_features, self.in_features), self.expanded_dtype
        )

    def forward(self, input: Tensor) -> Tensor:
        return _QuantizedProduct.apply(input, self)


class _QuantizedProduct(torch.autograd.Function):
    """A quantised layer's product, which expands the weight again for the backward pass instead of keeping it."""

    @staticmethod
    def forward(context: Any, given: Tensor, layer: QuantizedLinear) -> Tensor:
        context.layer = layer
        return nn.functional.linear(given, layer.expanded(), layer.bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient @ context.layer.expanded().to(gradient.dtype), None


def whole_weight(layer: nn.Linear) -> Tensor:
    """A linear layer's weight, expanded if it is quantised."""
    return layer.expanded() if isinstance(layer, QuantizedLinear) else layer.weight


def quantizable(denoiser: nn.Module) -> Iterator[str]:
    """The layers in its blocks, which are nearly all of its weights. Those at its ends are few and delicate."""
    return (name for name, layer in denoiser.named_modules() if type(layer) is nn.Linear and _IN_A_BLOCK.search(name))


def quantize(denoiser: nn.Module, kind: str, device: torch.device) -> None:
    """Layer by layer, so that the device never holds the whole of it expanded."""
    if kind not in QUANTIZATIONS:
        return
    for name in list(quantizable(denoiser)):
        layer: Any = denoiser.get_submodule(name)
        denoiser.set_submodule(name, QuantizedLinear(layer, QUANTIZATIONS[kind], device))
