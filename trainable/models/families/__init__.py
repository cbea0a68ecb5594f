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

    size: int
    given: Tensors
    negative: Tensors  # of the negative prompt, or else of the empty one
    has_negative_prompt: bool
    sources: list[tuple[Image, ...]]  # what each picture starts from, with an edit model or one that animates
    frames: int = 1
    rate: int = 0  # of those, a second

    @property
    def first_sources(self) -> list[Image]:
        return [sources[0] for sources in self.sources]

    def only(self, number: int) -> "Request":
        given, negative = (
            {name: each[number : number + 1] for name, each in side.items()} for side in (self.given, self.negative)
        )
        return replace(self, given=given, negative=negative, sources=self.sources[number : number + 1])


class FamilyCode(Protocol):
    """What a family's module provides."""

    Process: Callable[[Any, device], NoiseProcess]  # is given the scheduler's config

    def encode_image(self, parts: Parts, picture: Picture) -> Tensors:
        """The `mean` and `std` of the denoiser's clean input, and any conditioning that the image gives. Unbatched."""

    def encode_prompts(self, parts: Parts, prompts: list[str], *sources: Image) -> Tensors:
        """Conditioning from whichever text encoders `parts` holds. Only one that sees sources is given them."""

    def collate(self, rows: list[Tensors]) -> Tensors:
        """Cached examples as one batch."""

    def predict(self, denoiser: nn.Module, noisy: Tensor, timesteps: Tensor, given: Tensors, recipe: Recipe) -> Tensor:
        """The denoiser's output, in the shape of `noisy`."""

    def blank_inputs(self, config: Any, side: int) -> Tensors:
        """`noisy` and the conditioning for one image of this latent side, to count memory with."""

    def generate(self, pipeline: Any, request: Request, **options: Any) -> Sequence[Medium]:
        """From the stock pipeline, which has no text encoders."""


def family_code(family: Family) -> FamilyCode:
    return cast(FamilyCode, importlib.import_module(f"{__name__}.{family.name}"))
