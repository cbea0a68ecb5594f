"""Whether a picture repeats a training photo, whole or cropped, as it is or mirrored.

Features can't tell a copy from a good new picture of the same subject, so this compares pixels: it slides a thumbnail
of the picture over the photo at each scale, and takes the best correlation of their detail. On a plain background the
subject is all the detail, so the colours must agree too: the same pose in a new place is no copy.
"""

from collections.abc import Iterable

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor
from torch.nn.functional import avg_pool2d

from trainable.evaluation.features import Encoder, Features
from trainable.models.families.stages import pixels

MAX_PHOTOS = 256  # that are searched

_SIDE = 24  # of a picture's thumbnail
_SMALLEST_CROP = 0.5  # of a photo's side
_KEPT_SIDE = 128  # of a photo
_SUSPECTS = 3  # the photos nearest to a picture by their features, which alone are searched
_ORIGINAL, _COPY = 0.82, 0.93  # correlations
_SAME_COLOURS, _OTHER_COLOURS = 0.2, 0.35  # the median pixel's distance, where each channel goes from -1 to 1


class CopyDetector:
    """Holds the training photos, and says how far a picture is a copy of any."""

    def __init__(self, encoder: Encoder, photos: Iterable[Image.Image]) -> None:
        self.photos, wholes = [], []
        for photo in photos:  # one at a time, since they may be large
            self.photos.append(ImageOps.cover(photo, (_KEPT_SIDE, _KEPT_SIDE)))
            wholes.append(encoder.features([photo])[0].whole)
        self.wholes = torch.stack(wholes)
        self.searched: dict[tuple[int, tuple[int, int]], _Crops] = {}  # by a photo's number and a thumbnail's size

    def copying(self, picture: Image.Image, features: Features) -> float:
        """0 for an original, and 1 for a copy."""
        thumbnail = ImageOps.cover(picture, (_SIDE, _SIDE))
        suspects = (self.wholes @ features.whole).argsort(descending=True)[:_SUSPECTS].tolist()
        return max(self._crops(number, thumbnail.size).copying(thumbnail) for number in suspects)

    def _crops(self, number: int, size: tuple[int, int]) -> "_Crops":
        if (number, size) not in self.searched:
            self.searched[number, size] = _Crops(self.photos[number], size)
        return self.searched[number, size]


class _Crops:
    """All the crops of one photo that a thumbnail of this size could show, to be searched by Fourier transform."""

    def __init__(self, photo: Image.Image, size: tuple[int, int]) -> None:
        width, height = size
        zooms = [side / _SIDE for side in range(_SIDE, round(_SIDE / _SMALLEST_CROP) + 1)]
        self.zoomed = [ImageOps.cover(photo, (round(width * zoom), round(height * zoom))) for zoom in zooms]
        scales = [_detail(zoomed) for zoomed in self.zoomed]
        self.shape = scales[-1].shape[1:]
        self.spectra = torch.stack([torch.fft.rfft2(scale, self.shape) for scale in scales])
        self.norms = torch.full((len(scales), *self.shape), torch.inf)  # by each crop's corner, where there is one
        for norms, scale in zip(self.norms, scales, strict=True):
            energy = avg_pool2d(scale.square().sum(0, keepdim=True), (height, width), stride=1, divisor_override=1)[0]
            norms[: energy.shape[0], : energy.shape[1]] = energy.sqrt().clamp(min=1e-3)

    def copying(self, thumbnail: Image.Image) -> float:
        """From 0 to 1, how far the thumbnail or its mirror image repeats the crop that it correlates with best."""
        pattern = _detail(thumbnail)
        patterns = torch.stack([pattern, pattern.flip(-1)]) / pattern.norm().clamp(min=1e-6)
        products = (self.spectra * torch.fft.rfft2(patterns, self.shape).conj()[:, None]).sum(2)
        correlations = torch.fft.irfft2(products, self.shape) / self.norms
        is_mirrored, zoom, top, left = map(int, torch.unravel_index(correlations.argmax(), correlations.shape))
        crop = self.zoomed[zoom].crop((left, top, left + thumbnail.width, top + thumbnail.height))
        difference = pixels(ImageOps.mirror(crop) if is_mirrored else crop) - pixels(thumbnail.convert("RGB"))
        same_detail = np.interp(float(correlations.max()), [_ORIGINAL, _COPY], [0, 1])
        same_colours = np.interp(float(difference.norm(dim=0).median()), [_SAME_COLOURS, _OTHER_COLOURS], [1, 0])
        return float(same_detail * same_colours)


def _detail(image: Image.Image) -> Tensor:
    """The image less its blur. Two pictures with sky above and grass below would otherwise seem alike."""
    values = pixels(image.convert("RGB"))
    fine = avg_pool2d(values, 3, stride=1, padding=1, count_include_pad=False)
    return fine - avg_pool2d(values, 9, stride=1, padding=4, count_include_pad=False)
