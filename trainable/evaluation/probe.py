"""Fixed images, noises and noise levels, on which every trial is compared with the base model."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from accelerate import Accelerator

from trainable.cache.encodings import Cache, same_shape_runs
from trainable.config import Recipe
from trainable.data.example import Example
from trainable.data.order import VALIDATION, Draw, seed_of
from trainable.evaluation.score import MIN_ROWS, noises_each
from trainable.models.model import Batch, pictures_a_pass


def even_levels(count: int) -> list[float]:
    """So many noise levels, evenly spread between 0 and 1."""
    return [(index + 0.5) / count for index in range(count)]


class Probe:
    """Fixed inputs to the model: a grid with a row for each image and noise, and a column for each noise level."""

    def __init__(
        self, cache: Cache, examples: Sequence[Example], levels: list[float], seed: int, min_rows: int = MIN_ROWS
    ) -> None:
        rows = [example for example in examples for _ in range(noises_each(len(examples), min_rows))]
        draws = [
            Draw(example, level, seed_of(seed, VALIDATION, row, column))
            for row, example in enumerate(rows)
            for column, level in enumerate(levels)
        ]
        self.runs = same_shape_runs(draws, longest=min(pictures_a_pass(row.shape) for row in rows))
        self.cache, self.levels = cache, levels

    def batches(self) -> Iterator[Batch]:
        """The whole grid in row order, a pass at a time."""
        return map(self.cache.batch, self.runs)

    @torch.no_grad()
    def losses(
        self, recipe: Recipe, accelerator: Accelerator, heartbeat: Callable[[], None] = lambda: None
    ) -> np.ndarray:
        """The model's loss in each cell. Each worker computes a part, and all get the whole grid."""
        losses = [torch.zeros(len(run), device=accelerator.device) for run in self.runs]
        for index in range(accelerator.process_index, len(self.runs), accelerator.num_processes):
            with accelerator.autocast():
                losses[index] = self.cache.model.losses(self.cache.batch(self.runs[index]), recipe)
            heartbeat()
        return accelerator.reduce(torch.cat(losses), "sum").view(-1, len(self.levels)).cpu().double().numpy()


class BaseCurve:
    """The base model's typical training loss at any noise level. Dividing by it steadies a step's loss."""

    LEVELS = (0.002, 0.01, 0.03, 0.08, 0.18, 0.33, 0.5, 0.67, 0.82, 0.93, 0.998)  # loss is steepest near 0

    def __init__(self, losses: np.ndarray) -> None:
        self.log_losses = np.log(losses).mean(axis=0)

    def relative(self, losses: np.ndarray, levels: np.ndarray) -> float:
        """The geometric mean of these losses, each over the base model's at its level."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return float(np.exp(np.mean(np.log(losses) - np.interp(levels, self.LEVELS, self.log_losses))))
