"""The training step. There is only this one: a trial that has its worker to itself takes it as a pack of one."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from accelerate.utils.memory import release_memory, should_reduce_batch_size
from torch import Tensor

from trainable.data.order import seed_of
from trainable.training.side_by_side import routed
from trainable.training.trainer import Share, Step, Trainer


class Turn(NamedTuple):
    """What one trial asks of a step."""

    trainer: Trainer
    examples: range
    rate_factor: float


def step(turns: Sequence[Turn]) -> list[Step]:
    """One optimizer step for each trial, from passes of the model that they all share."""
    started = time.perf_counter()
    totals = _backward_within_memory(turns)
    for turn in turns:
        turn.trainer.prefetch(turn.examples)  # a GPU is still busy with what was queued above
    steps = [turn.trainer.update(total, turn.rate_factor) for turn, total in zip(turns, totals, strict=True)]
    seconds_an_image = (time.perf_counter() - started) / sum(len(turn.examples) for turn in turns)
    return [replace(each, seconds=seconds_an_image * len(each.losses)) for each in steps]


def step_alone(trainer: Trainer, examples: range, rate_factor: float = 1.0) -> Step:
    return step([Turn(trainer, examples, rate_factor)])[0]


def _backward(shares: list[Share]) -> None:
    """One pass, forward and back. No example's loss depends on another's, so each gradient reaches only its trial."""
    first, sizes = shares[0].trainer, [len(share.draws) for share in shares]
    batch = first.cache.joined([row for share in shares for row in share.trainer.rows(share.draws)])
    with routed([share.trainer.bypass for share in shares], sizes):
        with first.accelerator.autocast():
            losses = first.model.losses(batch, first.recipe)
        objectives = []
        for share, own, levels in zip(shares, losses.split(sizes), batch.levels.split(sizes), strict=True):
            objective = own * first.model.process.weights(levels, share.trainer.recipe) * share.weight
            share.totals.add_(torch.stack([objective, own, levels]).detach()[: len(share.totals)])
            objectives.append(share.trainer.scaled(objective.sum()))
        torch.autograd.backward(objectives)


def _passes(turns: Sequence[Turn], totals: list[Tensor]) -> list[list[Share]]:
    """A pass takes one micro-batch from each trial, where their images are of one size."""
    passes = defaultdict(list)
    for turn, total in zip(turns, totals, strict=True):
        for number, share in enumerate(turn.trainer.shares(turn.examples, total)):
            passes[number, share.draws[0].example.size].append(share)
    return list(passes.values())


def _backward_within_memory(turns: Sequence[Turn]) -> list[Tensor]:
    """Halves the micro-batches until they fit. Returns, for each trial, a column an example: objective, loss, level,
    failure. A worker that can't fit one image flags it there, so that all stop together."""
    first, accelerator = turns[0], turns[0].trainer.accelerator
    while True:
        totals = [torch.zeros(4, len(turn.examples), device=accelerator.device) for turn in turns]
        for turn in turns:
            turn.trainer.gradients.zero_()
        torch.manual_seed(seed_of(first.trainer.order.seed, first.examples.start, accelerator.process_index))
        first.trainer.dropouts.train()  # which that seeds; a trial with any trains alone
        try:
            for shares in _passes(turns, totals):
                _backward(shares)
            return totals
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
        finally:
            first.trainer.dropouts.eval()
        release_memory()
        if all(turn.trainer.micro_batch == 1 for turn in turns):
            return [total.fill_(1) for total in totals]
        for turn in turns:
            turn.trainer.micro_batch = max(1, turn.trainer.micro_batch // 2)


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or should_reduce_batch_size(error)
