"""How like its photos a picture is: how well the patches that matter in them are matched anywhere in it."""

from collections.abc import Collection, Sequence
from copy import copy
from functools import cached_property
from statistics import fmean
from typing import Literal, NamedTuple, Self

import numpy as np
import torch
from PIL.Image import Image

from trainable.evaluation.features import Encoder, Features, best_matches
from trainable.evaluation.subject import find_subject, show_one_subject, weights_of_a_mask

MAX_MATCHED = 32  # photos, since matching patches is slow

Kind = Literal["subject", "style", "target"]  # a target is the one right answer, as an edit has

_USUAL_AMONG_PHOTOS = 0.75  # which a single photo can't show


class _Mix(NamedTuple):
    """The parts of a likeness, which add up to 1."""

    depths: tuple[float, ...]  # the patches' matches, at each of the encoder's depths
    whole: float  # the cosine of the whole pictures


# The first depth knows a subject's colours, and the last its shapes. The whole helps to tell one dog from another.
# A style leaves out what says what a picture is of.
_MIXES: dict[Kind, _Mix] = {
    "subject": _Mix((0.45, 0, 0, 0.4), 0.15),
    "style": _Mix((0.75, 0.25, 0, 0), 0),
    "target": _Mix((0.25, 0.25, 0.25, 0.25), 0),
}


class PhotoSet:
    """The photos of one subject or style, which pictures are measured against.

    With no `kind`, it tells which of the two they show. A photo's mask, if it has one, says where the subject is.
    """

    def __init__(
        self, encoder: Encoder, photos: Sequence[Image], kind: Kind | None, masks: Sequence[Image | None] = ()
    ) -> None:
        self.features = encoder.features(photos[:MAX_MATCHED])
        self.weights = find_subject(self.features)
        self.has_masks = any(masks[:MAX_MATCHED])
        for number, mask in enumerate(masks[:MAX_MATCHED]):
            if mask:
                self.weights[number] = weights_of_a_mask(mask, self.features[number].grid)
        if kind is None:
            kind = "subject" if self.has_masks or show_one_subject(self.features, self.weights) else "style"
        self.kind: Kind = kind
        self.foregrounds = self.weights  # which a style's colours are read from too
        if kind != "subject":
            self.weights = [torch.ones_like(weights) for weights in self.weights]

    def likeness(self, picture: Features) -> float:
        """A picture's mean likeness to the photos, which is at most 1."""
        return fmean(self._likeness_to(number, picture) for number in range(len(self.features)))

    @cached_property
    def likeness_of_pairs(self) -> np.ndarray:
        """In row i and column j, how well photo j matches what matters in photo i."""
        numbers = range(len(self.features))
        return np.array([[self._likeness_to(number, other) for other in self.features] for number in numbers])

    @property
    def likeness_to_each_other(self) -> float:
        """The mean likeness of one photo to another: what a new photo of the same thing would get."""
        if self.kind == "target":
            return 1.0
        pairs = self.likeness_of_pairs[~np.eye(len(self.features), dtype=bool)]
        return float(pairs.mean()) if len(pairs) else _USUAL_AMONG_PHOTOS

    def without(self, numbers: Collection[int]) -> Self:
        """The same set, without the photos of these numbers."""
        kept, rest = [number for number in range(len(self.features)) if number not in numbers], copy(self)
        rest.features = [self.features[number] for number in kept]
        rest.weights = [self.weights[number] for number in kept]
        rest.foregrounds = [self.foregrounds[number] for number in kept]
        rest.likeness_of_pairs = self.likeness_of_pairs[np.ix_(kept, kept)]
        return rest

    def _likeness_to(self, number: int, picture: Features) -> float:
        photo, weights, mix = self.features[number], self.weights[number], _MIXES[self.kind]
        by_depth = best_matches(photo, picture) @ weights / weights.sum()
        return float(
            by_depth @ torch.tensor(mix.depths, dtype=by_depth.dtype) + mix.whole * photo.whole @ picture.whole
        )
