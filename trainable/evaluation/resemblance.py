"""Measuring a sweep's samples against its data: each against the photos of the subject that its prompt names."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import torch
from PIL.Image import Image
from torch import Tensor

from trainable.data.dataset import Dataset
from trainable.data.example import Example
from trainable.evaluation.copying import MAX_PHOTOS, CopyDetector
from trainable.evaluation.features import Encoder
from trainable.evaluation.likeness import MAX_MATCHED, PhotoSet
from trainable.evaluation.samples import held_out_pair, photos
from trainable.messages import PHOTOS_SHOWN, Judging


class Resemblance(NamedTuple):
    """How some pictures resemble the data, with a value for each picture."""

    likeness: Tensor
    copying: Tensor


class ResemblanceMeter:
    """Holds what has been found in a sweep's photos, and measures sets of pictures against it."""

    def __init__(self, judging: Judging, data: Dataset, device: torch.device) -> None:
        self.data = data
        self.encoder = Encoder(str(judging.likeness_model), device, data.resolution)
        self.copies = CopyDetector(self.encoder, (example.picture().image for example in data.training[:MAX_PHOTOS]))
        self.by_subject: dict[str, PhotoSet] = {}
        if judging.has_targets:
            pairs = [held_out_pair(data, number) for number in range(len(judging.prompts))]
            self.by_picture = [[PhotoSet(self.encoder, [target], "target")] for target in photos(pairs)]
        else:
            for subject, examples in data.by_subject.items():
                examples = examples[:MAX_MATCHED]
                masks = [_subject_mask(example) for example in examples]
                self.by_subject[subject] = PhotoSet(self.encoder, photos(examples), judging.likeness_of, masks)
            self.by_picture = [[self.by_subject[subject] for subject in named] for named in judging.subjects]

    def measure(self, pictures: Sequence[Image]) -> Resemblance:
        """The likeness and the copying of a set of pictures, which has one for each prompt."""
        likeness, copying = [], []
        for picture, features, sets in zip(pictures, self.encoder.features(pictures), self.by_picture, strict=True):
            likeness.append(fmean(photo_set.likeness(features) for photo_set in sets))
            copying.append(self.copies.copying(picture, features))
        return Resemblance(torch.tensor(likeness), torch.tensor(copying))

    def likeness_of_photos(self) -> Tensor:
        """For each picture, the likeness that a new photo would have in its place."""
        return torch.tensor([fmean(photo_set.likeness_to_each_other for photo_set in sets) for sets in self.by_picture])

    def subjects_found(self) -> list[Image]:
        """The photos that a report shows, with all but their subject in shade. None, if no photo shows a subject."""
        if all(photo_set.kind != "subject" for photo_set in self.by_subject.values()):
            return []
        shown = self.data.training[:PHOTOS_SHOWN]
        return [
            self.by_subject[example.subject].highlighted(self.data.by_subject[example.subject].index(example), photo)
            for example, photo in zip(shown, photos(shown), strict=True)
        ]


def _subject_mask(example: Example) -> Image | None:
    return example.subject_mask.picture().image if example.subject_mask else None
