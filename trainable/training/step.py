"""The training step. There is only this one: a trial that has its worker to itself takes it as a pack of one."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np
import torch

from trainable.methods.bypass import routed
from trainable.models.model import IS_SUBJECT
from trainable.optim.first_update import FirstUpdate
from trainable.training.micro_batches import MicroBatch, NothingFitsError, StepTotals, run_passes
from trainable.training.trainer import StepRequest, Trainer


def step(requests: Sequence[StepRequest]) -> list["Step"]:
    """Takes one optimizer step for each trial, from passes of the model that they all share."""
    started = time.perf_counter()
    totals = run_passes(requests, forward_and_backward)
    for request in requests:
        request.trainer.prefetch(request.examples)  # a GPU is still busy with what was queued above
    steps = [optimizer_step(request, total) for request, total in zip(requests, totals, strict=True)]
    seconds_an_image = (time.perf_counter() - started) / sum(len(request.examples) for request in requests)
    return [replace(taken, seconds=seconds_an_image * len(taken.losses)) for taken in steps]


def forward_and_backward(parts: list[MicroBatch]) -> None:
    """Runs one pass over a micro-batch of each trial. No loss depends on another example, so gradients never mix."""
    first, sizes = parts[0].trainer, [len(part.draws) for part in parts]
    batch = first.cache.joined([row for part in parts for row in part.trainer.rows(part.draws)])
    if IS_SUBJECT in batch.given:
        batch = replace(batch, base_prediction=first.base_prediction(batch))
    bypasses = [part.trainer.bypass for part in parts if part.trainer.bypass]  # all of a pack's trials have one
    with routed(bypasses, sizes):
        with first.accelerator.autocast():
            all_losses = first.model.losses(batch, first.recipe)
        objectives = []
        for part, losses, levels in zip(parts, all_losses.split(sizes), batch.levels.split(sizes), strict=True):
            objective = losses * first.model.process.weights(levels, part.trainer.recipe) * part.weight
            part.record(objective, losses, levels)
            objectives.append(part.trainer.scaled(objective.sum()))
        with ExitStack() as collecting:
            for bypass in bypasses:
                collecting.enter_context(bypass.collecting_gradients())
            torch.autograd.backward(objectives)


def optimizer_step(request: StepRequest, totals: StepTotals) -> "Step":
    """Sums one trial's gradients over its workers, clips them, and moves its weights."""
    trainer = request.trainer
    accelerator, optimizer = trainer.accelerator, trainer.optimizer
    for group in optimizer.param_groups:
        group["lr"] = group["peak_lr"] * request.rate_factor
    if accelerator.num_processes > 1:
        torch.distributed.all_reduce(trainer.gradients)
    grad_norm = trainer.clip_gradients()
    loss, losses, levels, out_of_memory = totals.summed_over_workers(accelerator)  # the one wait for the device
    if out_of_memory:
        raise NothingFitsError
    first_update = None if any(optimizer.state.values()) else FirstUpdate(optimizer, trainer.optimizer_code)
    if accelerator.scaler:
        optimizer.step()
    else:  # only a scaler needs accelerate's wrapper, which searches the disk for other packages at each step
        optimizer.optimizer.step()
    skipped = optimizer.step_was_skipped
    if not skipped:
        trainer.average.update()
    first_size = first_update.size() if first_update and not skipped else None
    return Step(loss, losses, levels, float(grad_norm), optimizer.param_groups[0]["lr"], skipped, first_size)


def step_alone(trainer: Trainer, examples: range, rate_factor: float = 1.0) -> "Step":
    """Takes one optimizer step for a single trial."""
    return step([StepRequest(trainer, examples, rate_factor)])[0]


@dataclass(frozen=True)
class Step:
    """What one trial's optimizer step measured."""

    loss: float  # what was minimised: weighted, and with the class images' part
    losses: np.ndarray  # unweighted, one for each example
    levels: np.ndarray
    grad_norm: float  # before clipping
    learning_rate: float
    skipped: bool  # by the fp16 scaler
    first_update: float | None  # on the first step taken, its size as a multiple of the largest rightful one
    seconds: float = 0.0  # this trial's part of the time
