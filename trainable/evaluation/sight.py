"""One look at a picture or a clip, which every part of the judge then shares."""

from collections.abc import Sequence
from functools import cached_property

from PIL.Image import Image
from torch import Tensor

from trainable.data.media import Medium, spaced_frames
from trainable.evaluation.faces import FaceReader
from trainable.evaluation.features import Encoder, Features
from trainable.evaluation.motion import Motion, motion_of


class Sight:
    """What is seen in one sample. A clip is seen in several of its frames, and a picture is its only frame."""

    def __init__(
        self, sample: Medium, frames: Sequence[Image], features: list[Features], face_reader: FaceReader | None
    ) -> None:
        self.sample, self.frames, self.features = sample, frames, features
        self.face_reader = face_reader

    @cached_property
    def faces(self) -> list[list[Tensor]]:
        """The faces in each frame."""
        assert self.face_reader
        return [self.face_reader.faces(frame) for frame in self.frames]

    @cached_property
    def motion(self) -> Motion:
        """How it moves."""
        return motion_of(self.sample)


def look_at(samples: Sequence[Medium], encoder: Encoder, face_reader: FaceReader | None = None) -> list[Sight]:
    """A sight of each sample. Their frames are encoded together, which is quicker."""
    frames = [spaced_frames(sample) for sample in samples]
    features = iter(encoder.features([frame for of_a_sample in frames for frame in of_a_sample]))
    return [
        Sight(sample, its_frames, [next(features) for _ in its_frames], face_reader)
        for sample, its_frames in zip(samples, frames, strict=True)
    ]
