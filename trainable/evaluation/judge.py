"""The built-in judge. It takes pictures, whoever drew them, and says how likely a person would be to accept each.

A picture must show the subjects that its prompt names, or none if it names none. It must show what else the prompt
asks for, and copy no photo. The user's photos and the base model's pictures of the same prompts set the scale for each.
"""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

import torch
from PIL import ImageOps

from trainable.data.media import Medium, still_of
from trainable.evaluation.copying import CopyDetector
from trainable.evaluation.faces import FaceReader
from trainable.evaluation.features import Encoder
from trainable.evaluation.prompt_following import PromptJudge
from trainable.evaluation.quality import LIKELY, Check, beyond_luck, chance_of_all, qualities_of
from trainable.evaluation.references import References
from trainable.evaluation.sight import Sight, look_at
from trainable.evaluation.subject_judge import Subject, SubjectJudge
from trainable.messages import Assumptions, Criteria, Judgement, PictureResult


class Measures(NamedTuple):
    """What was found of one picture. One that doesn't apply is None."""

    likeness: float | None
    copying: float
    prompt_following: float | None = None
    motion: float | None = None
    result: PictureResult | None = None


class PictureJudge:
    """Holds what it has found in the photos and in the base model's pictures. Without those, it gives no chances."""

    @torch.no_grad()
    def __init__(
        self,
        criteria: Criteria,
        references: References,
        base_pictures: Mapping[str, Sequence[Medium]],
        device: torch.device,
    ) -> None:
        self.requests = {request.prompt: request for request in criteria.requests}
        self.encoder = Encoder(criteria.likeness_model, device, references.resolution)
        self.face_reader = FaceReader(criteria.face_model) if criteria.face_model else None
        self.copies = CopyDetector(self.encoder, references.originals)
        self.subjects = {
            name: Subject(photos, references.motions.get(name), criteria.likeness_of, self.encoder, self.face_reader)
            for name, photos in references.photos.items()
        }
        base = {prompt: self._look_at(pictures) for prompt, pictures in base_pictures.items()}
        self.subject_judges = {name: SubjectJudge(each, base) for name, each in self.subjects.items()} if base else {}
        self.prompt_judge = PromptJudge(criteria, self.subjects, references, base, self._mirrored)

    @property
    def assumptions(self) -> Assumptions:
        """What it has settled for itself."""
        return Assumptions(
            likeness_of={name: subject.kind for name, subject in self.subjects.items()},
            has_masks=any(subject.photo_set.has_masks for subject in self.subjects.values()),
            unjudged_prompts=self.prompt_judge.unjudged,
            prompts_without_a_subject=[prompt for prompt, request in self.requests.items() if not request.subjects],
        )

    @torch.no_grad()
    def measure(self, pictures: Sequence[Medium], prompts: Sequence[str]) -> list[Measures]:
        """The measures of each picture, under its prompt."""
        return [self._measure(*each) for each in zip(self._look_at(pictures), prompts, strict=True)]

    def _look_at(self, pictures: Sequence[Medium]) -> list[Sight]:
        return look_at(pictures, self.encoder, self.face_reader)

    def _mirrored(self, sight: Sight) -> Sight:
        return self._look_at([ImageOps.mirror(still_of(sight.sample))])[0]

    def _measure(self, sight: Sight, prompt: str) -> Measures:
        named = {name: self.subjects[name] for name in self.requests[prompt].subjects}
        likeness = {name: subject.likeness(sight) for name, subject in named.items()}
        copying = fmean(map(self.copies.copying, sight.frames, sight.features))
        followed = self.prompt_judge.check(sight, prompt)
        motions = [subject.motions for subject in named.values() if subject.motions]

        checks = [Check(1 - copying, "copy"), *([followed] if followed else [])]
        checks += [Check(clips.liveliness(sight.motion), "frozen") for clips in motions]
        return Measures(
            likeness=fmean(likeness.values()) if named else None,
            copying=copying,
            prompt_following=followed.chance if followed else None,
            motion=fmean(clips.likeness(sight.motion) for clips in motions) if motions else None,
            result=self._result(sight, prompt, likeness, checks) if self.subject_judges else None,
        )

    def _result(self, sight: Sight, prompt: str, likeness: Mapping[str, float], checks: list[Check]) -> PictureResult:
        """A picture's chance and its worst fault, from these checks and those of its subjects.

        `likeness` is the picture's to each subject that its prompt names.
        """
        if likeness:
            of_each = [self.subject_judges[name].checks(sight, prompt, value) for name, value in likeness.items()]
            of_the_subject = min(of_each, key=chance_of_all)
        else:
            chance_of_an_intruder, _ = self._likeliest_other(sight, prompt)
            of_the_subject = [Check(1 - chance_of_an_intruder, "intruder")]
        checks = [*checks, *of_the_subject]
        result = PictureResult(chance=chance_of_all(checks), subjects=list(likeness))
        if result.chance < LIKELY:
            result.fault = min(checks, key=lambda check: check.chance).fault
        if result.fault in ("unlike", "colours"):
            chance, other = self._likeliest_other(sight, prompt)
            if chance > LIKELY:
                result.fault, result.mistaken_for = "other_subject", other
        return result

    def _likeliest_other(self, sight: Sight, prompt: str) -> tuple[float, str]:
        """The highest chance that a picture shows a subject which its prompt doesn't name, and that subject."""
        chances = [
            (chance_of_all(judge.checks(sight, prompt, judge.subject.likeness(sight))), name)
            for name, judge in self.subject_judges.items()
            if name not in self.requests[prompt].subjects
        ]
        return max(chances, default=(0.0, ""))


def judgement_of(measures: Sequence[Measures]) -> Judgement:
    """The measures of a set of pictures, as they are stored."""

    def mean_of(name: str) -> float | None:
        values = [getattr(each, name) for each in measures if getattr(each, name) is not None]
        return fmean(values) if values else None

    results = [each.result for each in measures if each.result]
    return Judgement(
        qualities=qualities_of(results),
        pictures=results,
        likeness=mean_of("likeness"),
        prompt_following=mean_of("prompt_following"),
        motion=mean_of("motion"),
        copying=max(each.copying for each in measures),
    )


def count_from(mean_of_the_base: float, judgement: Judgement) -> None:
    """Takes out of a judgement's qualities what the base model gets by luck, so that this is the scale's 0."""
    judgement.qualities = [beyond_luck(quality, mean_of_the_base) for quality in judgement.qualities]
    for picture in judgement.pictures:
        picture.chance = beyond_luck(picture.chance, mean_of_the_base)
