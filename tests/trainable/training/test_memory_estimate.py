"""The memory estimate, and what `check` and `init` make of it."""

import re

import pytest

from benchmarks import random_models
from search.config.card import Card
from tests.support import tiny
from tests.support.plans import plan_of
from trainable.config import Recipe
from trainable.training.memory_estimate import Footprint


@pytest.mark.parametrize("family", ["ddpm", "edit", "sdxl", "sd3", "flux"])
def test_the_estimate_follows_the_recipe(tiny_sweep, family):
    footprint = Footprint(plan_of(tiny_sweep(family)).model, 16)
    recipes = [{"mixed_precision": "bf16", "quantize": "nf4"}, {"mixed_precision": "bf16"}, {}, {"method": "full"}]
    estimates = [footprint.phases(Recipe(**recipe), False)["training"] for recipe in recipes]
    assert estimates == sorted(set(estimates))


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
