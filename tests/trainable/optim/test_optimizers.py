"""Every optimizer in a trial, and the moving average."""

import pytest
import torch
import transformers
from safetensors.torch import load_file

from tests.support.plans import finish
from tests.trainable.training.test_trial import assert_identical, state
from trainable.config import Recipe
from trainable.messages import TrainJob
from trainable.optim import optimizer_code

WEIGHTS = "pytorch_lora_weights.safetensors"


@pytest.mark.parametrize(
    "train",
    [
        {"optimizer": "prodigy", "learning_rate": 1},
        {"optimizer": "adamw_schedule_free"},
        {"optimizer": "adafactor"},
        {"optimizer": "muon"},
        {"ema_decay": 0.9, "lora_variant": "dora", "noise_offset": 0.1},
    ],
)
def test_it_learns_resumes_exactly_and_saves_what_it_scored(worker, tmp_path, train, capsys):
    loaded, recipe = worker(train=train | {"warmup_images": 4}, search={"max_images": 32, "validate_every": 16})
    straight = finish(loaded, recipe, tmp_path / "straight")
    assert straight.status == "completed" and straight.best.images == 32 and straight.best.score < 1
    loaded.handle(TrainJob(recipe, tmp_path / "resumed"))
    loaded.close_trials()
    assert finish(loaded, recipe, tmp_path / "resumed").evaluations == straight.evaluations
    assert_identical(tmp_path / "resumed", tmp_path / "straight")

    saved, trained = load_file(tmp_path / "straight" / WEIGHTS), state(tmp_path / "straight")
    is_an_average = bool(recipe.ema_decay) or recipe.optimizer_spec.averages
    assert all(torch.equal(saved[name], trained[name]) for name in saved if "lora_B" in name) != is_an_average
    with loaded.warm.training(recipe) as (adapter, _):
        adapter.load(saved)
        assert loaded.warm.validate(recipe).mean() == pytest.approx(straight.best.val_loss, rel=1e-6)
    assert not capsys.readouterr().out


def test_adafactors_rate_is_absolute_as_in_other_trainers():
    torch.manual_seed(0)
    ours, theirs = (torch.zeros(8, 4, requires_grad=True) for _ in range(2))
    recipe = Recipe(optimizer="adafactor", weight_decay=0)
    optimizers = (
        optimizer_code(recipe).build([{"params": [ours], "lr": 1e-3}], recipe),
        transformers.Adafactor([theirs], 1e-3, scale_parameter=False, relative_step=False),
    )
    for _ in range(5):
        ours.grad = theirs.grad = 1e-6 * torch.randn(8, 4)
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours, theirs, atol=1e-7, rtol=1e-4)
