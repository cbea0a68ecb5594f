"""Whether a picture shows what its prompt asked for, found without reading the prompt.

The base model's pictures of a prompt follow it, and the user's photos don't. So a picture follows it as far as it has
what the former share and the latter lack. Where there is no such thing, the prompt isn't judged.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from statistics import fmean
from typing import Protocol

import numpy as np

from trainable.evaluation.anchors import Anchors
from trainable.evaluation.image_text import ImageTextModel, TextScale
from trainable.evaluation.quality import FOLLOWING, LIKELY, Check
from trainable.evaluation.references import References
from trainable.evaluation.sight import Sight
from trainable.evaluation.subject_judge import Subject
from trainable.messages import BASE_MODEL, Criteria, PromptRequest

# An enlarged picture is told by colour and texture, and any other by what things are.
_ENLARGED_DEPTHS, _DEPTHS = (0, 1), (3,)
# The contrasts between the anchors at which a prompt starts to count, and counts in full.
_CONTRASTS = (0.22, 0.58)
_ENLARGED_CONTRASTS, _ENLARGED_CONTRASTS_WITHOUT_COLOUR = (0.2, 0.3), (0.1, 0.2)
_PHOTOS_SETTING = 0.7  # the position on the scale toward the photos, past which a picture has their setting


class PromptScale(Protocol):
    """The scale of one prompt, from 0 for the photos to 1 for a picture that follows it."""

    clarity: float  # from 0, where the two ends can't be told apart, to 1

    def position(self, sight: Sight) -> float:
        """Where a sample lies on it."""

    def has_the_photos_setting(self, sight: Sight) -> bool:
        """Whether a sample that fails has kept what surrounds the subject in the photos."""


class PromptJudge:
    """Holds a scale for each prompt that can be judged."""

    def __init__(
        self,
        criteria: Criteria,
        subjects: Mapping[str, Subject],
        references: References,
        base: Mapping[str, Sequence[Sight]],
        mirror: Callable[[Sight], Sight],
    ) -> None:
        self.scales: dict[str, PromptScale] = {}
        self.unjudged: list[str] = []
        if criteria.prompt_model is None:
            return
        reader = None if criteria.prompt_model == BASE_MODEL else ImageTextModel(criteria.prompt_model)

        def scale_of(request: PromptRequest) -> PromptScale | None:
            names, its_base = request.subjects or tuple(subjects), base.get(request.prompt, [])
            if reader:
                photos = [
                    photo.image
                    for name in names
                    for number, photo in enumerate(references.photos[name])
                    if number not in subjects[name].strays
                ]
                return TextScale(reader, request.prompt, photos, its_base)
            # Tiny pictures go by colour and texture, in which a mirror image is much like a second picture.
            if len(its_base) == 1 and subjects[names[0]].is_enlarged:
                its_base = [*its_base, mirror(its_base[0])]
            return PatchScale([subjects[name] for name in names], its_base) if len(its_base) > 1 else None

        for request in criteria.requests:
            scale = None if request.is_bare else scale_of(request)
            if scale and scale.clarity:
                self.scales[request.prompt] = scale
            else:
                self.unjudged.append(request.prompt)

    def check(self, sight: Sight, prompt: str) -> Check | None:
        """The chance that a sample follows its prompt, unless that can't be judged."""
        if prompt not in self.scales:
            return None
        scale = self.scales[prompt]
        chance = 1 - scale.clarity * (1 - FOLLOWING.chance(scale.position(sight)))
        kept_the_setting = chance < LIKELY and scale.has_the_photos_setting(sight)
        return Check(chance, "photos_setting" if kept_the_setting else "missed_prompt")


class PatchScale:
    """A prompt's scale in DINOv2's patches, between the photos and the base model's pictures."""

    def __init__(self, subjects: Sequence[Subject], base: Sequence[Sight]) -> None:
        self.photos = [photo for subject in subjects for photo in subject.photo_set.features]
        self.base = [sight.features[len(sight.features) // 2] for sight in base]
        is_enlarged = subjects[0].is_enlarged
        self.depths = _ENLARGED_DEPTHS if is_enlarged else _DEPTHS
        self.by_colour = is_enlarged and not any(subject.may_recolour_its_setting for subject in subjects)
        self.anchors = Anchors(self.base, self.photos, self.depths, self.by_colour)
        contrasts = _CONTRASTS
        if is_enlarged:
            contrasts = _ENLARGED_CONTRASTS if self.by_colour else _ENLARGED_CONTRASTS_WITHOUT_COLOUR
        self.clarity = float(np.interp(self.anchors.contrast, contrasts, [0, 1]))

    def position(self, sight: Sight) -> float:
        """Where a sample lies on it."""
        return fmean(map(self.anchors.position, sight.features))

    def has_the_photos_setting(self, sight: Sight) -> bool:
        """Whether it has most of what the photos share and the base model's pictures lack: more than the subject."""
        if self._photos_anchors is None:
            return False
        return self._photos_anchors.position(sight.features[0]) > _PHOTOS_SETTING

    @cached_property
    def _photos_anchors(self) -> Anchors | None:
        return Anchors(self.photos, self.base, self.depths, self.by_colour) if len(self.photos) > 1 else None
