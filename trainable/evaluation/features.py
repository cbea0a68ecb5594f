"""What is seen in a picture: DINOv2's vector for the whole, its vectors for each patch, and each patch's colours."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate, normalize, pad
from transformers import Dinov2Model

from trainable.errors import InputError
from trainable.models.downloads import model_folder
from trainable.models.families.stages import pixels

DEPTHS = (1 / 6, 1 / 2, 3 / 4, 1)  # of the network: colour and texture come first, and what a thing is comes last

_FULL_SIDE = 224
_MIN_PATCHES = 6  # a side
_COLOUR_SIDE = 32  # pixels, at least, that a picture's colours are read at
_PICTURES_A_PASS = 4  # whose attention maps all stay in memory
_IMAGENET_MEAN = torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)
_IMAGENET_STD = torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)


class Features(NamedTuple):
    """One picture's features. Each vector is of unit length."""

    whole: Tensor  # (width)
    patches: Tensor  # (depths, patches, width), row by row
    attention: Tensor  # (patches): the log of what the whole pays each at the last depth, or zeros
    colours: Tensor  # (patches, pixels, 3): red, green and blue, from 0 to 1
    blending: Tensor  # (patches, pixels): how far each colour is a mix of those on its two sides, as on an outline
    grid: tuple[int, int]  # the patches across and down


class Encoder:
    """A DINOv2 model, which sees pictures whole, and at about the resolution that they are trained at."""

    def __init__(self, name: str, device: torch.device, resolution: int) -> None:
        folder = model_folder(name, "samples.likeness_model")
        try:
            self.model = Dinov2Model.from_pretrained(folder, use_safetensors=True, attn_implementation="eager")
        except OSError as error:
            raise InputError.at("samples.likeness_model", f"can't load {name}: {error}") from error
        self.model.to(device).eval()
        self.patch = self.model.config.patch_size
        # Enlarging a small picture further adds only cost.
        self.patches_a_side = max(_MIN_PATCHES, min(resolution, _FULL_SIDE) // self.patch)
        self.enlarges = resolution < _MIN_PATCHES * self.patch

    def features(self, pictures: Sequence[Image.Image]) -> list[Features]:
        """The features of each picture. None is cropped, since its subject may stand at one side."""
        features: list[Features] = []
        for start in range(0, len(pictures), _PICTURES_A_PASS):
            for grid, of_one_shape in groupby(pictures[start : start + _PICTURES_A_PASS], self._grid):
                features += self._encode(list(of_one_shape), grid)
        return features

    def _grid(self, picture: Image.Image) -> tuple[int, int]:
        """About as many patches as a square has, in the picture's own shape."""
        stretch = (picture.width / picture.height) ** 0.5
        return max(3, round(self.patches_a_side * stretch)), max(3, round(self.patches_a_side / stretch))

    @torch.no_grad()
    def _encode(self, pictures: list[Image.Image], grid: tuple[int, int]) -> list[Features]:
        size = (grid[0] * self.patch, grid[1] * self.patch)
        signed = torch.stack([pixels(picture.convert("RGB").resize(size)) for picture in pictures])
        inputs = ((signed + 1) / 2 - _IMAGENET_MEAN) / _IMAGENET_STD
        output = self.model(inputs.to(self.model.device), output_hidden_states=True, output_attentions=True)
        last = len(output.hidden_states) - 1
        layers = torch.stack([output.hidden_states[round(depth * last)] for depth in DEPTHS], dim=1)
        patches = normalize(self.model.layernorm(layers)[:, :, 1:], dim=-1).cpu()  # the first token is the whole's
        wholes = normalize(output.pooler_output, dim=-1).cpu()
        attention = output.attentions[-1][:, :, 0, 1:].clamp(min=1e-9).log().mean(1).cpu()
        if self.enlarges:  # its attention then goes to props
            attention = torch.zeros_like(attention)
        colours, blending = zip(*(self._colours(picture, grid) for picture in pictures), strict=True)
        return [Features(*parts, grid) for parts in zip(wholes, patches, attention, colours, blending, strict=True)]

    def _colours(self, picture: Image.Image, grid: tuple[int, int]) -> tuple[Tensor, Tensor]:
        """The colours of each patch's pixels, and their blending."""
        across, down = grid
        side = math.ceil(_COLOUR_SIDE / self.patches_a_side)
        size = min(picture.width, across * side), min(picture.height, down * side)
        colours = (pixels(picture.convert("RGB").resize(size, Image.Resampling.BOX)) + 1) / 2
        both = torch.cat([colours, _blending(colours)[None]])[None]
        enlarged = interpolate(both, (down * side, across * side), mode="nearest-exact")
        by_patch = enlarged.view(4, down, side, across, side).permute(1, 3, 2, 4, 0).reshape(down * across, -1, 4)
        return by_patch[..., :3], by_patch[..., 3]


def _blending(colours: Tensor) -> Tensor:
    """For each pixel, about its distance in colour from two opposite neighbours, if it lies between them, or else 0."""
    padded = pad(colours, (1, 1, 1, 1), mode="replicate")
    across = ((colours - padded[:, 1:-1, :-2]) * (padded[:, 1:-1, 2:] - colours)).sum(0)
    down = ((colours - padded[:, :-2, 1:-1]) * (padded[:, 2:, 1:-1] - colours)).sum(0)
    return torch.maximum(across, down).clamp(min=0).sqrt()


def best_matches(photo: Features, picture: Features, depths: Sequence[int] = range(len(DEPTHS))) -> Tensor:
    """For each of these depths and each patch of the photo, its cosine with the nearest patch in the picture."""
    return torch.stack([(photo.patches[depth] @ picture.patches[depth].T).amax(-1) for depth in depths])


def meanings(picture: Features) -> Tensor:
    """A unit vector for each patch that says what it shows, with little regard to its colour."""
    return normalize(picture.patches[1:].transpose(0, 1).flatten(1), dim=-1)
