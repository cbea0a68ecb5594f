"""The built-in judge: a picture is good if it is like the data, shows what was asked for, and copies no photo."""

from collections.abc import Sequence

import torch
from torch import Tensor

from trainable.evaluation.resemblance import Resemblance
from trainable.messages import Judging

_MIN_SPAN = 0.05  # of likeness, where the base model is as like the photos as they are like each other
_MAX_BASE_QUALITY = 0.5
_SHARED_MOTION = 0.2  # by which the data's clips must move more alike than the base model's, for that to count
_MOTION_WEIGHT = 0.5  # beside the frames' likeness, which varies less


class QualityScale:
    """Joins a picture's measures into one quality. The base model has 0, and a new photo would have about 1."""

    def __init__(self, judging: Judging, base_sets: Sequence[tuple[Resemblance, Tensor]], of_data: Resemblance) -> None:
        """`base_sets` has the resemblance and the prompt following of each set of the base model's pictures."""
        self.has_targets = judging.has_targets
        base_motion = torch.stack([resemblance.motion for resemblance, _ in base_sets]).mean()
        # Clips that move no more like each other than the base model's do teach no motion, and it would be noise.
        self.motion_weight = _MOTION_WEIGHT if of_data.motion.mean() - base_motion > _SHARED_MOTION else 0.0
        self.floor = torch.stack([self._likeness(resemblance) for resemblance, _ in base_sets]).mean(0)
        if not judging.has_targets:
            same_prompt = torch.tensor([[one == other for other in judging.prompts] for one in judging.prompts]).float()
            self.floor = same_prompt @ self.floor / same_prompt.sum(1)
        self.span = (self._likeness(of_data) - self.floor).clamp(min=_MIN_SPAN)
        # Half of the base model's pictures lie above its floor, and so earn something by luck.
        self.base = torch.cat([self._product(*measures) for measures in base_sets]).mean().clamp(max=_MAX_BASE_QUALITY)

    def qualities(self, resemblance: Resemblance, followed: Tensor) -> list[float]:
        """The quality of each picture in a set."""
        return ((self._product(resemblance, followed) - self.base) / (1 - self.base)).tolist()

    def _likeness(self, resemblance: Resemblance) -> Tensor:
        return resemblance.likeness + self.motion_weight * resemblance.motion

    def _product(self, resemblance: Resemblance, followed: Tensor) -> Tensor:
        gained = ((self._likeness(resemblance) - self.floor) / self.span).clamp(min=0)
        original = 1 if self.has_targets else 1 - resemblance.copying  # an edit should look much like its source
        return (gained * followed * original * resemblance.liveliness).nan_to_num()
