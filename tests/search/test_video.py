"""A sweep on clips, from `init` to its exports and their ranking."""

import base64
import io
import re

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import search
from search.driver import make_plan
from search.store.files import Store
from search.store.results import Results
from search.sweep_file.reader import read_sweep_file
from search.tools.pick.voting import Voting
from tests.support import tiny
from tests.support.sweeps import mlflow_runs, rows, sweep_here
from tests.support.tiny_video import clips

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_charts")]


def test_two_experts_on_photos_and_clips(sweep_file, cli, model, tmp_path, one_set_of_seeds):
    tiny.pictures(clips(tmp_path / "clips", 3), 2)
    samples = {"count": 2, "steps": 3, "likeness_model": str(tiny.dino(tmp_path / "dino"))}
    sections = {"data": {"path": "clips", "frames": 5}, "train": {"lora_targets": "attention+ff"}, "samples": samples}
    path = sweep_file("wan-experts", space={"learning_rate": [0.03]}, search={"objective": "pictures"}, **sections)
    sweep = sweep_here(path)
    winner = search.load("sweep").winner
    record = sweep.records[winner.trial]

    report = (sweep.folder / "report.html").read_text()
    shown = [Image.open(io.BytesIO(base64.b64decode(found))) for found in re.findall('webp;base64,([^"]*)', report)]
    assert [picture.n_frames for picture in shown].count(5) >= 3 * 2 and "<dt>motion</dt>" in report
    voting = Voting(Store(sweep.folder))
    assert Image.open(voting.pictures[voting.state()["pair"]["left"]]).n_frames == 5
    client, _ = mlflow_runs(sweep.folder)
    run = rows(sweep.folder)[winner.trial]["mlflow_run_id"]
    assert Image.open(client.download_artifacts(run, "clips/samples.gif", str(tmp_path))).n_frames == 5

    pipeline = tiny.stock(model("wan-experts"))

    def distance():
        options = {"height": 16, "width": 16, "num_frames": 5, "num_inference_steps": 3, "output_type": "pil"}
        [frames] = pipeline("a sks toy", generator=torch.manual_seed(0), **options).frames
        with Image.open(sweep.samples(record)[0]) as ours:
            return np.abs(np.array(frames[0], int) - np.array(ours.convert("RGB"))).max()

    assert distance() > 2
    for format in ("diffusers", "comfyui"):
        said = cli("export", "sweep", "--format", format, "--dtype", "fp32", "--output", f"{format}.safetensors")
        assert f"{format}_high_noise.safetensors and {format}_low_noise.safetensors" in said
        pipeline.load_lora_weights(f"{format}_high_noise.safetensors")
        pipeline.load_lora_weights(f"{format}_low_noise.safetensors", load_into_transformer_2=True)
        assert distance() <= 1
        pipeline = tiny.stock(model("wan-experts"))
    names = load_file("comfyui_low_noise.safetensors").keys()
    assert {
        "diffusion_model.blocks.1.cross_attn.o.lora_A.weight",
        "diffusion_model.blocks.0.ffn.2.lora_B.weight",
    } < names
    assert winner.weights.name.endswith("_high_noise.safetensors") and "load_into_transformer_2=True" in report
    assert "no config for" in cli("export", "sweep", "--format", "ai-toolkit", "--output", "a.yaml", status=2)

    (tmp_path / "unmarked.safetensors").write_bytes((tmp_path / "comfyui_low_noise.safetensors").read_bytes())
    files = [*tmp_path.glob("comfyui_*"), "unmarked.safetensors"]
    assert "Put `high`, `low` or `both` in the file's name" in cli("rank", path, *files, "--set", "name=ranked")
    (tmp_path / "unmarked.safetensors").rename(tmp_path / "for_both.safetensors")
    assert "is judged alone" not in cli("rank", path, "for_both.safetensors", "--set", "name=both")
    on_both = load_file(tmp_path / "results/both/trials/0001/pytorch_lora_weights.safetensors")
    assert {name.partition(".")[0] for name in on_both} == {"transformer", "transformer_2"}
    assert "is judged alone" in cli("rank", path, "comfyui_low_noise.safetensors", "--set", "name=half")
    assert "_high_noise" not in (tmp_path / "results/half/report.html").read_text()
    ranked = load_file(tmp_path / "results/ranked/trials/0001/pytorch_lora_weights.safetensors")
    own = record.recipe.method_spec.at_strength(load_file(sweep.weights(record)), record.strength)
    torch.testing.assert_close(ranked, own)


def test_init_fits_the_length_to_the_shortest_clip_and_a_picture_is_animated(sweep_file, cli, model, tmp_path):
    clips(tmp_path / "clips", 4, frames=11)
    said = cli("init", model("wan_i2v"), "clips", "--prompt", "it drifts")
    assert "data.frames is 9, not the usual 33, because clip-0.mp4 is that short" in said
    assert "  frames: 9 " in (tmp_path / "clips.yaml").read_text()
    edits = {"data.resolution": 16, "search.max_images": 4, "samples.steps": 1, "train.mixed_precision": "no"}
    edits |= {"train.quantize": "none", "samples.likeness_model": tiny.dino(tmp_path / "dino")}
    output = cli("train", "clips.yaml", *(f"--set={key}={value}" for key, value in edits.items()))
    assert "4 clips, cut into 8 pieces" in output and "Its final quality is" in output
    file = read_sweep_file(tmp_path / "clips.yaml", ["data.resolution=16"])
    held_out = make_plan(file, tmp_path / "elsewhere").dataset.validation
    with Image.open(Results.open(Store(tmp_path / "results" / "clips")).starting_picture(0)) as start:
        assert np.array_equal(start, held_out[0].picture().image)
