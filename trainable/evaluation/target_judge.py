"""Judging a model that starts from a picture, such as an edit model: each sample has one right answer, its target."""

from collections.abc import Sequence
from statistics import fmean

import torch

from trainable.data.dataset import Dataset
from trainable.data.media import Clip, Medium, spaced_frames
from trainable.evaluation.copying import CopyDetector
from trainable.evaluation.features import Encoder
from trainable.evaluation.judge import Measures
from trainable.evaluation.likeness import PhotoSet
from trainable.evaluation.motion import MotionSet
from trainable.evaluation.references import originals_of
from trainable.evaluation.samples import held_out_pair
from trainable.evaluation.sight import Sight, look_at
from trainable.messages import Assumptions, PictureResult

_LEAST_TO_GAIN = 0.05  # of likeness, where the base model's pictures are very like their targets
_MOTION_WEIGHT = 0.5  # beside the frames' likeness, which varies less


class TargetJudge:
    """Measures sample n against the held-out picture or clip that it should have come out as."""

    assumptions = Assumptions()

    @torch.no_grad()
    def __init__(self, encoder: Encoder, data: Dataset, count: int, base_sets: Sequence[Sequence[Medium]]) -> None:
        """Each set of the base model's has `count` samples. With no set, it gives no chances."""
        self.encoder = encoder
        self.copies = CopyDetector(encoder, originals_of(data))
        seen = [look_at(pictures, encoder) for pictures in base_sets]
        self.targets = [
            _RightAnswer(encoder, held_out_pair(data, number).medium(), [sights[number] for sights in seen])
            for number in range(count)
        ]

    @torch.no_grad()
    def measure(self, pictures: Sequence[Medium], prompts: Sequence[str]) -> list[Measures]:
        """The measures of a set of samples. The prompts were the targets' own captions, so they add nothing."""
        return [
            Measures(
                likeness=target.likeness(sight),
                copying=fmean(map(self.copies.copying, sight.frames, sight.features)),
                motion=target.motions.likeness(sight.motion) if target.motions else None,
                result=target.result(sight),
            )
            for sight, target in zip(look_at(pictures, self.encoder), self.targets, strict=True)
        ]


class _RightAnswer:
    """What one sample should come out as, and how near the base model came to it."""

    def __init__(self, encoder: Encoder, target: Medium, base: Sequence[Sight]) -> None:
        self.frames = PhotoSet(encoder, spaced_frames(target), "target")
        self.motions = MotionSet([target]) if isinstance(target, Clip) else None
        teaches_a_motion = self.motions and base and self.motions.to_gain([sight.motion for sight in base])
        self.motion_weight = _MOTION_WEIGHT if teaches_a_motion else 0.0
        self.floor = fmean(map(self._nearness, base)) if base else None

    def likeness(self, sight: Sight) -> float:
        """How like the target a sample's frames are, which is at most 1."""
        return fmean(map(self.frames.likeness, sight.features))

    def result(self, sight: Sight) -> PictureResult | None:
        """How far a sample has come from the base model's to the target. An edit may well look like a photo."""
        if self.floor is None:
            return None
        gained = (self._nearness(sight) - self.floor) / max(_LEAST_TO_GAIN, 1 + self.motion_weight - self.floor)
        liveliness = self.motions.liveliness(sight.motion) if self.motions else 1.0
        return PictureResult(chance=max(0.0, gained) * liveliness)

    def _nearness(self, sight: Sight) -> float:
        return self.likeness(sight) + (self.motion_weight * self.motions.likeness(sight.motion) if self.motions else 0)
