"""How alike pictures are, by DINOv2's features."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from PIL import Image, ImageOps
from torch import Tensor
from torch.nn.functional import normalize
from transformers import Dinov2Model

from trainable.errors import InputError
from trainable.formats.buckets import local_name
from trainable.models.families.stages import pixels

FULL_SIDE = 224
MOST_REFERENCES = 256

_FEWEST_PATCHES = 6  # a side
_DEPTHS = (1 / 3, 1 / 2, 3 / 4, 1)
_PICTURES_A_PASS = 16
_IMAGENET_MEAN, _IMAGENET_STD = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])


class Features(NamedTuple):
    """Of unit length."""

    whole: Tensor  # (pictures, width)
    patches: Tensor  # (pictures, depths, patches, width)


class LikenessEncoder:
    def __init__(self, name: str, device: torch.device, resolution: int = FULL_SIDE) -> None:
        try:
            self.encoder = Dinov2Model.from_pretrained(local_name(name), use_safetensors=True).to(device).eval()
        except OSError as error:
            raise InputError.at("samples.likeness_model", f"can't load {name}: {error}") from error
        patch = self.encoder.config.patch_size  # enlarging a small picture further adds only cost
        self.side = max(_FEWEST_PATCHES, min(resolution, FULL_SIDE) // patch) * patch

    @torch.no_grad()
    def features(self, images: Sequence[Image.Image]) -> Features:
        fitted = torch.stack([pixels(ImageOps.fit(image.convert("RGB"), (self.side, self.side))) for image in images])
        inputs = ((fitted + 1) / 2 - _IMAGENET_MEAN[:, None, None]) / _IMAGENET_STD[:, None, None]
        whole, patches = [], []
        for batch in inputs.split(_PICTURES_A_PASS):
            output = self.encoder(batch.to(self.encoder.device), output_hidden_states=True)
            layers = [output.hidden_states[round(depth * (len(output.hidden_states) - 1))] for depth in _DEPTHS]
            whole.append(output.pooler_output)
            patches.append(self.encoder.layernorm(torch.stack(layers, dim=1))[:, :, 1:].cpu())
        return Features(normalize(torch.cat(whole).cpu(), dim=-1), normalize(torch.cat(patches), dim=-1))


def whole_cosines(samples: Features, references: Features) -> Tensor:
    """(samples, references), as in Ruiz et al. 2023, section 4.1. Near 1, one picture repeats the other."""
    return samples.whole @ references.whole.T


def patch_cosines(samples: Features, references: Features) -> Tensor:
    """(samples, references): how well each patch of a reference is matched anywhere in the sample, at several depths.

    The whole picture's features say what kind of thing it shows, and little of its colours and markings.
    """
    matches = (torch.einsum("dpw,rdqw->rdqp", sample, references.patches) for sample in samples.patches)
    return torch.stack([each.amax(-1).mean((1, 2)) for each in matches])
