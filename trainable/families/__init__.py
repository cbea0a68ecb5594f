"""The model families. The facts here need no torch; each family's tensor code is the module of the same name."""

from __future__ import annotations

import importlib
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, cast

if TYPE_CHECKING:
    from PIL.Image import Image
    from torch import Tensor, nn

    from trainable.config import Recipe
    from trainable.data.images import Picture

Parts = dict[str, Any]  # a pipeline's components, under diffusers' names
Tensors = dict[str, "Tensor"]


class FamilyCode(Protocol):
    def encode_image(self, parts: Parts, picture: Picture) -> Tensors:
        """The `mean` and `std` of the denoiser's clean input, and any conditioning that the image gives. Unbatched."""

    def encode_prompts(self, parts: Parts, prompts: list[str]) -> Tensors:
        """Conditioning from whichever text encoders `parts` holds."""

    def predict(self, denoiser: nn.Module, noisy: Tensor, timesteps: Tensor, given: Tensors, recipe: Recipe) -> Tensor:
        """The denoiser's output, in the shape of `noisy`."""

    def generate(self, pipeline: Any, prompt: str, size: int, source: Image | None, **options: Any) -> Image:
        """One picture from the stock pipeline."""


@dataclass(frozen=True)
class Family:
    name: str
    pipelines: tuple[str, ...]  # the diffusers classes that mark it; the first draws its samples
    channels: tuple[int, ...]
    clips: tuple[str, ...] = ()
    t5: str | None = None
    flow: bool = False  # a flow-matching transformer, not a diffusion UNet
    extra_targets: tuple[str, ...] = ()
    kohya: bool = True  # whether diffusers can read its LoRA back from kohya's format

    @property
    def code(self) -> FamilyCode:
        return cast(FamilyCode, importlib.import_module(f"{__name__}.{self.name}"))

    @property
    def denoiser(self) -> str:
        return "transformer" if self.flow else "unet"

    @property
    def lora_targets(self) -> list[str]:
        return ["to_q", "to_k", "to_v", "to_out.0", *self.extra_targets]

    @property
    def clip_parts(self) -> tuple[str, ...]:
        return (*self.clips, *map(tokenizer_of, self.clips))

    @property
    def text_parts(self) -> tuple[str, ...]:
        return (*self.clip_parts, self.t5, tokenizer_of(self.t5)) if self.t5 else self.clip_parts


def tokenizer_of(encoder: str) -> str:
    return encoder.replace("text_encoder", "tokenizer")


_ONE_CLIP = ("text_encoder",)
_TWO_CLIPS = ("text_encoder", "text_encoder_2")
_JOINT = ("add_q_proj", "add_k_proj", "add_v_proj", "to_add_out")
_FEED_FORWARD = ("ff.net.0.proj", "ff.net.2", "ff_context.net.0.proj", "ff_context.net.2")

FAMILIES = {
    family.name: family
    for family in (
        Family("ddpm", ("DDIMPipeline", "DDPMPipeline"), (1, 3), kohya=False),
        Family("sd", ("StableDiffusionPipeline",), (4,), _ONE_CLIP),
        Family("edit", ("StableDiffusionInstructPix2PixPipeline",), (8,), _ONE_CLIP),
        Family("sdxl", ("StableDiffusionXLPipeline",), (4,), _TWO_CLIPS),
        Family("sd3", ("StableDiffusion3Pipeline",), (16,), _TWO_CLIPS, "text_encoder_3", True, _JOINT, kohya=False),
        Family("flux", ("FluxPipeline",), (64,), _ONE_CLIP, "text_encoder_2", True, _JOINT + _FEED_FORWARD),
    )
}
