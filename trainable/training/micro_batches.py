"""Cutting a step's examples into passes of the model that fit in memory, and adding up what those measure."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils.memory import release_memory, should_reduce_batch_size
from torch import Tensor

from trainable.cache.encodings import same_shape_runs
from trainable.data.order import Draw
from trainable.training.trainer import StepRequest, Trainer


class NothingFitsError(MemoryError):
    """Raised on every worker at once, when one of them can't fit a single image."""


class StepTotals:
    """What one trial's step measures, for each example. It is one tensor, so that workers sum it in one call."""

    def __init__(self, examples: int, device: torch.device) -> None:
        self._tensor = torch.zeros(4, examples, device=device)
        self.objectives, self.losses, self.levels, self._out_of_memory = self._tensor

    def mark_out_of_memory(self) -> None:
        """Tells all of the trial's workers that this one couldn't fit an image, so that they stop together."""
        self._out_of_memory.fill_(1)

    def summed_over_workers(self, accelerator: Accelerator) -> tuple[float, np.ndarray, np.ndarray, bool]:
        """The whole objective, each example's loss and noise level, and whether any worker ran out of memory."""
        objectives, losses, levels, out_of_memory = accelerator.reduce(self._tensor, "sum").cpu().double().numpy()
        return float(objectives.sum()), losses, levels, bool(out_of_memory.any())


@dataclass(frozen=True)
class MicroBatch:
    """As much of one trial's step as goes into one pass."""

    trainer: Trainer
    draws: list[Draw]
    weight: float  # of each loss
    totals: StepTotals
    positions: slice  # of its examples in the step
    holds_class_images: bool

    def record(self, objectives: Tensor, losses: Tensor, levels: Tensor) -> None:
        """Adds a pass's results to the step's totals. Class images count toward the objective alone."""
        self.totals.objectives[self.positions].add_(objectives.detach())
        if not self.holds_class_images:
            self.totals.losses[self.positions].add_(losses.detach())
            self.totals.levels[self.positions].add_(levels)


def run_passes(requests: Sequence[StepRequest], run_pass: Callable[[list[MicroBatch]], None]) -> list[StepTotals]:
    """Fills each trial's gradients, and returns its totals. It halves the micro-batches until they fit."""
    first, trainers = requests[0], [request.trainer for request in requests]
    accelerator = first.trainer.accelerator
    while True:
        totals = [StepTotals(len(request.examples), accelerator.device) for request in requests]
        for trainer in trainers:
            trainer.gradients.zero_()
        try:
            with first.trainer.dropping_out(first.examples):  # a trial that has dropout is never packed with others
                for micro_batches in _passes(requests, totals):
                    run_pass(micro_batches)
            return totals
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
        release_memory()
        if all(trainer.micro_batch_size == 1 for trainer in trainers):
            for total in totals:
                total.mark_out_of_memory()
            return totals
        for trainer in trainers:
            trainer.micro_batch_size = max(1, trainer.micro_batch_size // 2)


def is_out_of_memory(error: Exception) -> bool:
    """Whether an error means that the card or the host ran out of memory."""
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or should_reduce_batch_size(error)


def _passes(requests: Sequence[StepRequest], totals: list[StepTotals]) -> list[list[MicroBatch]]:
    """A pass takes one micro-batch from each trial, where their images are of one size."""
    passes = defaultdict(list)
    for request, total in zip(requests, totals, strict=True):
        for number, micro_batch in enumerate(_micro_batches(request, total)):
            passes[number, micro_batch.draws[0].example.shape].append(micro_batch)
    return list(passes.values())


def _micro_batches(request: StepRequest, totals: StepTotals) -> Iterator[MicroBatch]:
    """This worker's part of one trial's step: its training images, and then as many class images."""
    trainer, examples = request.trainer, request.examples
    if not (mine := trainer.for_this_worker(examples)):
        return
    orders = [(trainer.order, 1.0)]
    if trainer.prior and trainer.recipe.prior_loss_weight:
        orders.append((trainer.prior, trainer.recipe.prior_loss_weight))
    for order, weight in orders:
        start = mine.start - examples.start
        for draws in same_shape_runs(trainer.draws(order, mine), trainer.micro_batch_size):
            stop = start + len(draws) * mine.step
            # Dividing by the whole step's size makes any split into micro-batches and workers add up alike.
            yield MicroBatch(
                trainer, draws, weight / len(examples), totals, slice(start, stop, mine.step), order is trainer.prior
            )
            start = stop
