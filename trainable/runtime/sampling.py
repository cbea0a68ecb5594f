"""Drawing pictures with stored weights, for a person to look at. Nothing is trained or judged."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from trainable.cache.encodings import Cache, Prompt, squared
from trainable.config import Recipe
from trainable.data.example import Example
from trainable.data.media import Medium
from trainable.formats.tensor_files import load_tensors
from trainable.messages import Sampling
from trainable.methods import attached
from trainable.methods.foreign_lora import attach_like, recipe_to_attach
from trainable.methods.stacked_lora import stacked
from trainable.models.model import pictures_a_pass


class Shot(NamedTuple):
    """What one picture is drawn from."""

    prompt: str
    seed: int
    start: Example | None = None  # where the model starts from a picture


@dataclass(frozen=True)
class Sampler:
    """Draws the same shots with one adapter after another."""

    cache: Cache
    shots: Sequence[Shot]
    size: int
    sampling: Sampling
    other_lora: Mapping[str, Tensor]  # that is stacked on each adapter; it may be empty

    def encode(self) -> None:
        """Encodes the prompts and any references. Call it first."""
        for text in (None, self.sampling.negative_prompt or ""):
            self.cache.fill_text(
                Prompt(shot.prompt if text is None else text, shot.start and squared(shot.start, self.size))
                for shot in self.shots
            )
        if self.cache.model.source.image_encoder:
            self.cache.fill_images([shot.start for shot in self.shots if shot.start])

    @torch.no_grad()
    def draw(self, file: Path, recipe: Recipe, strength: float) -> Iterator[Medium]:
        """Yields a picture for each shot, with these weights at this strength."""
        model, (weights, _) = self.cache.model, load_tensors(file)
        attach = None
        if recipe.method_spec.takes("lora_variant"):  # its tensors say which layers it has, and hold its scale
            attach, recipe = partial(attach_like, weights), recipe_to_attach(weights, recipe)
        at_once = pictures_a_pass((self.size, self.size, self.sampling.frames))
        with attached(model, recipe, attach) as adapter, stacked(model, self.other_lora):
            if strength:  # a new adapter changes nothing, where a DoRA at 0 would keep its trained magnitudes
                adapter.load(recipe.method_spec.at_strength(weights, strength))
            for first in range(0, len(self.shots), at_once):
                shots = self.shots[first : first + at_once]
                prompts, seeds = [shot.prompt for shot in shots], [shot.seed for shot in shots]
                starts = [shot.start for shot in shots if shot.start]
                yield from self.cache.draw(prompts, seeds, self.size, self.sampling, starts)
