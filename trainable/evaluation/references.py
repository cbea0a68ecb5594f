"""What pictures are judged against: the user's photos and clips, whether a sweep or a caller has read them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import NamedTuple

from PIL.Image import Image

from trainable.data.dataset import Dataset
from trainable.data.example import Example, View, one_piece_of_each, pictures_of
from trainable.data.media import Medium, medium_of, spaced_frames, still_of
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


def references_of(data: Dataset, with_motion: bool = True, heartbeat: Callable[[], None] = lambda: None) -> References:
    """A sweep's training data, as it is trained on. Still pictures are judged without the motion of its clips."""

    def photo(example: Example) -> Photo:
        heartbeat()
        return photo_of(example)

    photos = {subject: list(map(photo, _matched_examples(data, subject))) for subject in data.by_subject}
    of_each = {subject: _some_pieces(examples) for subject, examples in data.by_subject.items() if with_motion}
    frames: dict[Example, list[Image]] = {}  # a few of each clip, kept so that none is decoded again for those

    def clips(pieces: Sequence[Example]) -> Iterator[Medium]:
        for piece, clip in _decoded(pieces):
            heartbeat()
            frames[piece] = spaced_frames(clip)
            yield clip

    motions = {subject: MotionSet(clips(pieces)) for subject, pieces in of_each.items() if pieces}
    return References(data.resolution, photos, originals_of(data, frames), motions)


def originals_of(data: Dataset, known_frames: Mapping[Example, list[Image]] | None = None) -> Iterator[Image]:
    """The photos, and then some frames of some clips."""
    known, pieces = known_frames or {}, _some_pieces(data.training)
    stills = (still_of(example.medium()) for example in data.training if not example.frame_numbers)
    of_the_known = (known[piece] for piece in pieces if piece in known)
    of_the_rest = (spaced_frames(clip) for _, clip in _decoded([piece for piece in pieces if piece not in known]))
    return islice(chain(stills, *of_the_known, chain.from_iterable(of_the_rest)), MAX_PHOTOS)


def _decoded(pieces: Sequence[Example]) -> Iterator[tuple[Example, Medium]]:
    """Each piece as a clip, from one pass through each file."""
    for (piece, _), picture in pictures_of(map(View, pieces)):
        yield piece, medium_of(picture.frames, piece.rate)


def _matched_examples(data: Dataset, subject: str) -> list[Example]:
    """The examples that become a subject's photos, in order."""
    return one_piece_of_each(data.by_subject[subject])[:MAX_MATCHED]


def photo_of(example: Example) -> Photo:
    """An example's picture as it is trained on, with any mask of its subject."""
    return Photo(still_of(example.medium()), example.subject_mask.picture().image if example.subject_mask else None)


def _some_pieces(examples: Sequence[Example]) -> list[Example]:
    """As many pieces of clips as are decoded, spread evenly over them: a clip's start may be still."""
    pieces = [example for example in examples if example.frame_numbers]
    count = min(len(pieces), _MAX_PIECES)
    return [pieces[number * len(pieces) // count] for number in range(count)]
