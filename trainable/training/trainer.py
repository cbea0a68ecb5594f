"""The training step. There is only this one."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils.memory import release_memory, should_reduce_batch_size
from torch import Tensor, nn

from trainable.cache.encodings import Cache, same_size_runs
from trainable.config import Recipe
from trainable.data.order import Draw, Order, seed_of
from trainable.models.model import Model
from trainable.optim import optimizer_code, parameter_groups
from trainable.optim.average import MovingAverage
from trainable.optim.first_update import FirstUpdate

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
    ) -> None:
        self.parameters, self.recipe, self.cache, self.order, self.prior = parameters, recipe, cache, order, prior
        self.model, self.accelerator = model, accelerator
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

    def step(self, examples: range, rate_factor: float) -> Step:
        """One optimizer step over these example numbers, of which each worker takes a share."""
        accelerator, optimizer = self.accelerator, self.optimizer
        for group in optimizer.param_groups:
            group["lr"] = group["peak_lr"] * rate_factor

        totals = accelerator.reduce(self._backward_within_memory(examples), "sum")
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
        """Inside it, the weights are the ones to score and save."""
        with self.optimizer_code.evaluating(self.optimizer.optimizer), self.average.in_place():
            yield

    def _backward(self, examples: range) -> Tensor:
        """Accumulates this worker's gradients. Returns a column an example: objective, loss, level, failure."""
        accelerator, recipe = self.accelerator, self.recipe
        mine = slice(accelerator.process_index, None, accelerator.num_processes)
        totals = torch.zeros(4, len(examples), device=accelerator.device)
        self.gradients.zero_()
        for order, weight in ((self.order, 1.0), (self.prior, recipe.prior_loss_weight)):
            if order is None or not weight or not examples[mine]:
                continue
            results = []
            for draws in same_size_runs(self._draws(order, examples[mine]), self.micro_batch):
                batch = self.cache.batch(draws, recipe)
                with accelerator.autocast():
                    losses = self.model.losses(batch, recipe)
                # Dividing by the whole step's size makes any split into micro-batches and workers add up alike.
                objective = losses * self.model.process.weights(batch.levels, recipe) * weight / len(examples)
                accelerator.backward(objective.sum())
                results.append(torch.stack([objective, losses, batch.levels]).detach())
            rows = 3 if order is self.order else 1  # class images count toward the objective alone
            totals[:rows, mine] += torch.cat(results, dim=1)[:rows]
        return totals

    def _draws(self, order: Order, numbers: range) -> list[Draw]:
        draws = [order.draw(n) for n in numbers]
        levels = self.model.process.training_levels(torch.tensor([draw.level for draw in draws]), self.recipe)
        return [replace(draw, level=level) for draw, level in zip(draws, levels.tolist(), strict=True)]

    def _backward_within_memory(self, examples: range) -> Tensor:
        """Halves the micro-batch until it fits. A worker that can't fit one image flags it, so all stop together."""
        while True:
            torch.manual_seed(seed_of(self.order.seed, examples.start, self.accelerator.process_index))  # for dropout
            self.dropouts.train()
            try:
                return self._backward(examples)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
            finally:
                self.dropouts.eval()
            release_memory()
            if self.micro_batch == 1:
                return torch.ones(4, len(examples), device=self.accelerator.device)
            self.micro_batch //= 2


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or should_reduce_batch_size(error)


def _share_one_gradient_buffer(parameters: list[nn.Parameter]) -> Tensor:
    """Zeroing and summing across workers become one operation each, and Lion's kernel sees fixed addresses."""
    buffer = parameters[0].new_zeros(sum(parameter.numel() for parameter in parameters))
    for parameter, view in zip(parameters, buffer.split([parameter.numel() for parameter in parameters]), strict=True):
        parameter.grad = view.view_as(parameter)
    return buffer
