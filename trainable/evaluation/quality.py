"""The built-in judge: a picture is good if it is like the data, shows what was asked for, and copies no photo."""

from collections.abc import Sequence

import torch
from PIL.Image import Image
from torch import Tensor

from trainable.data.dataset import Dataset
from trainable.evaluation.likeness import MOST_REFERENCES, Features, LikenessEncoder, patch_cosines, whole_cosines
from trainable.evaluation.prompt_following import PromptJudge, following
from trainable.evaluation.samples import held_out_pair, photos
from trainable.messages import Judging, Quality

_MOST_MATCHED = 32  # photos whose patches are matched, which is dear
_COPY_COSINES = (0.95, 0.99)  # a copy is as near a photo as the photos are to each other, within these bounds


class QualityJudge:
    def __init__(
        self, judging: Judging, data: Dataset, encoder: LikenessEncoder, prompt_judge: PromptJudge, base: list[Image]
    ) -> None:
        """`base` are the base model's pictures, whose likeness counts as none."""
        self.judging, self.encoder, self.prompt_judge = judging, encoder, prompt_judge
        whole, patches = encoder.features(photos(data.training[:MOST_REFERENCES]))
        self.photos = Features(whole, patches[:_MOST_MATCHED].clone())
        pairs = [held_out_pair(data, number) for number in range(len(base))]
        self.targets = encoder.features(photos(pairs)) if judging.has_targets else None
        nearest = whole_cosines(self.photos, self.photos).fill_diagonal_(0).amax(1)
        self.copy_cosine = nearest.median().clamp(*_COPY_COSINES)
        self.floor = self._likeness(encoder.features(base))
        if self.targets is None:  # one picture of the base model's may be like the subject by luck
            same_prompt = torch.tensor([[one == other for other in judging.prompts] for one in judging.prompts]).float()
            self.floor = same_prompt @ self.floor / same_prompt.sum(1)

    def __call__(self, pictures: Sequence[Image]) -> Quality:
        features = self.encoder.features(pictures)
        likeness, nearest = self._likeness(features), whole_cosines(features, self.photos).amax(1)
        gained = ((likeness - self.floor) / (1 - self.floor).clamp(min=1e-6)).clamp(0, 1)
        copied = ((nearest - self.copy_cosine) / (1 - self.copy_cosine)).clamp(0, 1) * (self.targets is None)
        followed = torch.tensor(list(map(self._following, pictures, self.judging.prompts, self.judging.rivals)))
        return Quality(
            pictures=(gained * followed * (1 - copied)).nan_to_num().tolist(),
            likeness=likeness.mean().item(),
            prompt_following=followed.nan_to_num().mean().item() if any(self.judging.rivals) else None,
            copying=nearest.max().item(),
        )

    def _likeness(self, features: Features) -> Tensor:
        """To all the photos, or else to its own held-out target."""
        if self.targets is None:
            return patch_cosines(features, self.photos).mean(1)
        return patch_cosines(features, self.targets).diagonal()

    def _following(self, picture: Image, prompt: str, rivals: tuple[str, ...]) -> float:
        return following(self.prompt_judge.misfits(picture, [prompt, *rivals])) if rivals else 1.0
