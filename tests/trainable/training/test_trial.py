"""One trial: pairing, warm workers, resume and memory."""

import re
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

from tests.support.plans import finish
from trainable.messages import CHECKPOINT_FILE, TrainJob
from trainable.optim import optimizer_code
from trainable.registry.optimizers import OPTIMIZERS
from trainable.training.step import step_alone

TOKEN = {"method": "textual_inversion", "placeholder_token": "<toy>", "initializer_token": "toy"}


def state(folder):
    return load_file(folder / CHECKPOINT_FILE)


def assert_identical(one, other):
    torch.testing.assert_close(state(one), state(other), rtol=0, atol=0)


@pytest.mark.parametrize("train", [{"lora_dropout": 0.1}, {"method": "full", "learning_rate": 1e-3}, TOKEN])
@pytest.mark.slow
def test_a_trial_is_the_same_first_or_last_in_a_warm_worker(worker, tmp_path, train):
    loaded, recipe = worker("sd", train=train, data={"prompt": "a <toy>"})
    first = finish(loaded, recipe, tmp_path / "first")
    others = {
        "learning_rate": 10,
        "optimizer": "lion",
        "gradient_checkpointing": True,
        "train_text_encoder": recipe.method == "lora",
    }
    finish(loaded, recipe.model_copy(update=others), tmp_path / "wild")
    loaded.handle(TrainJob(recipe.model_copy(update={"lora_rank": 2, "seed": 5}), tmp_path / "pruned"))
    assert finish(loaded, recipe, tmp_path / "last").evaluations == first.evaluations
    assert_identical(tmp_path / "first", tmp_path / "last")


@pytest.mark.parametrize(
    "change", [{"batch_size": 1}, {"batch_size": 3, "snr_gamma": 1}, {"batch_size": 8, "train_text_encoder": True}]
)
def test_rate_zero_scores_exactly_one(worker, tmp_path, change):
    loaded, recipe = worker("sd", train={"learning_rate": 0} | change)
    progress = finish(loaded, recipe, tmp_path)
    assert [(evaluation.images, evaluation.score) for evaluation in progress.evaluations] == [(8, 1.0), (16, 1.0)]
    assert progress.status == "completed"


def test_batch_four_equals_two_by_two_accumulated(worker, tmp_path):
    loaded, recipe = worker(train={"batch_size": 4, "lr_scheduler": "cosine", "warmup_images": 6})
    whole = finish(loaded, recipe, tmp_path / "whole")
    halves = finish(loaded, recipe.model_copy(update={"micro_batch_size": 2}), tmp_path / "halves")
    assert halves.best.score == pytest.approx(whole.best.score, abs=1e-6) and whole.best.score < 0.999
    assert [point.learning_rate for point in halves.curve] == [point.learning_rate for point in whole.curve]
    torch.testing.assert_close(state(tmp_path / "halves"), state(tmp_path / "whole"), atol=1e-4, rtol=1e-3)


def test_gradients_are_clipped(worker):
    loaded, recipe = worker(train={"max_grad_norm": 1e-4})
    with loaded.warm.training(recipe) as (_, trainer):
        assert step_alone(trainer, range(2)).grad_norm > 1e-3
        assert trainer.gradients.norm() == pytest.approx(1e-4, rel=0.01)


@pytest.mark.parametrize(
    "train",
    [
        {"lora_dropout": 0.2, "amsgrad": True},
        {"optimizer": "lion", "learning_rate": 1e-3},
        {"method": "full", "learning_rate": 1e-3},
        TOKEN,
    ],
)
def test_a_resumed_trial_is_bit_identical(worker, tmp_path, train):
    sections = {
        "train": train | {"lr_scheduler": "one_cycle", "batch_size": 3},
        "data": {"prompt": "a <toy>", "random_flip": True},
    }
    loaded, recipe = worker("sd", **sections)
    straight = finish(loaded, recipe, tmp_path / "straight")
    assert loaded.handle(TrainJob(recipe, tmp_path / "resumed")).images_seen == 8
    resumed = finish(worker("sd", **sections)[0], recipe, tmp_path / "resumed")
    assert (resumed.evaluations, resumed.curve) == (straight.evaluations, straight.curve)
    assert_identical(tmp_path / "resumed", tmp_path / "straight")


def limit_memory(model, images):
    def check(_, inputs):
        if torch.is_grad_enabled() and len(inputs[0]) > images:
            raise torch.OutOfMemoryError("CUDA out of memory.")

    return model.denoiser.register_forward_pre_hook(check)


def test_out_of_memory_halves_the_micro_batch_and_keeps_the_result(worker, tmp_path):
    loaded, recipe = worker(train={"batch_size": 8})
    roomy = finish(loaded, recipe, tmp_path / "roomy")
    with limit_memory(loaded.warm.model, 2):
        assert finish(loaded, recipe, tmp_path / "tight").best.score == pytest.approx(roomy.best.score, abs=1e-6)
    with limit_memory(loaded.warm.model, 0):
        assert loaded.handle(TrainJob(recipe, tmp_path / "none")).status == "out_of_memory"
    assert finish(loaded, recipe, tmp_path / "after").evaluations == roomy.evaluations


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_a_repeated_first_update_is_caught_at_step_one(worker, tmp_path, monkeypatch, optimizer):
    rate = 1 if OPTIMIZERS[optimizer].finds_its_rate else 7e-7
    loaded, recipe = worker(train={"optimizer": optimizer, "learning_rate": rate, "warmup_images": 4})
    assert finish(loaded, recipe, tmp_path / "sound").status == "completed"
    code = optimizer_code(recipe)

    def faulty(*arguments, **options):
        built = code.build(*arguments, **options)
        step = built.step
        built.step = lambda closure=None: (step(), step())
        return built

    monkeypatch.setattr(f"trainable.optim.{optimizer}.CODE", replace(code, build=faulty))
    progress = finish(loaded, recipe, tmp_path / "faulty")
    assert (progress.status, progress.images_seen) == ("diverged", 2)
    assert re.match(r"The first update was (2|1\.[5-9]\d*) times", progress.reason)


def test_a_diverged_trial_keeps_its_last_good_adapter(worker, tmp_path):
    loaded, recipe = worker()
    loaded.handle(TrainJob(recipe, tmp_path))
    good = (tmp_path / "pytorch_lora_weights.safetensors").read_bytes()
    with loaded.warm.model.denoiser.conv_out.register_forward_hook(lambda _, __, output: output * torch.nan):
        progress = finish(loaded, recipe, tmp_path)
    assert progress.status == "diverged" and progress.reason.startswith("The loss became nan at 10 images. Lower")
    assert (tmp_path / "pytorch_lora_weights.safetensors").read_bytes() == good


def test_out_of_memory_before_the_fp16_scaler_has_run(worker, tmp_path):
    loaded, recipe = worker(train={"mixed_precision": "fp16"})
    with limit_memory(loaded.warm.model, 0):
        assert loaded.handle(TrainJob(recipe, tmp_path)).status == "out_of_memory"


def test_kaimings_start_is_torchs_own_for_a_linear_layer(worker):
    loaded, recipe = worker(train={"lora_init": "kaiming", "lora_rank": 64})
    with loaded.warm.training(recipe) as (adapter, _):
        downs = [each * each.shape[1] ** 0.5 for name, each in adapter.parameters.items() if "lora_A" in name]
        assert not any(each.any() for name, each in adapter.parameters.items() if "lora_B" in name)
    values = torch.cat([each.flatten() for each in downs])
    assert 0.99 < values.abs().max() <= 1 and values.std().item() == pytest.approx(3**-0.5, rel=0.05)
