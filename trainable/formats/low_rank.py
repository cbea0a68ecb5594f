"""Cutting a LoRA down to a lower rank, by each layer's singular value decomposition."""

from collections.abc import Iterable, Mapping, Sized
from typing import NamedTuple

import numpy as np

DOWN, UP = ".lora_A.weight", ".lora_B.weight"  # the ends of the names of a layer's two matrices


class CutLora(NamedTuple):
    """A LoRA at a lower rank."""

    tensors: dict[str, np.ndarray]
    share_kept: float  # of the sum of the squares of all that it adds to the model


def adapted_layers(names: Iterable[str]) -> list[str]:
    """The layers that a LoRA with tensors of these names adapts. Each starts with its part of the pipeline."""
    return [name.removesuffix(DOWN) for name in names if name.endswith(DOWN)]


def highest_rank(tensors: Mapping[str, Sized]) -> int:
    """The rank of a LoRA whose layers may each have their own."""
    return max(len(down) for name, down in tensors.items() if name.endswith(DOWN))


def cut_to_rank(tensors: Mapping[str, np.ndarray], rank: int) -> CutLora:
    """The nearest LoRA of at most this rank. A layer that is within it already stays exactly as it is."""
    cut = dict(tensors)
    kept = whole = 0.0
    for layer in adapted_layers(tensors):
        down, up = tensors[layer + DOWN], tensors[layer + UP]
        left, strengths, right = _decomposed(up.reshape(len(up), -1), down.reshape(len(down), -1))
        kept += float(np.square(strengths[:rank]).sum())
        whole += float(np.square(strengths).sum())
        if len(down) <= rank:
            continue
        # The rows of A keep their length, so that training on moves the layer at the pace that it had.
        length = np.linalg.norm(down) / np.sqrt(len(down)) or 1.0
        new_down = np.zeros_like(down[:rank])
        new_up = np.zeros_like(up[:, :rank], order="C")
        found = min(rank, len(strengths))  # a very narrow layer has fewer
        new_down[:found] = (right[:found] * length).reshape(new_down[:found].shape)
        new_up[:, :found] = (left[:, :found] * strengths[:found] / length).reshape(new_up[:, :found].shape)
        cut[layer + DOWN], cut[layer + UP] = new_down, new_up
    return CutLora(cut, kept / whole if whole else 1.0)


def _decomposed(up: np.ndarray, down: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The SVD of `up @ down`, without that product, which is as large as the frozen layer."""
    up_basis, up_core = np.linalg.qr(up)
    down_basis, down_core = np.linalg.qr(down.T)
    left, strengths, right = np.linalg.svd(up_core @ down_core.T, full_matrices=False)
    return up_basis @ left, strengths, right @ down_basis.T
