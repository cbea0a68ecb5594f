"""Which of a subject's photos show something else, and whether they were nearly all taken in one place.

Each threshold was set on `benchmarks/photos.py`.
"""

import numpy as np
import torch
from torch import Tensor

from trainable.evaluation.colours import Palette
from trainable.evaluation.features import Features
from trainable.evaluation.likeness import PhotoSet

FEWEST_TO_TELL = 4  # photos
MOST_STRAYS = 1 / 3  # of the photos; any more are the variety of the set

_PHOTOS_TO_A_FELLOW = 8  # so that a few strays of one kind can't vouch for each other in a large set
# How far a stray falls short of the usual likeness, plus the error in its colours. Tiny pictures vary more in both.
_UNLIKE, _UNLIKE_WHEN_TINY = 0.18, 0.275

_SIMILAR_COLOURS = 0.15  # the distance at which two patches' colours match by about a third
_SAME_PLACE = 0.47
_NEARLY_ALL = 0.75


def strays_among(photos: PhotoSet, palette: Palette, are_tiny: bool) -> set[int]:
    """The numbers of the photos whose subject is unlike that of the others, in its look and its colours together."""
    count = len(photos.features)
    if count < FEWEST_TO_TELL:
        return set()
    likeness = (photos.likeness_of_pairs + photos.likeness_of_pairs.T) / 2
    np.fill_diagonal(likeness, -np.inf)
    fellows = 1 + count // _PHOTOS_TO_A_FELLOW
    own = np.sort(likeness, axis=1)[:, -fellows]

    strays = set()
    for number in range(count):
        among_the_others = np.delete(np.delete(likeness, number, axis=0), number, axis=1)
        usual = np.median(np.sort(among_the_others, axis=1)[:, -fellows])
        unlikeness = usual - own[number] + palette.errors_of_its_photos[number]
        if unlikeness > (_UNLIKE_WHEN_TINY if are_tiny else _UNLIKE):
            strays.add(number)
    return strays if len(strays) <= MOST_STRAYS * count else set()


def in_one_place(photos: PhotoSet) -> list[int]:
    """The numbers of the photos that share one background, if nearly all do."""
    around = [_Background(photo, weights) for photo, weights in zip(photos.features, photos.foregrounds, strict=True)]
    groups = [[number for number, other in enumerate(around) if one.is_like(other)] for one in around]
    largest = max(groups, key=len)
    return largest if len(largest) >= max(FEWEST_TO_TELL - 1, _NEARLY_ALL * len(around)) else []


class _Background:
    """The patches of a photo that lie outside its subject."""

    def __init__(self, photo: Features, subject_weights: Tensor) -> None:
        is_outside = subject_weights == 0
        self.meanings, self.colours = photo.patches[-1][is_outside], photo.colours.mean(1)[is_outside]

    def is_like(self, other: "_Background") -> bool:
        """Whether the other has the same things, in the same colours."""
        if not (len(self.meanings) and len(other.meanings)):
            return False
        things = (self.meanings @ other.meanings.T).amax(1).mean()
        colours = torch.exp(-torch.cdist(self.colours, other.colours).amin(1) / _SIMILAR_COLOURS).mean()
        return bool(things * colours > _SAME_PLACE)
