"""Whole sweeps in which some trial leaves the photos' background out."""

import pytest
import torch
from safetensors.torch import load_file

from tests.support import tiny
from tests.support.sweeps import sweep_here
from trainable.errors import InputError

pytestmark = pytest.mark.usefixtures("no_charts")


@pytest.fixture
def tinted_sweep(sweep_file, tmp_path):
    samples = {"likeness_model": str(tiny.dino(tmp_path / "dino")), "likeness_of": "subject", "count": 0}
    return sweep_file("sd", train={"background": "tinted"}, samples=samples)


def test_the_recipe_reproduces_the_winner_where_the_loss_decides_too(tinted_sweep, cli):
    folder = sweep_here(tinted_sweep).folder
    cli("train", folder / "best" / "recipe.yaml")
    name = "best/pytorch_lora_weights.safetensors"
    first, again = load_file(folder / name), load_file(folder.with_name("sweep-best") / name)
    assert all(torch.equal(first[key], again[key]) for key in first)


def test_an_edit_that_would_move_the_subject_is_refused_and_another_edit_of_the_judge_is_not(tinted_sweep):
    sweep_here(tinted_sweep)
    with pytest.raises(InputError, match=r"was subject, which decided what train\.background left out"):
        sweep_here(tinted_sweep, "samples.likeness_of=style")
    assert sweep_here(tinted_sweep, "samples.steps=3").records[0].status == "completed"
