"""`train`: one recipe, in this process."""

import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

from tests.support.sweeps import assert_mlflow_matches, rows
from trainable.messages import CHECKPOINT_FILE


def state(folder):
    return load_file(folder / CHECKPOINT_FILE)


def assert_identical(one, other):
    torch.testing.assert_close(state(one), state(other), rtol=0, atol=0)


@pytest.mark.parametrize("text", [False, True])
@pytest.mark.slow
@pytest.mark.thorough
def test_fp16_with_8_bit_adam_resumes_exactly_in_a_new_process(sweep_file, cli, tmp_path, text):
    """Case C. At this rank, the adapter's tensors are large enough for bitsandbytes to quantise their state."""
    train = {
        "mixed_precision": "fp16",
        "optimizer": "adamw_8bit",
        "batch_size": 4,
        "micro_batch_size": 1,
        "lora_rank": 128,
    }
    train |= {"gradient_checkpointing": True, "train_text_encoder": text, "learning_rate": 1e-3}
    path = sweep_file("sdxl", train=train, search={"max_images": 32, "min_images": 16})
    cli("train", path, "--set", "name=straight")
    cli("train", path, "--set", "search.max_images=16")
    done = subprocess.run([sys.executable, "-m", "search", "train", path], capture_output=True, text=True, cwd=tmp_path)
    assert "trial 0 resumed" in done.stdout, done.stdout + done.stderr
    resumed, straight = (tmp_path / "results" / name for name in ("sweep", "straight"))
    assert_identical(resumed / "trials" / "0000", straight / "trials" / "0000")
    assert {tensor.dtype for tensor in state(resumed / "trials" / "0000").values()} == {torch.float32, torch.uint8}
    assert float(rows(resumed)[0]["score"]) < 1


@pytest.mark.slow
def test_a_single_recipe_trains_on_only_on_a_constant_schedule(sweep_file, cli, tmp_path):
    cli("train", path := sweep_file())
    assert "resumed" in cli("train", path, "--set", "search.max_images=32")
    cli("train", path, "--set", "search.max_images=32", "--set", "name=straight")
    raised, straight = (rows(tmp_path / "results" / name)[0] for name in ("sweep", "straight"))
    assert (raised["images_seen"], raised["score"]) == ("32", straight["score"])
    assert_mlflow_matches(tmp_path / "results" / "sweep")
    cli("train", path := sweep_file(name="decays", train={"lr_scheduler": "cosine"}))
    assert "search.max_images: was 16" in cli("train", path, "--set", "search.max_images=32", status=2)
