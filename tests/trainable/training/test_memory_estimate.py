"""The memory estimate, and what `check` and `init` make of it."""

import re
from itertools import chain

import pytest

from benchmarks import random_models
from search.planning.card import Card
from search.sweep_file.reader import read_sweep_file
from tests.support import tiny, tiny_video
from trainable.models.stored_layers import StoredLinear, stored_weight
from trainable.registry.families import FAMILIES
from trainable.training.memory_estimate import Footprint
from trainable.training.step import step_alone


@pytest.mark.parametrize("family", ["ddpm", "edit", "sdxl", "sd3", "flux"])
def test_the_estimate_counts_the_bytes_that_a_loaded_model_and_its_trial_hold(worker, family):
    def estimated_and_held(**train):
        loaded, recipe = worker(family, train={"mixed_precision": "bf16"} | train)
        with loaded.warm.training(recipe) as (_, trainer):
            step_alone(trainer, range(1))
            moments = [each for state in trainer.optimizer.state.values() for each in state.values() if each.dim()]
            denoiser = loaded.warm.model.denoiser
            stored = [stored_weight(layer) for layer in denoiser.modules() if isinstance(layer, StoredLinear)]
            tensors = [*denoiser.state_dict().values(), *chain(*stored), trainer.gradients, *moments]
            held = sum(tensor.nbytes for tensor in tensors)
        return Footprint(loaded.warm.setup.model, 16).phases(recipe, False)["training"], held

    # A pass's activations are the same in all three, so they drop out of the differences.
    plain, quantised, lion = (estimated_and_held(**each) for each in ({}, {"quantize": "nf4"}, {"optimizer": "lion"}))
    for other in (quantised, lion):
        assert plain[0] - other[0] == pytest.approx(plain[1] - other[1], rel=0.05) and other[1] < plain[1] < plain[0]


@pytest.mark.parametrize("family", FAMILIES)
def test_check_gives_every_familys_memory(tiny_sweep, cli, family):
    assert re.search(r"Memory +about \d+ MiB a GPU", cli("check", tiny_sweep(family, samples={"count": 0})))


@pytest.fixture
def init_on_a_card(cli, tmp_path, monkeypatch):
    """Runs `init` for a model of full size, and returns the file that it writes."""

    def init(family, free_gib, has_bf16=True):
        for module in ("search.planning.fit_to_the_card", "search.output.terminal.needs"):
            monkeypatch.setattr(f"{module}.find_card", lambda: Card("card", int(free_gib * 2**30), has_bf16))
        model = random_models.save_hollow(family, tmp_path / family)
        assert "too large" not in cli("init", model, tiny.pictures(tmp_path / "images"), "--prompt", "a")
        return read_sweep_file(tmp_path / "images.yaml")

    return init


@pytest.mark.slow
def test_init_fits_flux_to_a_small_card_and_checks_advice_helps(init_on_a_card, cli):
    def check(**train):
        changes = [word for key, value in train.items() for word in ("--set", f"train.{key}={value}")]
        return cli("check", "images.yaml", "--set", "samples.prompt_model=none", *changes)

    file = init_on_a_card("flux", 7.5)
    assert file.train.offload_blocks and max(file.values_of("lora_rank")) == 16 and "too little" not in check()
    advice = f"would fit with `quantize: nf4` and `offload_blocks: {file.train.offload_blocks}` under"
    assert advice in check(quantize="none", offload_blocks=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "free_gib", "has_bf16", "expected"),
    [
        ("sdxl", 23, True, (False, "none", "bf16")),
        ("sdxl", 14.5, False, (True, "none", "fp16")),
        ("qwen_image", 79, False, (True, "none", "bf16")),
    ],
)
def test_init_takes_the_fastest_settings_that_fit(init_on_a_card, family, free_gib, has_bf16, expected):
    train = init_on_a_card(family, free_gib, has_bf16).train
    assert (train.gradient_checkpointing, train.quantize, train.mixed_precision) == expected


@pytest.mark.slow
def test_init_gives_up_a_rank_before_it_offloads_and_its_advice_on_frames_helps(cli, tmp_path, monkeypatch):
    model, clips = (
        random_models.save_hollow("wan", tmp_path / "wan"),
        tiny_video.clips(tmp_path / "clips", 2, frames=33),
    )

    def init(free_gib):
        for module in ("search.planning.fit_to_the_card", "search.output.terminal.needs"):
            monkeypatch.setattr(f"{module}.find_card", lambda: Card("card", int(free_gib * 2**30), True))
        said = cli("init", model, clips, "--prompt", "a", "--output", f"{free_gib}.yaml")
        return said, read_sweep_file(tmp_path / f"{free_gib}.yaml")

    _, file = init(25)
    assert (file.train.offload_blocks, max(file.values_of("lora_rank"))) == (0, 32)
    said, file = init(20)
    frames = re.search(r"set data.frames to (\d+)", said)[1]
    check = ["check", "20.yaml", "--set", "samples.prompt_model=none", "--set", "train.offload_blocks=0"]
    assert file.train.offload_blocks and f"`frames: {frames}` under data" in cli(*check)
    assert "free for a trial" not in cli(*check, "--set", f"data.frames={frames}")
