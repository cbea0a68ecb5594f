"""Judging sets of pictures, with one for each of a sweep's prompts, whoever drew them."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import NamedTuple

import torch

from trainable.data.dataset import Dataset
from trainable.data.example import one_piece_of_each
from trainable.data.media import Medium
from trainable.evaluation.features import Encoder
from trainable.evaluation.judge import PictureJudge, count_from, judgement_of
from trainable.evaluation.own_judge import OwnJudge
from trainable.evaluation.references import references_of
from trainable.evaluation.samples import photos
from trainable.evaluation.target_judge import TargetJudge
from trainable.messages import Assumptions, Judgement, JudgeSettings

_MAX_TRAINING_IMAGES = 256  # that a user's function is given


class JudgedPictures(NamedTuple):
    """Some pictures, and what was found of them."""

    pictures: list[Medium]
    judgement: Judgement


class SetJudge:
    """Measures sets of pictures from the base model's. It judges those at once, so one that can't work fails early."""

    @torch.no_grad()
    def __init__(
        self,
        judging: JudgeSettings,
        data: Dataset,
        base_sets: list[list[Medium]],
        device: torch.device,
        heartbeat: Callable[[], None],
    ) -> None:
        self.judging, self.data, self.base_sets, self.heartbeat = judging, data, base_sets, heartbeat
        self.built_in = self._built_in_judge(device)
        self.own_judge: OwnJudge | None = None
        if judging.objective.function:
            self.own_judge = OwnJudge(judging, photos(one_piece_of_each(data.training)[:_MAX_TRAINING_IMAGES]))

        judgements = [self._measure_as_it_is(pictures) for pictures in self.base_sets]
        self.base = JudgedPictures(self.base_sets[0], judgements[0])
        self.base.judgement.assumptions = self.built_in.assumptions if self.built_in else Assumptions()
        qualities = [quality for judgement in judgements for quality in judgement.qualities]
        self.mean_of_the_base = fmean(qualities) if qualities else 0.0
        self._place_against_the_base(self.base.judgement)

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

    def _built_in_judge(self, device: torch.device) -> PictureJudge | TargetJudge | None:
        judging, data = self.judging, self.data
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
        are_clips = judging.sampling.frames > 1
        return PictureJudge(judging.criteria, references_of(data, are_clips, self.heartbeat), base_pictures, device)
