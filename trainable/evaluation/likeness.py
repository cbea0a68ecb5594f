"""Likeness to the subject, against copying of a training image, by DINOv2 features (Ruiz et al. 2023, section 4.1)."""

from collections.abc import Iterable, Sequence

import torch
from PIL import Image, ImageOps
from transformers import Dinov2Model

from trainable.data.dataset import Example
from trainable.data.images import fit
from trainable.errors import InputError, Problem
from trainable.models.families.stages import pixels

_MOST_REFERENCES = 256
_IMAGENET_MEAN, _IMAGENET_STD = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])


def likeness_and_copying(
    name: str, samples: list[Image.Image], training: Sequence[Example], device: torch.device
) -> tuple[float, float]:
    """The mean cosine between samples and training images, and the largest."""
    try:
        encoder = Dinov2Model.from_pretrained(name, use_safetensors=True).to(device).eval()
    except OSError as error:
        raise InputError(Problem(f"can't load {name}: {error}", "samples.likeness_model")) from error

    def features(images: Iterable[Image.Image]) -> torch.Tensor:
        found = []
        for image in images:
            unit = (pixels(ImageOps.fit(image.convert("RGB"), (224, 224))) + 1) / 2
            normalised = (unit - _IMAGENET_MEAN[:, None, None]) / _IMAGENET_STD[:, None, None]
            found.append(encoder(normalised[None].to(device)).pooler_output)
        return torch.nn.functional.normalize(torch.cat(found))

    cosines = (
        features(samples) @ features(fit(each.path, None, each.size).image for each in training[:_MOST_REFERENCES]).T
    )
    return cosines.mean().item(), cosines.max().item()
