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
from trainable.messages import MOST_PHOTOS_SHOWN, PHOTOS_AT_FULL_SIZE, LikenessOf, PhotoNote, SubjectFinder

_NEW_IN_A_GROUP = 24  # photos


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

    def add(self, group: Sequence[Example], subject: Subject) -> None:
        """Takes in what was found of a group's photos, but for those that an earlier group had too."""
        for number, example in enumerate(group):
            if example.content not in self.subject_weights:
                across, down = subject.all_photos.features[number].grid
                self.subject_weights[example.content] = subject.all_photos.weights[number].view(down, across)
                if number in subject.strays:
                    self.strays.add(example.content)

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
    data: Dataset,
    finder: SubjectFinder | None,
    device: torch.device,
    heartbeat: Callable[[], None],
    most_photos: int | None = None,
) -> PhotoReview:
    """Looks at each subject's photos, or at its first so many. A style's have no subject and no stray.

    It takes them in groups, so that the time is linear.
    """
    review = PhotoReview(data)
    if finder is None:
        return review
    encoder = Encoder(finder.likeness_model, device, data.resolution)
    face_reader = FaceReader(finder.face_model) if finder.face_model else None

    def subject_in(group: Sequence[Example], kind: LikenessOf | None) -> Subject:
        heartbeat()
        return Subject([photo_of(example) for example in group], None, kind, encoder, face_reader)

    for name, examples in data.by_subject.items():
        training = one_piece_of_each(examples)
        known = {example.content for example in training}
        held_out = [
            each for each in one_piece_of_each(data.validation) if each.subject == name and each.content not in known
        ]
        first_group, *later_groups = _groups_of(training[:most_photos], held_out)
        first = subject_in(first_group, finder.likeness_of)
        if first.kind == "style":
            continue
        review.add(first_group, first)
        whose = name if len(data.by_subject) > 1 else ""
        review.place_warnings += _place_warnings(first_group, first.all_photos, len(training), whose)
        for group in later_groups:
            subject = subject_in(group, None if first.kind == "face" else "subject")  # some photos may have no face
            review.add(group, subject_in(group, "subject") if subject.kind == "style" else subject)
    return review


def _groups_of(training: Sequence[Example], held_out: Sequence[Example]) -> Iterator[Sequence[Example]]:
    """The judge's own photos, and then the others, some at a time, with enough of the judge's to tell a stray by."""
    first = training[:MAX_MATCHED]
    yield first
    others = [*training[MAX_MATCHED:], *held_out]
    for start in range(0, len(others), _NEW_IN_A_GROUP):
        yield [*others[start : start + _NEW_IN_A_GROUP], *first][:MAX_MATCHED]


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
