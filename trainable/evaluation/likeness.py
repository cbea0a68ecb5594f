"""How alike pictures are, by DINOv2's features."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from PIL import Image, ImageOps
from torch import Tensor
from torch.nn.functional import normalize
from transformers import Dinov2Model

from trainable.data.dataset import Dataset
from trainable.errors import InputError
from trainable.evaluation.samples import held_out_pair, photos
from trainable.formats.buckets import local_name
from trainable.messages import Judging
from trainable.models.families.stages import pixels

_FULL_SIDE = 224
_MAX_PHOTOS = 256
_MAX_MATCHED = 32  # photos whose patches are matched, which is slow
_MIN_PATCHES = 6  # a side
_DEPTHS = (1 / 3, 1 / 2, 3 / 4, 1)
_PICTURES_A_PASS = 16
_IMAGENET_MEAN, _IMAGENET_STD = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])


class Features(NamedTuple):
    """DINOv2's features of some pictures, each of unit length."""

    whole: Tensor  # (pictures, width)
    patches: Tensor  # (pictures, depths, patches, width)


class Resemblance(NamedTuple):
    """How some pictures resemble the data, with a value for each picture."""

    likeness: Tensor  # by patches: to all the photos, or else to its own held-out target
    copying: Tensor  # by whole pictures, to the nearest photo


class LikenessMeter:
    """Measures pictures against a sweep's photos."""

    def __init__(self, judging: Judging, data: Dataset, device: torch.device) -> None:
        self.encoder = LikenessEncoder(str(judging.likeness_model), device, data.resolution)
        whole, patches = self.encoder.features(photos(data.training[:_MAX_PHOTOS]))
        self.photos = Features(whole, patches[:_MAX_MATCHED].clone())
        self.targets = None
        if judging.has_targets:
            pairs = [held_out_pair(data, number) for number in range(len(judging.prompts))]
            self.targets = self.encoder.features(photos(pairs))

    def measure(self, pictures: Sequence[Image.Image]) -> Resemblance:
        """Each picture's likeness, and how near it comes to copying a photo."""
        features = self.encoder.features(pictures)
        copying = whole_cosines(features, self.photos).amax(1)
        if self.targets is None:
            return Resemblance(patch_cosines(features, self.photos).mean(1), copying)
        return Resemblance(patch_cosines(features, self.targets).diagonal(), copying)

    def usual_cosine_between_photos(self) -> Tensor:
        """The median of each photo's whole-picture cosine with the nearest other one."""
        return whole_cosines(self.photos, self.photos).fill_diagonal_(0).amax(1).median()


class LikenessEncoder:
    """A DINOv2 model, which sees pictures at about their training resolution."""

    def __init__(self, name: str, device: torch.device, resolution: int) -> None:
        try:
            self.encoder = Dinov2Model.from_pretrained(local_name(name), use_safetensors=True).to(device).eval()
        except OSError as error:
            raise InputError.at("samples.likeness_model", f"can't load {name}: {error}") from error
        patch = self.encoder.config.patch_size  # enlarging a small picture further adds only cost
        self.side = max(_MIN_PATCHES, min(resolution, _FULL_SIDE) // patch) * patch

    @torch.no_grad()
    def features(self, images: Sequence[Image.Image]) -> Features:
        """The features of each picture's central square."""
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
    """Each sample's cosine with each reference (Ruiz et al. 2023, section 4.1). Near 1, one repeats the other."""
    return samples.whole @ references.whole.T


def patch_cosines(samples: Features, references: Features) -> Tensor:
    """For each sample and reference, how well the reference's patches are matched anywhere in the sample.

    The whole picture's features say what kind of thing it shows, and little of its colours and markings.
    """
    matches = (torch.einsum("dpw,rdqw->rdqp", sample, references.patches) for sample in samples.patches)
    return torch.stack([cosines.amax(-1).mean((1, 2)) for cosines in matches])
