"""What one trial brings to the training step: its examples, its gradients and its optimizer."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple, cast

import torch
from accelerate import Accelerator
from torch import Tensor, nn

from trainable.cache.encodings import Cache, Row
from trainable.config import Recipe
from trainable.data.order import Draw, Order, seed_of
from trainable.methods import Adapter, Switchable
from trainable.methods.bypass import routed
from trainable.models.model import Batch, Model
from trainable.optim import optimizer_code, parameter_groups
from trainable.optim.average import MovingAverage
from trainable.training.background import SubjectMasks, with_its_subject_marked

_LARGEST_DEFAULT_MICRO_BATCH = 32


class StepRequest(NamedTuple):
    """What one trial asks of a training step."""

    trainer: "Trainer"
    examples: range  # their numbers in the trial's order
    rate_factor: float  # of the peak learning rate


def make_accelerator(recipe: Recipe, use_gpu: bool) -> Accelerator:
    """An accelerator in the recipe's precision, with a gradient scaler of its own under fp16."""
    accelerator = Accelerator(mixed_precision=recipe.mixed_precision, cpu=not (use_gpu and torch.cuda.is_available()))
    if recipe.mixed_precision == "fp16" and accelerator.scaler is None:  # on CPU, accelerate ignores fp16
        accelerator.native_amp, accelerator.scaler = True, torch.amp.GradScaler("cpu")
    return accelerator


class Trainer:
    """One trial's weights, gradients, optimizer and order of examples. `step` moves it."""

    def __init__(
        self,
        model: Model,
        adapter: Adapter,
        recipe: Recipe,
        cache: Cache,
        order: Order,
        prior: Order | None,
        accelerator: Accelerator,
        subject_masks: SubjectMasks,
    ) -> None:
        parameters = adapter.parameters
        self.parameters, self.recipe, self.cache, self.order, self.prior = parameters, recipe, cache, order, prior
        self.model, self.accelerator, self.bypass = model, accelerator, adapter.bypass
        self.adapter, self.subject_masks = adapter, subject_masks
        self.prefetched: dict[Draw, Row] = {}
        self.optimizer_code = optimizer_code(recipe)
        self.optimizer = accelerator.prepare_optimizer(
            self.optimizer_code.build(parameter_groups(parameters, recipe), recipe)
        )
        if accelerator.scaler:  # it starts on first use, which a worker with no part in a small batch never makes
            accelerator.scaler.scale(torch.zeros((), device=accelerator.device))
        self.average = MovingAverage(parameters.values(), recipe.ema_decay)
        self.gradients = _one_gradient_buffer(list(parameters.values()))
        if self.bypass:
            self.bypass.write_gradients_to(self.gradients)
        self.micro_batch_size = min(recipe.batch_size, recipe.micro_batch_size or _LARGEST_DEFAULT_MICRO_BATCH)
        self._with_dropout = nn.ModuleList()
        if recipe.lora_dropout:
            for part in (part for part in model.parts.values() if isinstance(part, nn.Module)):
                self._with_dropout.extend(layer for layer in part.modules() if hasattr(layer, "lora_dropout"))

    def for_this_worker(self, examples: range) -> range:
        """The example numbers of a step that fall to this worker."""
        return examples[self.accelerator.process_index :: self.accelerator.num_processes]

    def draws(self, order: Order, numbers: range) -> list[Draw]:
        """These examples of an order, each at the noise level that the recipe trains it at."""
        draws = [order.draw(number) for number in numbers]
        levels = self.model.process.training_levels(torch.tensor([draw.level for draw in draws]), self.recipe)
        return [replace(draw, level=level) for draw, level in zip(draws, levels.tolist(), strict=True)]

    def rows(self, draws: list[Draw]) -> list[Row]:
        """The encoded examples for these draws."""
        return [self.prefetched.get(draw) or self._load(draw) for draw in draws]

    def prefetch(self, examples: range) -> None:
        """Reads the first micro-batch of the step after this one."""
        following = range(examples.stop, examples.stop + self.recipe.batch_size)
        first = self.for_this_worker(following)[: self.micro_batch_size]
        self.prefetched = {draw: self._load(draw) for draw in self.draws(self.order, first)}

    def base_prediction(self, batch: Batch) -> Tensor:
        """What the denoiser would answer without this trial's adapter."""
        with torch.no_grad(), cast(Switchable, self.adapter).switched_off(), self.accelerator.autocast():
            prediction, _ = self.model.predict(batch, self.recipe)
        return prediction

    def scaled(self, objective: Tensor) -> Tensor:
        """The objective as it is differentiated: under fp16, times the scaler's factor."""
        return self.accelerator.scaler.scale(objective) if self.accelerator.scaler else objective

    def clip_gradients(self) -> Tensor:
        """Shortens them to the recipe's `max_grad_norm`, and returns the norm that they had."""
        self.accelerator.unscale_gradients(self.optimizer)
        norm: Tensor = torch.linalg.vector_norm(self.gradients)
        if longest := self.recipe.max_grad_norm:
            self.gradients.mul_((longest / (norm + 1e-6)).clamp(max=1))  # as torch's clip_grad_norm_ has it
        return norm

    @contextmanager
    def dropping_out(self, examples: range) -> Iterator[None]:
        """Inside it, a LoRA's dropout is on, seeded for this step. The frozen model runs as it will when sampling."""
        if self._with_dropout:
            torch.manual_seed(seed_of(self.order.seed, examples.start, self.accelerator.process_index))
        self._with_dropout.train()
        try:
            yield
        finally:
            self._with_dropout.eval()

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Inside it, the model has this trial's adapter, with the weights to score and save."""
        with (
            self.optimizer_code.evaluating(self.optimizer.optimizer),
            self.average.in_place(),
            routed([self.bypass] if self.bypass else [], [1]),
        ):
            yield

    def _load(self, draw: Draw) -> Row:
        return with_its_subject_marked(self.cache.load(draw, self.recipe), draw, self.subject_masks, self.recipe)


def _one_gradient_buffer(parameters: list[nn.Parameter]) -> Tensor:
    """Zeroing and summing across workers become one operation each, and Lion's kernel sees fixed addresses."""
    buffer = parameters[0].new_zeros(sum(parameter.numel() for parameter in parameters))
    for parameter, view in zip(parameters, buffer.split([parameter.numel() for parameter in parameters]), strict=True):
        parameter.grad = view.view_as(parameter)
    return buffer
