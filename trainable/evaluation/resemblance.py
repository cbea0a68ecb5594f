"""Measuring a sweep's samples against its data: each against the photos of the subject that its prompt names."""

from collections.abc import Iterator, Sequence
from itertools import islice
from statistics import fmean
from typing import NamedTuple

import torch
from PIL.Image import Image
from torch import Tensor

from trainable.data.dataset import Dataset
from trainable.data.example import Example, one_piece_of_each
from trainable.data.media import Medium, spaced_frames
from trainable.evaluation.copying import MAX_PHOTOS, CopyDetector
from trainable.evaluation.features import Encoder
from trainable.evaluation.likeness import MAX_MATCHED, PhotoSet
from trainable.evaluation.motion import MotionSet, motion_of
from trainable.evaluation.samples import held_out_pair, photos
from trainable.messages import PHOTOS_SHOWN, Judging

_MAX_PIECES = 32  # of clips, that are decoded for the judge


class Resemblance(NamedTuple):
    """How some samples resemble the data, with a value for each sample."""

    likeness: Tensor
    copying: Tensor
    motion: Tensor  # its likeness to that of the data's clips, which is 0 if there are none
    liveliness: Tensor  # under 1 for a clip that moves much less than those


class ResemblanceMeter:
    """Holds what has been found in a sweep's photos and clips, and measures sets of samples against it."""

    def __init__(self, judging: Judging, data: Dataset, device: torch.device) -> None:
        self.encoder = Encoder(str(judging.likeness_model), device, data.resolution)
        self.shown = one_piece_of_each(data.training)[:PHOTOS_SHOWN]
        self.copies = CopyDetector(self.encoder, islice(_frames_to_protect(data), MAX_PHOTOS))
        self.examples = {name: one_piece_of_each(examples)[:MAX_MATCHED] for name, examples in data.by_subject.items()}
        self.by_subject: dict[str, PhotoSet] = {}
        if judging.has_targets:
            targets = [held_out_pair(data, number) for number in range(len(judging.prompts))]
            self.by_picture = [[PhotoSet(self.encoder, spaced_frames(each.medium()), "target")] for each in targets]
            self.motions = [_motions_of([target]) for target in targets]
        else:
            for subject, examples in self.examples.items():
                masks = [_subject_mask(example) for example in examples]
                self.by_subject[subject] = PhotoSet(self.encoder, photos(examples), judging.likeness_of, masks)
            self.by_picture = [[self.by_subject[subject] for subject in named] for named in judging.subjects]
            of_subjects = {
                named: _motions_of([example for subject in named for example in data.by_subject[subject]])
                for named in set(judging.subjects)
            }
            self.motions = [of_subjects[named] for named in judging.subjects]

    def measure(self, samples: Sequence[Medium]) -> Resemblance:
        """Measures a set of samples, which has one for each prompt. A clip is seen in several of its frames."""
        frames = [spaced_frames(sample) for sample in samples]
        features = iter(self.encoder.features([frame for of_a_sample in frames for frame in of_a_sample]))
        rows = []
        for sample, its_frames, sets, motions in zip(samples, frames, self.by_picture, self.motions, strict=True):
            seen = [(frame, next(features)) for frame in its_frames]
            likeness = fmean(photo_set.likeness(found) for _, found in seen for photo_set in sets)
            copying = fmean(self.copies.copying(frame, found) for frame, found in seen)
            motion, liveliness = 0.0, 1.0
            if motions:
                movement = motion_of(sample)
                motion, liveliness = motions.likeness(movement), motions.liveliness(movement)
            rows.append((likeness, copying, motion, liveliness))
        return Resemblance(*torch.tensor(rows).T)

    def of_the_data(self) -> Resemblance:
        """For each sample, what a new photo or clip of the user's would get in its place."""
        likeness = [fmean(photo_set.likeness_to_each_other for photo_set in sets) for sets in self.by_picture]
        motion = [motions.likeness_to_each_other if motions else 0.0 for motions in self.motions]
        return Resemblance(
            torch.tensor(likeness), torch.zeros(len(motion)), torch.tensor(motion), torch.ones(len(motion))
        )

    def subjects_found(self) -> list[Image]:
        """The photos that a report shows, with all but their subject in shade. None, if no photo shows a subject."""
        if all(photo_set.kind != "subject" for photo_set in self.by_subject.values()):
            return []
        return [
            self.by_subject[example.subject].highlighted(self.examples[example.subject].index(example), photo)
            for example, photo in zip(self.shown, photos(self.shown), strict=True)
        ]


def _frames_to_protect(data: Dataset) -> Iterator[Image]:
    """Those that a sample mustn't copy: the photos, and then some frames of some clips."""
    clips = _some_pieces(data.training)
    for example in (*(example for example in data.training if not example.frame_numbers), *clips):
        yield from spaced_frames(example.medium())


def _motions_of(examples: Sequence[Example]) -> MotionSet | None:
    clips = _some_pieces(examples)
    return MotionSet(clip.medium() for clip in clips) if clips else None


def _some_pieces(examples: Sequence[Example]) -> list[Example]:
    """As many pieces of clips as are decoded, spread evenly over them: a clip's start may be still."""
    pieces = [example for example in examples if example.frame_numbers]
    count = min(len(pieces), _MAX_PIECES)
    return [pieces[number * len(pieces) // count] for number in range(count)]


def _subject_mask(example: Example) -> Image | None:
    return example.subject_mask.picture().image if example.subject_mask else None
