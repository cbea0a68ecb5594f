"""The ways to hold a frozen weight in fewer bits: torch's fp8, or bitsandbytes' int8 or NF4.

bitsandbytes' own layers aren't used: on some CPUs, one pass without gradients repacks them for good, and their
gradients are silently wrong from then on.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

_NF4_BLOCK = 64
_FP8 = torch.float8_e4m3fn


class Quantization(NamedTuple):
    """One way to store a frozen weight in fewer bytes, and to expand it again."""

    quantize: Callable[[Tensor], tuple[Tensor, Tensor]]  # from a weight to its codes and scales
    expand: Callable[[Tensor, Tensor, tuple[int, int], torch.dtype], Tensor]  # and back, in this shape and type
    bytes_a_weight: float


def _quantize_fp8(weight: Tensor) -> tuple[Tensor, Tensor]:
    largest = weight.abs().amax(1, keepdim=True).float()
    scales = largest.clamp(min=1e-12) / torch.finfo(_FP8).max
    return (weight / scales).to(_FP8).view(torch.uint8), scales


def _expand_fp8(codes: Tensor, scales: Tensor, shape: tuple[int, int], dtype: torch.dtype) -> Tensor:
    return codes.view(_FP8).to(dtype).mul_(scales)


def _quantize_int8(weight: Tensor) -> tuple[Tensor, Tensor]:
    from bitsandbytes.functional import int8_vectorwise_quant

    codes, largest, _ = int8_vectorwise_quant(weight.half())
    return codes, largest.view(-1, 1).float() / torch.iinfo(torch.int8).max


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
    "nf4": Quantization(_quantize_nf4, _expand_nf4, 1 / 2 + 4 / _NF4_BLOCK),  # and an fp32 scale for each block
}
