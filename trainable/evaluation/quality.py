"""The built-in judge: a picture is good if it is like the data, shows what was asked for, and copies no photo."""

from collections.abc import Sequence

import torch
from PIL.Image import Image
from torch import Tensor

from trainable.evaluation.likeness import LikenessMeter, Resemblance
from trainable.evaluation.prompt_following import PromptJudge, following
from trainable.messages import Judging

_COPY_COSINES = (0.95, 0.99)  # a copy is as near a photo as the photos are to each other, within these bounds


class QualityJudge:
    """Joins a picture's likeness, prompt following and copying into one quality, from 0 to 1."""

    def __init__(
        self, judging: Judging, likeness: LikenessMeter, prompt_judge: PromptJudge, base_pictures: list[Image]
    ) -> None:
        self.judging, self.prompt_judge = judging, prompt_judge
        self.copy_cosine = likeness.usual_cosine_between_photos().clamp(*_COPY_COSINES)
        self.floor = likeness.measure(base_pictures).likeness  # which counts as none
        if not judging.has_targets:  # one picture of the base model's may be like the subject by luck
            same_prompt = torch.tensor([[one == other for other in judging.prompts] for one in judging.prompts]).float()
            self.floor = same_prompt @ self.floor / same_prompt.sum(1)

    def prompt_following(self, pictures: Sequence[Image]) -> Tensor:
        """How well each picture follows its prompt, from 0 to 1. One whose prompt has no rival gets 1."""
        followed = torch.ones(len(pictures))
        for number, (prompt, rivals) in enumerate(zip(self.judging.prompts, self.judging.rivals, strict=True)):
            if rivals:
                followed[number] = following(self.prompt_judge.misfits(pictures[number], [prompt, *rivals]))
        return followed.nan_to_num()

    def qualities(self, resemblance: Resemblance, followed: Tensor) -> list[float]:
        """Each picture's likeness gained over the base model's, times its prompt following and its originality."""
        gained = ((resemblance.likeness - self.floor) / (1 - self.floor).clamp(min=1e-6)).clamp(0, 1)
        qualities = gained * followed
        if not self.judging.has_targets:
            copied = ((resemblance.copying - self.copy_cosine) / (1 - self.copy_cosine)).clamp(0, 1)
            qualities = qualities * (1 - copied)
        return qualities.nan_to_num().tolist()
