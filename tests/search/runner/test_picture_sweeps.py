"""Whole sweeps in which pictures decide."""

import re
import sys

import diffusers
import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from benchmarks.world.jobs import DEMO
from search.sweep_file.paths import built_in
from search.verdict.decision import decide
from tests.support import ROOT
from tests.support.sweeps import assert_mlflow_matches, mlflow_runs, rows, sweep_here
from trainable.errors import InputError


@pytest.fixture
def own_judge(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield (tmp_path / "my_judge.py").write_text
    sys.modules.pop("my_judge", None)


def drawn_by_stock_diffusers(model, weights, prompts, seeds, **options):
    pipeline = diffusers.DiffusionPipeline.from_pretrained(model)
    pipeline.load_lora_weights(weights)
    return pipeline(prompts, generator=[torch.Generator().manual_seed(seed) for seed in seeds], **options).images


@pytest.mark.slow
@pytest.mark.thorough
def test_the_winner_from_inits_file_draws_the_subject_in_new_places(sweep_file, cli, tmp_path):
    cli("init", "builtin:toybox", "builtin:cat", "--prompt", DEMO.prompt)
    edits = [f"samples.prompts={DEMO.sample_prompts}", "samples.steps=8", "samples.guidance_scale=2.5"]
    short = ["search.trials=3", "search.max_images=480", "space.learning_rate={loguniform: [1e-3, 3e-3]}"]
    sweep = sweep_here(tmp_path / "cat.yaml", *edits, *short)
    weights, prompts = sweep.folder / "best" / "pytorch_lora_weights.safetensors", DEMO.sample_prompts * 4
    options = {"num_inference_steps": 8, "guidance_scale": 2.5}
    pictures = drawn_by_stock_diffusers(built_in("builtin:toybox"), weights, prompts, range(100, 116), **options)
    assert sum(map(DEMO.is_right, pictures, prompts)) >= 12
    page = (sweep.folder / "report.html").read_text()
    order = [
        "wins with a quality",
        "Training photos",
        "Taken as the subject",
        "Base model",
        "Trial 0, baseline",
        ", winner</b>",
    ]
    assert [page.index(text) for text in order] == sorted(page.index(text) for text in order)
    assert all(float(row["likeness"]) > 0 and float(row["prompt_following"]) > 0.5 for row in rows(sweep.folder))


@pytest.mark.slow
@pytest.mark.usefixtures("one_set_of_seeds")
def test_a_judge_picks_the_winner_and_the_strength_and_the_export_is_what_won(own_judge, sweep_file, model, cli):
    """This one likes a picture the more, the further it is from the base model's, which are the first that it sees."""
    own_judge("""
import numpy as np
seen = []
def rate(pictures, prompts, training_images):
    assert prompts == ["sand"] and len(training_images) == 6
    seen.append(np.asarray(pictures[0], float))
    return [np.abs(seen[-1] - seen[0]).mean()]
""")
    samples = {"prompts": ["sand"], "count": 1, "steps": 2, "guidance_scale": 3, "negative_prompt": "mud"}
    path = sweep_file(
        "sd",
        train={"learning_rate": 1e-4, "batch_size": 16},
        space={"learning_rate": [0.01]},
        search={"objective": "my_judge:rate", "trials": 2, "max_images": 96, "min_images": 48},
        samples=samples,
    )
    sweep = sweep_here(path)
    winner = decide(sweep).winner.first
    assert (winner.trial, winner.strength) == (1, 1.3) and winner.value > winner.values[winner.kept_images]
    best = sweep.folder / "best" / "pytorch_lora_weights.safetensors"
    options = {"num_inference_steps": 2, "guidance_scale": 3, "negative_prompt": ["mud"]}
    [picture] = drawn_by_stock_diffusers(model("sd"), best, ["sand"], [0], **options)
    assert np.abs(np.asarray(picture, float) - Image.open(sweep.samples(winner)[0])).max() <= 1

    assert_mlflow_matches(sweep.folder)
    client, runs = mlflow_runs(sweep.folder)
    [run] = [run for run in runs if run.data.tags.get("winner") == "true"]
    assert run.data.metrics["quality"] == float(rows(sweep.folder)[1]["quality"]) == winner.value
    logged = client.download_artifacts(run.info.run_id, best.name, str(path.parent))
    torch.testing.assert_close(load_file(logged), load_file(best))

    cli("train", sweep.folder / "best" / "recipe.yaml")
    assert float(rows(sweep.folder.with_name("sweep-best"))[0]["quality"]) == pytest.approx(winner.value)
    assert "search.objective: was" in cli("check", path, "--set", "search.objective=loss", status=2)


def test_the_documented_judge_runs(own_judge, sweep_file):
    own_judge(re.search(r"```python\n(.*?)```", (ROOT / "docs" / "pictures.md").read_text(), re.DOTALL)[1])
    sweep = sweep_here(sweep_file(search={"objective": "my_judge:colours"}, samples={"steps": 1}))
    assert 0 < float(rows(sweep.folder)[0]["quality"]) < 1


@pytest.mark.parametrize(
    ("body", "message"),
    [("return [1]", "should return a finite number for each of the 4"), ("1 / 0", "raised ZeroDivisionError")],
)
def test_a_broken_judge_stops_the_sweep_before_any_training(own_judge, sweep_file, tmp_path, body, message):
    own_judge(f"def rate(pictures, prompts, training_images):\n    {body}")
    with pytest.raises(InputError, match=rf"search\.objective: my_judge:rate {message}"):
        sweep_here(sweep_file(search={"objective": "my_judge:rate"}, samples={"steps": 1}))
    assert not rows(tmp_path / "results" / "sweep")
