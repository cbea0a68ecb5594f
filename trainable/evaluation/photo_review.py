"""The judge's look at the user's own photos: where the subject is in each, and what it doubts about them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from PIL.Image import Image
from torch import Tensor

from trainable.data.dataset import Dataset
from trainable.data.doubts import STRAY, Doubt, doubt_warnings, short_names
from trainable.data.example import Example, one_piece_of_each
from trainable.data.media import Medium, still_of, thumbnail
from trainable.data.words import names_a_place
from trainable.evaluation.faces import FaceReader
from trainable.evaluation.features import Encoder
from trainable.evaluation.likeness import MAX_MATCHED, PhotoSet
from trainable.evaluation.references import photo_of
from trainable.evaluation.strays import in_one_place
from trainable.evaluation.subject import highlighted
from trainable.evaluation.subject_judge import Subject
from trainable.messages import PHOTOS_AT_FULL_SIZE, PhotoNote, SubjectFinder

MOST_PHOTOS_SHOWN = 300


class ShownPhoto(NamedTuple):
    """One photo, as a page shows it."""

    note: PhotoNote
    medium: Medium
    subject: Image | None  # the same, with all but its subject in shade


@dataclass
class PhotoReview:
    """What is known of a data set's photos. With no judge, that is only what reading them showed."""

    data: Dataset
    subject_weights: dict[str, Tensor] = field(default_factory=dict)  # by content: a grid that is 0 off the subject
    strays: set[str] = field(default_factory=set)  # by content
    place_warnings: list[str] = field(default_factory=list)

    @property
    def examples(self) -> list[Example]:
        """Every photo and clip, once."""
        return list(dict.fromkeys(one_piece_of_each([*self.data.training, *self.data.validation])))

    @property
    def warnings(self) -> list[str]:
        """What the judge has to add to the data's own warnings."""
        names = short_names(example.path for example in self.examples)
        strays = {names[each.path]: [STRAY] for each in self.examples if STRAY in self.doubts_about(each)}
        return [*doubt_warnings(strays), *self.place_warnings]

    def doubts_about(self, example: Example) -> tuple[Doubt, ...]:
        """All doubts about one photo. A poor picture is unlike the others for that reason, and is called no stray."""
        is_poor = any(doubt.kind in ("blurred", "small") for doubt in example.doubts)
        return (STRAY, *example.doubts) if example.content in self.strays and not is_poor else example.doubts

    def shown(self) -> Iterator[ShownPhoto]:
        """The photos for a page, with those in doubt last. Of a huge set, it is the others that are left out."""
        names = short_names(example.path for example in self.examples)
        doubted = [each for each in self.examples if self.doubts_about(each)][: MOST_PHOTOS_SHOWN - PHOTOS_AT_FULL_SIZE]
        others = [each for each in self.examples if not self.doubts_about(each)][: MOST_PHOTOS_SHOWN - len(doubted)]
        for number, example in enumerate([*others, *doubted]):
            medium = example.medium() if number < PHOTOS_AT_FULL_SIZE else thumbnail(still_of(example.medium()))
            note = PhotoNote(name=names[example.path], doubts=[doubt.text for doubt in self.doubts_about(example)])
            yield ShownPhoto(note, medium, self._subject_in(example, still_of(medium)))

    def _subject_in(self, example: Example, picture: Image) -> Image | None:
        if not self.subject_weights:
            return None
        weights = self.subject_weights.get(example.content)
        return picture if weights is None else highlighted(picture, weights)  # a style is in all of it


@torch.no_grad()
def review_photos(
    data: Dataset, finder: SubjectFinder | None, device: torch.device, heartbeat: Callable[[], None]
) -> PhotoReview:
    """Looks at each subject's photos, in groups, so that the time is linear. A style's have no subject and no stray."""
    review = PhotoReview(data)
    if finder is None:
        return review
    encoder = Encoder(finder.likeness_model, device, data.resolution)
    face_reader = FaceReader(finder.face_model) if finder.face_model else None
    for name in data.by_subject:
        examples, kind = [example for example in review.examples if example.subject == name], finder.likeness_of
        for number, group in enumerate(_groups_of(examples)):
            subject = Subject([photo_of(example) for example in group], None, kind, encoder, face_reader)
            heartbeat()
            if subject.kind == "style":
                break
            kind = None if subject.kind == "face" else "subject"  # a few photos of a person may have no face
            photos = subject.all_photos
            for example, features, weights in zip(group, photos.features, photos.weights, strict=True):
                review.subject_weights.setdefault(example.content, weights.view(features.grid[::-1]))
            review.strays.update(group[stray].content for stray in subject.strays)
            if number == 0:
                review.place_warnings += _place_warnings(
                    group, photos, len(examples), name if len(data.by_subject) > 1 else ""
                )
    return review


def _groups_of(examples: Sequence[Example]) -> Iterator[Sequence[Example]]:
    """The first group is the judge's own. The last overlaps the one before, so that it is as large."""
    for start in range(0, len(examples), MAX_MATCHED):
        yield examples[max(0, min(start, len(examples) - MAX_MATCHED)) :][:MAX_MATCHED]


def _place_warnings(group: Sequence[Example], photos: PhotoSet, total: int, subject: str) -> Iterator[str]:
    there = [group[number] for number in in_one_place(photos)]
    if not there or not there[0].caption or any(names_a_place(example.caption) for example in there):
        return
    how_many = "All" if len(there) == total else f"{len(there)} of {total}" if total == len(group) else "Most"
    whose = f" of {subject!r}" if subject else ""
    yield (
        f"{how_many} photos{whose} show one place, and no caption names it, so the adapter may draw it everywhere. "
        f"Add photos from elsewhere, or name that place at the end of their captions, as in "
        f"{there[0].caption + ' in a kitchen'!r}."
    )
