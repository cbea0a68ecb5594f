"""Drawing a model's pictures and judging them. Checkpoints, finalists and repeats all come through here."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from statistics import fmean
from typing import NamedTuple

import torch
from accelerate import Accelerator
from torch import Tensor

from trainable.cache.encodings import Cache, Prompt
from trainable.config import Recipe
from trainable.data.dataset import Dataset
from trainable.data.example import one_piece_of_each
from trainable.data.media import Medium
from trainable.data.order import HEATS, seed_of
from trainable.evaluation.own_judge import OwnJudge
from trainable.evaluation.prompt_following import DenoisingJudge, ProvenJudge, prompt_following, proven_judge
from trainable.evaluation.quality import QualityScale
from trainable.evaluation.resemblance import ResemblanceMeter
from trainable.evaluation.samples import draw_samples, photos, prompts_to_draw
from trainable.messages import Assumptions, Judgement, Judging

AdapterOff = Callable[[], AbstractContextManager[object]]

_MAX_TRAINING_IMAGES = 256  # that a user's function is given


class Judged(NamedTuple):
    """Some pictures, and what was found of them."""

    pictures: list[Medium]
    judgement: Judgement


class PictureJudge:
    """Carries out one `Judging` on a loaded model, with whatever adapter that has at the time.

    Make it while no adapter is attached. It judges the base model's pictures at once, since a quality is measured from
    theirs, and so a judge that can't work fails before any training.
    """

    @torch.no_grad()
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
        self.meter: ResemblanceMeter | None = None
        self.own_judge: OwnJudge | None = None
        self.proven: ProvenJudge | None = None
        self.scale: QualityScale | None = None

        rivals = map(Prompt, judging.denoised_rivals)
        cache.fill_text([*prompts_to_draw(data, judging.prompts, judging.sampling.negative_prompt), *rivals])
        base_sets = [self._draw(heat) for heat in range(judging.base_sets)]
        if judging.likeness_model and judging.prompts:
            self.meter = ResemblanceMeter(judging, data, cache.model.device)
        if any(judging.rivals):
            self.proven = proven_judge(judging, base_sets, DenoisingJudge(cache, baseline, accelerator))
        if judging.function:
            self.own_judge = OwnJudge(judging, photos(one_piece_of_each(data.training)[:_MAX_TRAINING_IMAGES]))
        elif judging.gives_quality and self.meter:
            measured = [(self.meter.measure(pictures), self._followed(pictures)) for pictures in base_sets]
            self.scale = QualityScale(judging, measured, self.meter.of_the_data())

        self.base = Judged(base_sets[0], self.measure(base_sets[0]))
        self.base.judgement.assumptions = self._assumptions()
        if self.own_judge:  # the built-in scale has the base model at 0
            others = [quality for pictures in base_sets[1:] for quality in self.own_judge.qualities(pictures)]
            self.base.judgement.base_quality = fmean([*self.base.judgement.qualities, *others])

    def draw_and_judge(self, adapter_off: AdapterOff, heat: int | None = None) -> Judged:
        """Judges the model as it stands, on a heat's seeds or else the checkpoints'. Its phase may change."""
        pictures = self._draw(heat)
        with adapter_off():
            judgement = self.measure(pictures)
        judgement.base_quality = self.base.judgement.base_quality
        return Judged(pictures, judgement)

    @torch.no_grad()
    def measure(self, pictures: Sequence[Medium]) -> Judgement:
        """Measures pictures, one for each prompt. The base model may help, so any adapter must be off."""
        judgement = Judgement()
        if self.own_judge:
            judgement.qualities = self.own_judge.qualities(pictures)
        if self.meter:
            resemblance = self.meter.measure(pictures)
            judgement.likeness = resemblance.likeness.mean().item()
            judgement.copying = resemblance.copying.max().item()
            if any(self.meter.motions):
                judgement.motion = resemblance.motion.mean().item()
            if self.scale:
                followed = self._followed(pictures)
                judgement.qualities = self.scale.qualities(resemblance, followed)
                judgement.prompt_following = followed.mean().item() if self.proven else None
        return judgement

    def _followed(self, pictures: Sequence[Medium]) -> Tensor:
        if self.proven is None:
            return torch.ones(len(pictures))
        return prompt_following(self.proven.judge, pictures, self.judging.prompts, self.judging.rivals)

    def _assumptions(self) -> Assumptions:
        sets = self.meter.by_subject if self.meter else {}
        return Assumptions(
            likeness_of={subject: photo_set.kind for subject, photo_set in sets.items()},
            has_masks=any(photo_set.has_masks for photo_set in sets.values()),
            prompt_judge=self.proven.name if self.proven else None,
            weak_prompts=self.proven.weak_prompts if self.proven else [],
            proof=self.proven.proof if self.proven else None,
        )

    def _draw(self, heat: int | None) -> list[Medium]:
        judging = self.judging
        seed = seed_of_a_heat(judging, heat)
        return draw_samples(self.cache, self.data, judging.prompts, judging.sampling, self.heartbeat, seed)


def seed_of_a_heat(judging: Judging, heat: int | None) -> int:
    """The seed of a heat's pictures, or with None of the checkpoints'. Where pictures only show, there is one set."""
    return seed_of(judging.seed, HEATS, heat) if judging.gives_quality and heat is not None else judging.seed
