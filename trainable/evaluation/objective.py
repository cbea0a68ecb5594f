"""What a trial is judged by at each checkpoint, beside its paired loss."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, Protocol

import torch
from accelerate import Accelerator
from PIL.Image import Image

from trainable.cache.encodings import Cache
from trainable.config import Recipe
from trainable.data.dataset import Dataset
from trainable.evaluation.likeness import LikenessEncoder
from trainable.evaluation.own_judge import OwnJudge
from trainable.evaluation.prompt_following import DenoisingJudge, ImageTextJudge, PromptJudge
from trainable.evaluation.quality import QualityJudge
from trainable.evaluation.samples import draw_samples, photos
from trainable.messages import Judging, Quality

AdapterOff = Callable[[], AbstractContextManager[object]]

_MOST_TRAINING_IMAGES = 256  # that a user's function is given


class Look(NamedTuple):
    pictures: list[Image]
    quality: Quality | None


class Objective(Protocol):
    base: Look  # at the base model

    def look(self, adapter_off: AdapterOff) -> Look:
        """At the model as it stands, which it may leave in another phase."""


class LossObjective:
    """The loss alone decides, so there is nothing to look at."""

    base = Look([], None)

    def look(self, adapter_off: AdapterOff) -> Look:
        return self.base


class PictureObjective:
    """Making it judges the base model's pictures, so a judge that can't work fails before any training."""

    def __init__(
        self,
        judging: Judging,
        cache: Cache,
        data: Dataset,
        baseline: Recipe,
        seed: int,
        accelerator: Accelerator,
        heartbeat: Callable[[], None],
    ) -> None:
        self.model = model = cache.model
        model.parks = True
        self._draw = lambda: draw_samples(cache, data, judging.prompts, judging.sampling, heartbeat, seed)
        base = self._draw()
        self.judge: Callable[[Sequence[Image]], Quality]
        if judging.function:
            self.judge = OwnJudge(judging, photos(data.training[:_MOST_TRAINING_IMAGES]))
        else:
            prompt_judge: PromptJudge = DenoisingJudge(cache, baseline, accelerator)
            if judging.prompt_model:
                prompt_judge = ImageTextJudge(judging.prompt_model, model.device)
            encoder = LikenessEncoder(judging.likeness_model, model.device, data.resolution)
            self.judge = QualityJudge(judging, data, encoder, prompt_judge, base)
        self.base = Look(base, self._judged(base, nullcontext))

    def look(self, adapter_off: AdapterOff) -> Look:
        pictures = self._draw()
        return Look(pictures, self._judged(pictures, adapter_off))

    @torch.no_grad()
    def _judged(self, pictures: list[Image], adapter_off: AdapterOff) -> Quality:
        self.model.enter("judging")
        with adapter_off(), self.model.in_tiles():
            return self.judge(pictures)
