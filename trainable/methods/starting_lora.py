"""`train.start_from`: a LoRA that was trained before, here or elsewhere, as the start of a new adapter."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from trainable.errors import InputError
from trainable.formats.experts import in_pairs
from trainable.formats.low_rank import adapted_layers, cut_to_rank, highest_rank
from trainable.methods import Adapter
from trainable.methods.foreign_lora import LoraReader, digest_of
from trainable.models.source import ModelSource


@dataclass(frozen=True)
class StartingLora:
    """A LoRA's weights, in the layout of our own."""

    weights: dict[str, Tensor]

    @classmethod
    def read(cls, path: Path, source: ModelSource) -> Self:
        """Reads a file, with its partner if the model has two denoisers. Raises InputError with why it can't."""
        paths = [path]
        if len(source.denoisers) > 1:
            beside = sorted({path, *path.parent.glob("*.safetensors")})
            paths = next(pair for pair in in_pairs(beside) if path in pair)
        weights = LoraReader(source).read(*paths)
        if not adapted_layers(weights):
            raise InputError("It is a LoKr, which only `rank` can read.")
        return cls(weights)

    @cached_property
    def digest(self) -> str:
        """A hash that is the same for any file of these weights, in whichever layout."""
        return digest_of(self.weights)

    @property
    def layers(self) -> dict[str, list[str]]:
        """The names of the layers that it adapts, for each of the pipeline's parts."""
        layers: dict[str, list[str]] = {}
        for name in adapted_layers(self.weights):
            part, _, layer = name.partition(".")
            layers.setdefault(part, []).append(layer)
        return layers

    def at_rank(self, rank: int) -> tuple[dict[str, Tensor], float]:
        """Its weights with no layer over this rank, and the share of it that they keep."""
        cut = cut_to_rank({name: weight.numpy() for name, weight in self.weights.items()}, rank)
        return {name: torch.from_numpy(array) for name, array in cut.tensors.items()}, cut.share_kept

    def load_into(self, adapter: Adapter, rank: int) -> None:
        """Makes a new adapter of this rank do what this LoRA does. Its further layers and ranks stay as they start."""
        weights = {name: weight.clone() for name, weight in adapter.export().items()}
        start = self.weights
        if highest_rank(start) > rank:
            start, _ = self.at_rank(rank)
        for name, weight in start.items():
            corner = tuple(slice(size) for size in weight.shape)
            weights[name][corner] = weight
        adapter.load(weights)
