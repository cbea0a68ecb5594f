"""The memory estimate."""

import pytest

from tests.support.plans import plan_of
from trainable.config import Recipe
from trainable.training.memory_estimate import memory_estimate


@pytest.mark.parametrize("family", ["ddpm", "edit", "sdxl", "sd3", "flux"])
def test_the_memory_estimate_follows_the_recipe(sweep_file, family):
    source = plan_of(sweep_file(family)).model
    recipes = [
        {"mixed_precision": "bf16", "gradient_checkpointing": True},
        {"mixed_precision": "bf16"},
        {},
        {"method": "full"},
    ]
    estimates = [memory_estimate(source, Recipe(**recipe), 16) for recipe in recipes]
    assert estimates == sorted(set(estimates))
