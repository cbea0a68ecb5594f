"""Judging the samples that another trainer drew. It needs no diffusion model, and keeps off that trainer's GPU."""

from collections.abc import Callable, Sequence
from pathlib import Path

import torch

from trainable.data.media import Medium, save_media
from trainable.evaluation.photo_review import review_photos
from trainable.evaluation.set_judge import SetJudge
from trainable.messages import MOST_PHOTOS_SHOWN, Judgement
from trainable.runtime.judging import with_the_photos_saved
from trainable.training.setup import Setup

_CPU = torch.device("cpu")


class GivenSamples:
    """Judges sets of samples, and keeps a copy of each. `start_from` must first give it the base model's."""

    def __init__(self, setup: Setup, heartbeat: Callable[[], None] = lambda: None) -> None:
        self.setup, self.heartbeat = setup, heartbeat
        self.review = review_photos(setup.dataset, setup.subject_finder, _CPU, heartbeat, MOST_PHOTOS_SHOWN)
        self.judge: SetJudge | None = None

    def start_from(self, base_pictures: Sequence[Medium]) -> None:
        """Sets the pictures that a quality of 0 stands for."""
        assert self.setup.judging
        self.judge = SetJudge(self.setup.judging, self.setup.dataset, [list(base_pictures)], _CPU, self.heartbeat)

    def judgement_of(self, pictures: Sequence[Medium], folder: Path, samples: str) -> Judgement:
        """Judges one set, and saves it under this name within the folder."""
        assert self.judge
        save_media(pictures, folder / samples)
        return self.judge.measure(pictures).model_copy(update={"samples": samples})

    def of_the_base(self, folder: Path, samples: str) -> Judgement:
        """The judgement of the base model's pictures, which are saved in the same way, with the user's photos."""
        assert self.judge
        save_media(self.judge.base.pictures, folder / samples)
        judgement = with_the_photos_saved(self.judge.base.judgement, self.review, folder)
        return judgement.model_copy(update={"samples": samples})
