"""Drawing a model's pictures and having them judged. Checkpoints, finalists and repeats all come through here."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import NamedTuple

import torch

from trainable.cache.encodings import Cache
from trainable.data.dataset import Dataset
from trainable.data.example import one_piece_of_each
from trainable.data.media import Medium
from trainable.data.order import HEATS, seed_of
from trainable.evaluation.features import Encoder
from trainable.evaluation.judge import PictureJudge, count_from, judgement_of
from trainable.evaluation.own_judge import OwnJudge
from trainable.evaluation.references import references_of
from trainable.evaluation.samples import draw_samples, photos, prompts_to_draw
from trainable.evaluation.target_judge import TargetJudge
from trainable.messages import Assumptions, Judgement, JudgeSettings

_MAX_TRAINING_IMAGES = 256  # that a user's function is given


class JudgedPictures(NamedTuple):
    """Some pictures, and what was found of them."""

    pictures: list[Medium]
    judgement: Judgement


class SampleJudge:
    """Carries out one `JudgeSettings` on a loaded model, with whatever adapter that has at the time.

    Make it while no adapter is attached. It draws and judges the base model's pictures at once, since a quality is
    measured from theirs, and so a judge that can't work fails before any training.
    """

    @torch.no_grad()
    def __init__(self, judging: JudgeSettings, cache: Cache, data: Dataset, heartbeat: Callable[[], None]) -> None:
        self.judging, self.cache, self.data, self.heartbeat = judging, cache, data, heartbeat
        cache.fill_text(prompts_to_draw(data, judging.prompts, judging.sampling.negative_prompt))
        self.base_sets = [self._draw(heat) for heat in range(judging.base_sets)]
        self.built_in = self._built_in_judge()
        self.own_judge: OwnJudge | None = None
        if judging.objective.function:
            self.own_judge = OwnJudge(judging, photos(one_piece_of_each(data.training)[:_MAX_TRAINING_IMAGES]))

        judgements = [self._measure_as_it_is(pictures) for pictures in self.base_sets]
        self.base = JudgedPictures(self.base_sets[0], judgements[0])
        self.base.judgement.assumptions = self.built_in.assumptions if self.built_in else Assumptions()
        qualities = [quality for judgement in judgements for quality in judgement.qualities]
        self.mean_of_the_base = fmean(qualities) if qualities else 0.0
        self._place_against_the_base(self.base.judgement)

    def draw_and_judge(self, heat: int | None = None) -> JudgedPictures:
        """Judges the model as it stands, on a heat's seeds or else the checkpoints'. Its phase may change."""
        pictures = self._draw(heat)
        return JudgedPictures(pictures, self.measure(pictures))

    def measure(self, pictures: Sequence[Medium]) -> Judgement:
        """Measures a set of pictures, which has one for each prompt."""
        judgement = self._measure_as_it_is(pictures)
        self._place_against_the_base(judgement)
        return judgement

    def _measure_as_it_is(self, pictures: Sequence[Medium]) -> Judgement:
        judgement = Judgement()
        if self.built_in:
            judgement = judgement_of(self.built_in.measure(pictures, self.judging.prompts))
        if self.own_judge:
            judgement.qualities = self.own_judge.qualities(pictures)
        return judgement

    def _place_against_the_base(self, judgement: Judgement) -> None:
        if self.own_judge:  # whose numbers stay in its author's own units
            judgement.base_quality = self.mean_of_the_base
        else:
            count_from(self.mean_of_the_base, judgement)

    def _built_in_judge(self) -> PictureJudge | TargetJudge | None:
        judging, data, device = self.judging, self.data, self.cache.model.device
        if judging.criteria is None or not judging.prompts:
            return None
        base_sets = self.base_sets if judging.objective.by_our_judge else []
        if judging.has_targets:
            encoder = Encoder(judging.criteria.likeness_model, device, data.resolution)
            return TargetJudge(encoder, data, len(judging.prompts), base_sets)
        base_pictures: dict[str, list[Medium]] = {}
        for pictures in base_sets:
            for prompt, picture in zip(judging.prompts, pictures, strict=True):
                base_pictures.setdefault(prompt, []).append(picture)
        return PictureJudge(judging.criteria, references_of(data), base_pictures, device)

    def _draw(self, heat: int | None) -> list[Medium]:
        judging = self.judging
        seed = seed_of_a_heat(judging, heat)
        return draw_samples(self.cache, self.data, judging.prompts, judging.sampling, self.heartbeat, seed)


def seed_of_a_heat(judging: JudgeSettings, heat: int | None) -> int:
    """The seed of a heat's pictures, or with None of the checkpoints'. Where pictures only show, there is one set."""
    return seed_of(judging.seed, HEATS, heat) if judging.objective.by_pictures and heat is not None else judging.seed
