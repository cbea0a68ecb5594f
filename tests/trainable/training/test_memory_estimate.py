"""The memory estimate, and what `check` and `init` make of it."""

import re

import pytest

from benchmarks import random_models
from search.config.card import Card
from tests.support import tiny
from trainable.training.memory_estimate import Footprint
from trainable.training.step import step_alone


@pytest.mark.parametrize("family", ["ddpm", "edit", "sdxl", "sd3", "flux"])
def test_the_estimate_counts_the_bytes_that_a_loaded_model_and_its_trial_hold(worker, family):
    def estimated_and_held(**train):
        loaded, recipe = worker(family, train={"mixed_precision": "bf16"} | train)
        with loaded.warm.training(recipe) as (_, trainer):
            step_alone(trainer, range(1))
            moments = [each for state in trainer.optimizer.state.values() for each in state.values() if each.dim()]
            tensors = [*loaded.warm.model.denoiser.state_dict().values(), trainer.gradients, *moments]
            held = sum(tensor.nbytes for tensor in tensors)
        return Footprint(loaded.warm.setup.model, 16).phases(recipe, False)["training"], held

    # A pass's activations are the same in all three, so they drop out of the differences.
    plain, quantised, lion = (estimated_and_held(**each) for each in ({}, {"quantize": "nf4"}, {"optimizer": "lion"}))
    for other in (quantised, lion):
        assert plain[0] - other[0] == pytest.approx(plain[1] - other[1], rel=0.05) and other[1] < plain[1] < plain[0]


@pytest.mark.slow
def test_init_fits_flux_to_the_card_and_check_names_the_same_keys(cli, tmp_path, monkeypatch):
    def plug_in(gib):
        for module in ("search.config.card", "search.output.terminal.needs"):
            monkeypatch.setattr(f"{module}.find_card", lambda: Card("card", gib * 2**30, "bf16"))

    plug_in(24)
    cli(
        "init",
        random_models.save_hollow("flux", tmp_path / "flux"),
        tiny.pictures(tmp_path / "images"),
        "--prompt",
        "a",
    )
    [chosen] = re.findall(r"quantize: (\w+)", (tmp_path / "images.yaml").read_text())
    assert f"would fit with `quantize: {chosen}` under" in cli("check", "images.yaml", "--set", "train.quantize=none")
    assert "too little" not in cli("check", "images.yaml")
