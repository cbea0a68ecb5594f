"""Each family's tensor code, as the module of its name. Its other facts are in `trainable.registry.families`."""

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, cast

from PIL.Image import Image
from torch import Tensor, device, nn

from trainable.config import Recipe
from trainable.data.images import Picture
from trainable.data.media import Medium
from trainable.models.noise import NoiseProcess
from trainable.models.parts import Parts
from trainable.registry.families import Family

Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class Request:
    """Some pictures to draw, with their prompts as `encode_prompts` gives them."""

    size: int  # the side of each, in pixels
    given: Tensors  # of the prompts
    negative: Tensors  # of the negative prompt, or else of the empty one
    has_negative_prompt: bool
    sources: list[tuple[Image, ...]]  # what each picture starts from, with an edit model or one that animates
    frames: int = 1
    rate: int = 0  # frames a second

    @property
    def first_sources(self) -> list[Image]:
        return [sources[0] for sources in self.sources]

    def only(self, number: int) -> "Request":
        """Returns the request for just one of these pictures."""
        row = slice(number, number + 1)
        return replace(
            self,
            given={name: tensor[row] for name, tensor in self.given.items()},
            negative={name: tensor[row] for name, tensor in self.negative.items()},
            sources=self.sources[row],
        )


class FamilyCode(Protocol):
    """What a family's module provides."""

    Process: Callable[[Any, device], NoiseProcess]  # built from the scheduler's config

    def encode_image(self, parts: Parts, picture: Picture) -> Tensors:
        """Returns the `mean` and `std` of the clean latents, and any conditioning from the image, unbatched."""

    def encode_prompts(self, parts: Parts, prompts: list[str], *sources: Image) -> Tensors:
        """Runs whichever text encoders `parts` holds. Only an encoder that sees an edit's sources is given them."""

    def collate(self, rows: list[Tensors]) -> Tensors:
        """Joins cached examples into one batch."""

    def predict(self, denoiser: nn.Module, noisy: Tensor, timesteps: Tensor, given: Tensors, recipe: Recipe) -> Tensor:
        """Returns the denoiser's output, in the shape of `noisy`."""

    def blank_inputs(self, config: Any, side: int) -> Tensors:
        """Makes an empty `noisy` and conditioning for one image of this latent side, to count memory with."""

    def generate(self, pipeline: Any, request: Request, **options: Any) -> Sequence[Medium]:
        """Draws with the stock pipeline. It has no text encoders, so the prompts come encoded."""


def family_code(family: Family) -> FamilyCode:
    return cast(FamilyCode, importlib.import_module(f"{__name__}.{family.name}"))
