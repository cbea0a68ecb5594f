"""Whether a picture has one subject right: a thing in its own colours, a style, or a person's face."""

from collections.abc import Mapping, Sequence
from statistics import fmean

import numpy as np

from trainable.evaluation.colours import Palette, has_colour
from trainable.evaluation.faces import FaceReader, Person, person_in, show_one_person
from trainable.evaluation.features import Encoder
from trainable.evaluation.likeness import PhotoSet
from trainable.evaluation.motion import MotionSet
from trainable.evaluation.quality import ENLARGED_LIKENESS, FACE_LIKENESS, LIKENESS, Check, chance_of_colours
from trainable.evaluation.references import Photo
from trainable.evaluation.sight import Sight
from trainable.evaluation.strays import strays_among
from trainable.messages import LikenessOf

# What the base model is taken to lack at least, where it draws something very like the subject by itself.
_LEAST_LIKENESS_TO_GAIN, _LEAST_FACE_TO_GAIN, _LEAST_COLOUR_ERROR = 0.05, 0.4, 0.2
_ONLY_IN_THE_FIGURES = 0.85  # of a style's colours. Tints of a whole picture had 0.67 at most, and the others 0.97.


class Subject:
    """One subject's photos and clips, and how alike a sample is. With no `kind`, it tells that from the photos.

    Photos that show something else are left out of a sample's likeness and colours.
    """

    def __init__(
        self,
        photos: Sequence[Photo],
        motions: MotionSet | None,
        kind: LikenessOf | None,
        encoder: Encoder,
        face_reader: FaceReader | None,
    ) -> None:
        images, masks = [photo.image for photo in photos], [photo.mask for photo in photos]
        self.motions = motions
        self.is_enlarged = encoder.enlarges
        self.person: Person | None = None
        self.strays: set[int] = set()  # the numbers of those photos
        if face_reader and (kind == "face" or (kind is None and show_one_person(images, face_reader))):
            self.person, self.strays = person_in(images, face_reader)
        self.all_photos = PhotoSet(encoder, images, "subject" if self.person or kind == "face" else kind, masks)
        self.kind = "face" if self.person else self.all_photos.kind
        self.photo_set, self.palette = self.all_photos, self._palette_of(self.all_photos)
        if self.kind == "subject" and self.palette:
            self.strays = strays_among(self.all_photos, self.palette, self.is_enlarged)
        if self.strays:
            self.photo_set = self.all_photos.without(self.strays)
            self.palette = self._palette_of(self.photo_set)

    @property
    def may_recolour_its_setting(self) -> bool:
        """Whether it is a style that reaches beyond the figures in its photos, as sepia does and an outfit doesn't."""
        return self.kind == "style" and (self.palette is None or self.palette.own_share < _ONLY_IN_THE_FIGURES)

    def likeness(self, sight: Sight) -> float:
        """A sample's likeness to the photos, which is at most 1."""
        if self.person:
            return fmean(map(self.person.likeness, sight.faces))
        return fmean(map(self.photo_set.likeness, sight.features))

    @property
    def likeness_to_each_other(self) -> float:
        """What a new photo would get."""
        return (self.person or self.photo_set).likeness_to_each_other

    def _palette_of(self, photos: PhotoSet) -> Palette | None:
        # At a few pixels a style is little but its colours, and dim light looks like blurring into a dark ground.
        if self.kind == "subject" or (self.kind == "style" and self.is_enlarged):
            return Palette(photos.features, photos.foregrounds, allows_for_light=not self.is_enlarged)
        return None


class SubjectJudge:
    """Places a sample between the base model's pictures of its prompt, which lack the subject, and the photos."""

    def __init__(self, subject: Subject, base: Mapping[str, Sequence[Sight]]) -> None:
        self.subject = subject
        all_base = [sight for sights in base.values() for sight in sights]
        self.floors = {prompt: fmean(map(subject.likeness, sights)) for prompt, sights in base.items()}
        self.ceiling = subject.likeness_to_each_other
        self.motion_to_gain = subject.motions.to_gain([sight.motion for sight in all_base]) if subject.motions else 0.0

        self.palette = subject.palette
        if self.palette:
            self.base_colour_error = max(_LEAST_COLOUR_ERROR, fmean(map(self._colour_error, all_base)))
        # A pencil sketch of the subject shouldn't have its colours.
        self.prompts_in_colour = {
            prompt for prompt, sights in base.items() if any(has_colour(sight.features[0]) for sight in sights)
        }

    def checks(self, sight: Sight, prompt: str, likeness: float) -> list[Check]:
        """What a sample of this prompt, with this likeness, must get right to show the subject."""
        if self.subject.person:
            checks = [self._of_the_face(sight, prompt, likeness)]
        else:
            checks = self._of_the_look(sight, prompt, likeness)
        if self.subject.motions and self.motion_to_gain:
            lacking = self.subject.motions.likeness_to_each_other - self.subject.motions.likeness(sight.motion)
            checks.append(Check(float(np.interp(lacking, [0, self.motion_to_gain], [1, 0])), "motion"))
        return checks

    def _of_the_face(self, sight: Sight, prompt: str, likeness: float) -> Check:
        if not any(sight.faces):
            return Check(0.0, "no_face")
        floor = min(max(self.floors[prompt], 0.0), self.ceiling - _LEAST_FACE_TO_GAIN)
        return Check(FACE_LIKENESS.chance((likeness - floor) / (self.ceiling - floor)), "unlike")

    def _of_the_look(self, sight: Sight, prompt: str, likeness: float) -> list[Check]:
        floor = self.floors[prompt]
        gained = (likeness - floor) / max(_LEAST_LIKENESS_TO_GAIN, self.ceiling - floor)
        threshold = ENLARGED_LIKENESS if self.subject.is_enlarged else LIKENESS
        checks = [Check(threshold.chance(gained), "unlike")]
        if self.palette and prompt in self.prompts_in_colour:
            chance = chance_of_colours(self._colour_error(sight) / self.base_colour_error)
            checks.append(Check(chance, "colours" if gained > threshold.middle else "unlike"))
        return checks

    def _colour_error(self, sight: Sight) -> float:
        assert self.palette
        return fmean(map(self.palette.error, sight.features))
