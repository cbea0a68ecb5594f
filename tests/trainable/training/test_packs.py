"""Trials that share a worker's passes, each against its own run alone."""

import pytest
import torch

from tests.support.plans import finish
from tests.trainable.training.test_trial import limit_memory
from trainable.messages import Failure, TrainJob
from trainable.registry.families import FAMILIES
from trainable.training.step import optimizer_step, step, step_alone
from trainable.training.trainer import StepRequest

PACKED = {"resources": {"trials_per_worker": 4}}
UNLIKE = [
    {"lora_rank": 2, "batch_size": 3, "lora_targets": "all", "learning_rate": 2e-3},
    {"lora_rank": 8, "lora_alpha": 2, "optimizer": "lion", "learning_rate": 1e-3, "seed": 3, "ema_decay": 0.5},
    {"batch_size": 4, "micro_batch_size": 2, "snr_gamma": 1, "lr_scheduler": "cosine"},
]


def together(worker, jobs, apart=1):
    """Each job joins so many steps after the one before. Rerequests their last replies."""
    by_folder, waiting, last, replies, steps = {job.folder: job for job in jobs}, list(jobs), {}, {}, 0
    while waiting or replies or worker.is_busy:
        last |= replies
        going_on = [by_folder[folder] for folder, reply in replies.items() if reply.status == "running"]
        going_on += [waiting.pop(0)] if waiting and steps % apart == 0 else []
        replies = {folder: reply for job in going_on for folder, reply in worker.start(job, by_folder).items()}
        replies |= worker.work() if worker.is_busy else {}
        steps += 1
    return [last[job.folder] for job in jobs]


def scores(progress):
    return [each.score for each in progress.evaluations]


@pytest.fixture
def unlike_trials(worker, tmp_path):
    """A worker that packs, their jobs, and the scores that each gets alone."""
    alone, recipe = worker("sd")
    recipes = [recipe.model_copy(update=each) for each in UNLIKE]
    expected = [scores(finish(alone, each, tmp_path / f"alone-{n}")) for n, each in enumerate(recipes)]
    jobs = [TrainJob(each, tmp_path / str(number)) for number, each in enumerate(recipes)]
    return worker("sd", **PACKED)[0], jobs, [pytest.approx(each, abs=2e-5) for each in expected]


def test_each_scores_as_it_does_alone_even_beside_a_nan(unlike_trials, tmp_path):
    worker, jobs, expected = unlike_trials
    doomed = TrainJob(jobs[0].recipe.model_copy(update={"learning_rate": 1e30}), tmp_path / "doomed")
    rows = []
    with worker.warm.model.denoiser.register_forward_pre_hook(
        lambda _, given: rows.append(len(given[0]) * torch.is_grad_enabled())
    ):
        *ended, diverged = together(worker, [*jobs, doomed])
    assert [scores(each) for each in ended] == expected and max(rows) == 3 + 2 + 2 + 3
    assert diverged.status == "diverged" and "nan" in diverged.reason and not worker.trials


def test_a_pack_that_doesnt_fit_goes_on_in_smaller_ones(unlike_trials):
    worker, jobs, expected = unlike_trials
    with limit_memory(worker.warm.model, 2):
        assert [scores(each) for each in together(worker, jobs)] == expected


def test_an_error_fails_only_the_trial_that_it_came_from(unlike_trials, monkeypatch):
    worker, jobs, expected = unlike_trials
    monkeypatch.setattr(
        "trainable.training.step.optimizer_step",
        lambda request, totals: 1 / (request.trainer.recipe != jobs[1].recipe) and optimizer_step(request, totals),
    )
    first, failure, third = together(worker, jobs)
    assert [scores(first), scores(third)] == expected[::2]
    assert worker.largest_pack == 4 and isinstance(failure, Failure) and "ZeroDivisionError" in failure.reason


@pytest.mark.parametrize("family", [name for name, family in FAMILIES.items() if family.keeps_rows_apart])
def test_in_every_layer_of_a_family_a_trial_gets_its_own_gradients(worker, family):
    loaded, recipe = worker(family, **PACKED)
    denoiser, kinds = loaded.warm.model.denoiser, torch.nn.Linear | torch.nn.Conv2d
    everywhere = {"lora_targets": [name for name, layer in denoiser.named_modules() if isinstance(layer, kinds)]}
    recipes = [recipe.model_copy(update=everywhere | {"seed": seed, "gradient_checkpointing": True}) for seed in (0, 1)]
    with loaded.warm.training(recipes[0]) as (_, one), loaded.warm.training(recipes[1]) as (_, other):
        requests = [StepRequest(one, range(1), 0), StepRequest(other, range(2), 0)]
        step([request._replace(rate_factor=1) for request in requests])  # or half of the gradients would be zero
        step(requests)
        packed = [request.trainer.gradients.clone() for request in requests]
        for request, gradients in zip(requests, packed, strict=True):
            step_alone(*request)
            assert (request.trainer.gradients - gradients).norm() < 1e-3 * gradients.norm()
