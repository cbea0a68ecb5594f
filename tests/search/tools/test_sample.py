"""`diffsweep sample`, held against the stock pipeline with the exported files."""

import base64
import io
import re

import numpy as np
import pytest
import torch
from PIL import Image

from tests.support import tiny
from tests.support.sweeps import sweep_here

pytestmark = pytest.mark.usefixtures("no_charts")

TWO_RATES = {"space": {"learning_rate": [0.02]}, "search": {"trials": 2, "scheduler": "none"}}
SAMPLES = {"samples": {"steps": 2, "count": 1}}


def pictures_on(page):
    encoded = re.findall(r'src="data:image/webp;base64,([^"]+)"', page.read_text())
    return [Image.open(io.BytesIO(base64.b64decode(each))) for each in encoded]


def difference(picture, other):
    return np.abs(np.asarray(picture.convert("RGB"), int) - np.asarray(other, int)).max()


def stock_picture(pipeline, prompt, seed):
    generator = torch.Generator().manual_seed(seed)
    return pipeline(prompt, num_inference_steps=2, height=16, width=16, generator=generator).images[0]


def test_rows_are_trials_and_strengths_and_columns_are_prompts_and_seeds(cli, sweep_file, model, tmp_path):
    results = sweep_here(sweep_file("sd", train={"lora_alpha": 9}, **TWO_RATES, **SAMPLES))
    before = {path: path.read_bytes() for path in results.folder.parent.rglob("*") if path.is_file()}
    (tmp_path / "images").rename(tmp_path / "moved")
    rows = ["--trial", 1, "--trial", 0, "--strength", 0, "--strength", 0.5]
    cli("sample", "sweep", "--output", "a.html", "--prompt", "a <b>toy", "--prompt", "a cat", "--seed", 7, *rows)
    page, pictures = (tmp_path / "a.html").read_text(), pictures_on(tmp_path / "a.html")
    assert len(pictures) == 4 * 4 and "a &lt;b&gt;toy" in page and "Trial 1, from " in page
    assert before == {path: path.read_bytes() for path in results.folder.parent.rglob("*") if path.is_file()}

    stock = tiny.stock(model("sd"))
    assert difference(pictures[0], stock_picture(stock, "a <b>toy", 7)) <= 1
    cli("export", "sweep", "--trial", 0, "--strength", 0.5, "--dtype", "fp32", "--output", "half.safetensors")
    stock.load_lora_weights("half.safetensors")
    assert difference(pictures[-1], stock_picture(stock, "a cat", 8)) <= 1 < difference(pictures[-1], pictures[3])


def test_a_stacked_lora_adds_to_the_trial_as_in_diffusers(cli, sweep_file, model, tmp_path):
    other = {"train_text_encoder": True, "lora_targets": "all", "lora_rank": 2}
    sweep_here(sweep_file("sd", name="style", train=other, **SAMPLES))
    sweep_here(sweep_file("sd", **SAMPLES))
    for name in ("sweep", "style"):
        cli("export", name, "--dtype", "fp32", "--output", f"{name}.safetensors")
    cli("sample", "sweep", "--output", "alone.html", "--prompt", "a toy")
    cli("sample", "sweep", "--output", "both.html", "--prompt", "a toy", "--with", "style.safetensors:0.6")

    stock = tiny.stock(model("sd"))
    for name in ("sweep", "style"):
        stock.load_lora_weights(f"{name}.safetensors", adapter_name=name)
    stock.set_adapters(["sweep", "style"], [1, 0.6])
    both, alone = (pictures_on(tmp_path / name)[0] for name in ("both.html", "alone.html"))
    assert difference(both, stock_picture(stock, "a toy", 0)) <= 1 < difference(both, alone)


@pytest.mark.parametrize(
    ("family", "train"),
    [
        ("ddpm", {"method": "full"}),
        ("edit", {}),
        ("flux", {"lora_variant": "lokr"}),
        ("sdxl", {"lora_variant": "dora"}),
    ],
)
def test_by_default_it_draws_the_winner_of_any_kind_of_sweep(cli, sweep_file, tmp_path, family, train):
    sweep_here(sweep_file(family, train=train | {"learning_rate": 1e-4}, data={"validation": 4}, **SAMPLES))
    assert "Drawing 4 samples" in cli("sample", "sweep", "--output", "grid.PNG")
    grid = Image.open(tmp_path / "grid.PNG")
    assert grid.format == "PNG" and grid.width // 192 == 1 + 4


def test_at_a_strength_of_0_a_dora_draws_as_the_base_model(cli, sweep_file, model, tmp_path):
    sweep_here(sweep_file("sd", train={"lora_variant": "dora"}, **SAMPLES))
    cli("sample", "sweep", "--output", "a.html", "--prompt", "a toy", "--count", 1, "--strength", 0, "--strength", 1)
    at_0, at_1 = pictures_on(tmp_path / "a.html")
    assert difference(at_0, stock_picture(tiny.stock(model("sd")), "a toy", 0)) <= 1 < difference(at_0, at_1)


def test_clips_play_in_both_kinds_of_grid(cli, sweep_file, tmp_path):
    sweep_here(sweep_file("wan", data={"frames": 5}, **SAMPLES))
    for name in ("grid.png", "grid.html"):
        cli("sample", "sweep", "--output", name, "--count", 1)
    assert Image.open(tmp_path / "grid.png").n_frames == pictures_on(tmp_path / "grid.html")[0].n_frames == 5


def test_mistakes_are_refused_before_the_model_loads(cli, sweep_file, tmp_path):
    sweep_here(sweep_file("sd", **SAMPLES))
    (tmp_path / "junk.safetensors").write_text("junk")
    for flags, message in [
        (["--output", "a.jpg"], "should end in .png or .html"),
        (["--output", "sweep.yaml"], "exists already"),
        (["--trial", 9], "has no trial 9"),
        (["--strength", "nan"], "--strength goes up to"),
        (["--with", "gone.safetensors:0.5"], "gone.safetensors is no file"),
        (["--with", "junk.safetensors"], "junk.safetensors can't be used"),
        (["--count", 100, *(word for each in range(5) for word in ("--strength", each))], "400 at most"),
    ]:
        output = cli("sample", "sweep", "--output", "a.png", *flags, status=2)
        assert message in output and "Loading" not in output
