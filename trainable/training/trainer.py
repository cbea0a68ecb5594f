"""What one trial brings to the training step: its examples, its gradients and its optimizer."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor, nn

from trainable.cache.encodings import Cache, Row, same_size_runs
from trainable.config import Recipe
from trainable.data.order import Draw, Order
from trainable.models.model import Model
from trainable.optim import optimizer_code, parameter_groups
from trainable.optim.average import MovingAverage
from trainable.optim.first_update import FirstUpdate
from trainable.training.side_by_side import Bypass, routed

_LARGEST_DEFAULT_MICRO_BATCH = 32


class NothingFitsError(MemoryError):
    """Raised on every worker at once, when one of them can't fit a single image."""


@dataclass(frozen=True)
class Step:
    loss: float  # what was minimised: weighted, and with the prior's share
    losses: np.ndarray  # unweighted, one an example
    levels: np.ndarray
    grad_norm: float  # before clipping
    learning_rate: float
    skipped: bool  # by the fp16 scaler
    first_update: float | None  # on the first step taken, its size as a multiple of the largest rightful one
    seconds: float = 0.0  # this trial's part of the time


@dataclass(frozen=True)
class Share:
    """As much of one trial's step as goes in one pass."""

    trainer: "Trainer"
    draws: list[Draw]
    weight: float  # of each loss
    totals: Tensor  # its columns of the step's totals


def make_accelerator(recipe: Recipe, use_gpu: bool) -> Accelerator:
    accelerator = Accelerator(mixed_precision=recipe.mixed_precision, cpu=not (use_gpu and torch.cuda.is_available()))
    if recipe.mixed_precision == "fp16" and accelerator.scaler is None:  # on CPU, accelerate ignores fp16
        accelerator.native_amp, accelerator.scaler = True, torch.amp.GradScaler("cpu")
    return accelerator


class Trainer:
    def __init__(
        self,
        model: Model,
        parameters: dict[str, nn.Parameter],
        recipe: Recipe,
        cache: Cache,
        order: Order,
        prior: Order | None,
        accelerator: Accelerator,
        bypass: Bypass,
    ) -> None:
        self.parameters, self.recipe, self.cache, self.order, self.prior = parameters, recipe, cache, order, prior
        self.model, self.accelerator, self.bypass = model, accelerator, bypass
        self.prefetched: dict[Draw, Row] = {}
        self.optimizer_code = optimizer_code(recipe)
        self.optimizer = accelerator.prepare_optimizer(
            self.optimizer_code.build(parameter_groups(parameters, recipe), recipe)
        )
        if accelerator.scaler:  # it starts on first use, which a worker with no share of a small batch never makes
            accelerator.scaler.scale(torch.zeros((), device=accelerator.device))
        self.average = MovingAverage(parameters.values(), recipe.ema_decay)
        self.gradients = _share_one_gradient_buffer(list(parameters.values()))
        self.micro_batch = min(recipe.batch_size, recipe.micro_batch_size or _LARGEST_DEFAULT_MICRO_BATCH)
        # Only LoRA's dropout is ever on: the frozen model runs as it will when sampling.
        parts = [part for part in self.model.parts.values() if isinstance(part, nn.Module)]
        self.dropouts = nn.ModuleList(
            layer for part in parts for layer in part.modules() if hasattr(layer, "lora_dropout")
        )

    def shares(self, examples: range, totals: Tensor) -> Iterator[Share]:
        """This worker's part of a step over these example numbers, a micro-batch at a time."""
        mine = slice(self.accelerator.process_index, None, self.accelerator.num_processes)
        # Class images count toward the objective alone.
        for order, weight, kept in ((self.order, 1.0, 3), (self.prior, self.recipe.prior_loss_weight, 1)):
            if order and weight and examples[mine]:
                runs = same_size_runs(self._draws(order, examples[mine]), self.micro_batch)
                for draws, columns in zip(runs, totals[:kept, mine].split(list(map(len, runs)), 1), strict=True):
                    # Dividing by the whole step's size makes any split into micro-batches and workers add up alike.
                    yield Share(self, draws, weight / len(examples), columns)

    def rows(self, draws: list[Draw]) -> list[Row]:
        return [self.prefetched.get(draw) or self.cache.load(draw, self.recipe) for draw in draws]

    def prefetch(self, examples: range) -> None:
        """Reads the first micro-batch of the step after this one."""
        following = range(examples.stop, examples.stop + self.recipe.batch_size)
        mine = following[self.accelerator.process_index :: self.accelerator.num_processes][: self.micro_batch]
        self.prefetched = {draw: self.cache.load(draw, self.recipe) for draw in self._draws(self.order, mine)}

    def scaled(self, objective: Tensor) -> Tensor:
        return self.accelerator.scaler.scale(objective) if self.accelerator.scaler else objective

    def update(self, totals: Tensor, rate_factor: float) -> Step:
        """Sums the workers' gradients, clips them, and moves the weights."""
        accelerator, optimizer = self.accelerator, self.optimizer
        for group in optimizer.param_groups:
            group["lr"] = group["peak_lr"] * rate_factor

        totals = accelerator.reduce(totals, "sum")
        if accelerator.num_processes > 1:
            torch.distributed.all_reduce(self.gradients)
        grad_norm = accelerator.clip_grad_norm_(self.parameters.values(), self.recipe.max_grad_norm or math.inf)
        objective, losses, levels, out_of_memory = totals.cpu().double().numpy()  # the step's one wait for the device
        if out_of_memory.any():
            raise NothingFitsError

        first_update = None if any(optimizer.state.values()) else FirstUpdate(optimizer, self.optimizer_code)
        optimizer.step()
        skipped = optimizer.step_was_skipped
        if not skipped:
            self.average.update()
        size = first_update.size() if first_update and not skipped else None
        return Step(
            float(objective.sum()), losses, levels, float(grad_norm), optimizer.param_groups[0]["lr"], skipped, size
        )

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Inside it, the model has this trial's adapter, with the weights to score and save."""
        with (
            self.optimizer_code.evaluating(self.optimizer.optimizer),
            self.average.in_place(),
            routed([self.bypass], [1]),
        ):
            yield

    def _draws(self, order: Order, numbers: range) -> list[Draw]:
        draws = [order.draw(n) for n in numbers]
        levels = self.model.process.training_levels(torch.tensor([draw.level for draw in draws]), self.recipe)
        return [replace(draw, level=level) for draw, level in zip(draws, levels.tolist(), strict=True)]


def _share_one_gradient_buffer(parameters: list[nn.Parameter]) -> Tensor:
    """Zeroing and summing across workers become one operation each, and Lion's kernel sees fixed addresses."""
    buffer = parameters[0].new_zeros(sum(parameter.numel() for parameter in parameters))
    for parameter, view in zip(parameters, buffer.split([parameter.numel() for parameter in parameters]), strict=True):
        parameter.grad = view.view_as(parameter)
    return buffer
