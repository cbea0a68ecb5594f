"""What a trial is judged by at each checkpoint."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from trainable.config import Recipe
from trainable.evaluation.score import score
from trainable.messages import Evaluation


class Objective(Protocol):
    def evaluate(self, recipe: Recipe, images: int, base_losses: np.ndarray) -> Evaluation:
        """Measures the model as it stands, after this many images."""


class LossObjective:
    """The loss on the held-out images, paired with the base model's."""

    def __init__(self, held_out_losses: Callable[[Recipe], np.ndarray]) -> None:
        self.held_out_losses = held_out_losses

    def evaluate(self, recipe: Recipe, images: int, base_losses: np.ndarray) -> Evaluation:
        losses = self.held_out_losses(recipe)
        return Evaluation(
            images=images, score=score(losses, base_losses), val_loss=losses.mean(), losses=losses.tolist()
        )
