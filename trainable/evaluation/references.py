"""What pictures are judged against: the user's photos and clips, whether a sweep or a caller has read them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from PIL.Image import Image

from trainable.data.dataset import Dataset
from trainable.data.example import Example, one_piece_of_each
from trainable.data.media import spaced_frames, still_of
from trainable.evaluation.copying import MAX_PHOTOS
from trainable.evaluation.likeness import MAX_MATCHED
from trainable.evaluation.motion import MotionSet

_MAX_PIECES = 32  # of clips, that are decoded for the judge


class Photo(NamedTuple):
    """One photo of a subject."""

    image: Image
    mask: Image | None = None  # white on the subject


@dataclass(frozen=True)
class References:
    """The photos of each subject, and all that a picture mustn't copy."""

    resolution: int  # that the pictures are drawn at
    photos: dict[str, list[Photo]]
    originals: Iterable[Image]  # which is gone through once, since they may be many and large
    motions: dict[str, MotionSet] = field(default_factory=dict)  # of each subject that has clips


def references_of(data: Dataset, with_motion: bool = True) -> References:
    """A sweep's training data, as it is trained on. Still pictures are judged without the motion of its clips."""
    photos = {subject: list(map(photo_of, _matched_examples(data, subject))) for subject in data.by_subject}
    clips = {subject: _some_pieces(examples) for subject, examples in data.by_subject.items() if with_motion}
    motions = {subject: MotionSet(clip.medium() for clip in its) for subject, its in clips.items() if its}
    return References(data.resolution, photos, originals_of(data), motions)


def _matched_examples(data: Dataset, subject: str) -> list[Example]:
    """The examples that become a subject's photos, in order."""
    return one_piece_of_each(data.by_subject[subject])[:MAX_MATCHED]


def originals_of(data: Dataset) -> Iterator[Image]:
    """The photos, and then some frames of some clips."""
    examples = [example for example in data.training if not example.frame_numbers] + _some_pieces(data.training)
    return islice((frame for example in examples for frame in spaced_frames(example.medium())), MAX_PHOTOS)


def photo_of(example: Example) -> Photo:
    """An example's picture as it is trained on, with any mask of its subject."""
    return Photo(still_of(example.medium()), example.subject_mask.picture().image if example.subject_mask else None)


def _some_pieces(examples: Sequence[Example]) -> list[Example]:
    """As many pieces of clips as are decoded, spread evenly over them: a clip's start may be still."""
    pieces = [example for example in examples if example.frame_numbers]
    count = min(len(pieces), _MAX_PIECES)
    return [pieces[number * len(pieces) // count] for number in range(count)]
