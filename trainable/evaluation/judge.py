"""Drawing a model's pictures and judging them. Checkpoints, finalists and repeats all come through here."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

import torch
from accelerate import Accelerator
from PIL.Image import Image

from trainable.cache.encodings import Cache
from trainable.config import Recipe
from trainable.data.dataset import Dataset
from trainable.evaluation.likeness import LikenessMeter
from trainable.evaluation.own_judge import OwnJudge
from trainable.evaluation.prompt_following import DenoisingJudge, ImageTextJudge, PromptJudge
from trainable.evaluation.quality import QualityJudge
from trainable.evaluation.samples import draw_samples, photos, prompts_to_draw
from trainable.messages import Judgement, Judging

AdapterOff = Callable[[], AbstractContextManager[object]]

_MAX_TRAINING_IMAGES = 256  # that a user's function is given


class Judged(NamedTuple):
    """Some pictures, and what was found of them."""

    pictures: list[Image]
    judgement: Judgement


class PictureJudge:
    """Carries out one `Judging` on a loaded model, with whatever adapter that has at the time.

    Make it while no adapter is attached. It judges the base model's pictures at once, since a quality is measured from
    theirs, and so a judge that can't work fails before any training.
    """

    def __init__(
        self,
        judging: Judging,
        cache: Cache,
        data: Dataset,
        baseline: Recipe,
        accelerator: Accelerator,
        heartbeat: Callable[[], None],
    ) -> None:
        self.judging, self.cache, self.data, self.heartbeat = judging, cache, data, heartbeat
        self.model = cache.model
        self.likeness: LikenessMeter | None = None
        self.own_judge: OwnJudge | None = None
        self.quality_judge: QualityJudge | None = None

        cache.fill_text(prompts_to_draw(data, judging.prompts, judging.sampling.negative_prompt))
        base_pictures = self._draw()
        if judging.likeness_model and judging.prompts:
            self.likeness = LikenessMeter(judging, data, self.model.device)
        if judging.function:
            self.own_judge = OwnJudge(judging, photos(data.training[:_MAX_TRAINING_IMAGES]))
        elif judging.gives_quality and self.likeness:
            prompt_judge: PromptJudge = DenoisingJudge(cache, baseline, accelerator)
            if judging.prompt_model:
                prompt_judge = ImageTextJudge(judging.prompt_model, self.model.device)
            self.quality_judge = QualityJudge(judging, self.likeness, prompt_judge, base_pictures)

        base = self.measure(base_pictures)
        base.base_quality = base.quality or 0.0
        self.base = Judged(base_pictures, base)

    def draw_and_judge(self, adapter_off: AdapterOff) -> Judged:
        """Judges the model as it stands, and may leave it in another phase."""
        pictures = self._draw()
        with adapter_off():
            judgement = self.measure(pictures)
        judgement.base_quality = self.base.judgement.base_quality
        return Judged(pictures, judgement)

    @torch.no_grad()
    def measure(self, pictures: Sequence[Image]) -> Judgement:
        """Measures pictures, one for each prompt. The base model helps, so any adapter must be off."""
        judgement = Judgement()
        if self.own_judge:
            judgement.qualities = self.own_judge.qualities(pictures)
        if self.likeness is None:
            return judgement
        resemblance = self.likeness.measure(pictures)
        judgement.likeness = resemblance.likeness.mean().item()
        judgement.copying = resemblance.copying.max().item()
        if self.quality_judge:
            self.model.enter("judging")
            with self.model.in_tiles():
                followed = self.quality_judge.prompt_following(pictures)
            judgement.qualities = self.quality_judge.qualities(resemblance, followed)
            if any(self.judging.rivals):
                judgement.prompt_following = followed.mean().item()
        return judgement

    def _draw(self) -> list[Image]:
        judging = self.judging
        return draw_samples(self.cache, self.data, judging.prompts, judging.sampling, self.heartbeat, judging.seed)
