"""Whole sweeps in which pictures decide."""

import re
import sys

import diffusers
import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from benchmarks.world.jobs import CAT
from search.sweep_file.paths import built_in
from search.verdict.decision import decide
from tests.support import ROOT
from tests.support.plans import plan_of
from tests.support.sweeps import assert_mlflow_matches, mlflow_runs, rows, sweep_here
from trainable.errors import InputError
from trainable.evaluation.sample_judge import seed_of_a_heat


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
def test_the_winner_from_inits_file_draws_the_subject_in_new_places(sweep_file, cli, tmp_path):
    cli("init", "builtin:toybox", "builtin:cat", "--prompt", CAT.prompt)
    edits = [f"samples.prompts={CAT.sample_prompts}", "samples.steps=8", "samples.guidance_scale=2.5"]
    short = ["search.trials=3", "search.max_images=480", "space.learning_rate={loguniform: [1e-3, 3e-3]}"]
    sweep = sweep_here(tmp_path / "cat.yaml", *edits, *short)
    weights, prompts = sweep.folder / "best" / "pytorch_lora_weights.safetensors", CAT.sample_prompts * 4
    options = {"num_inference_steps": 8, "guidance_scale": 2.5}
    pictures = drawn_by_stock_diffusers(built_in("builtin:toybox"), weights, prompts, range(100, 116), **options)
    assert sum(map(CAT.is_right, pictures, prompts)) >= 12
    page = (sweep.folder / "report.html").read_text()
    order = [
        "Its final quality is",
        "Training photos",
        "Base model",
        "Trial 0, baseline",
        ", winner</b>",
        "what the judge took for your subject",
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
    assert (winner.trial, winner.strength) == (1, 1.3) and winner.final.quality > winner.value
    best = sweep.folder / "best" / "pytorch_lora_weights.safetensors"
    options = {"num_inference_steps": 2, "guidance_scale": 3, "negative_prompt": ["mud"]}
    [picture] = drawn_by_stock_diffusers(model("sd"), best, ["sand"], [0], **options)
    assert np.abs(np.asarray(picture, float) - Image.open(sweep.samples(winner)[0])).max() <= 1

    assert_mlflow_matches(sweep.folder)
    client, runs = mlflow_runs(sweep.folder)
    [run] = [run for run in runs if run.data.tags.get("winner") == "true"]
    for name, value in {"quality": winner.value, "final_quality": winner.final.quality}.items():
        assert run.data.metrics[name] == float(rows(sweep.folder)[1][name]) == value
    logged = client.download_artifacts(run.info.run_id, best.name, str(path.parent))
    torch.testing.assert_close(load_file(logged), load_file(best))

    cli("train", sweep.folder / "best" / "recipe.yaml")
    assert float(rows(sweep.folder.with_name("sweep-best"))[0]["final_quality"]) == pytest.approx(winner.final.quality)
    assert "search.objective: was" in cli("check", path, "--set", "search.objective=loss", status=2)


@pytest.mark.slow
def test_each_heat_draws_new_seeds_which_all_finalists_share(own_judge, sweep_file):
    """Its two recipes train to no effect, so any two pictures differ only by their seeds."""
    own_judge("def rate(pictures, prompts, training_images):\n    return [0.5] * len(pictures)")
    search = {"objective": "my_judge:rate", "max_images": 256, "min_images": 256, "scheduler": "none"}
    train, samples = {"learning_rate": 0, "batch_size": 64}, {"count": 2, "steps": 1}
    sweep = sweep_here(sweep_file(train=train, space={"beta1": [0.8]}, search=search, samples=samples))
    heats = decide(sweep).heats

    def pictures(trial):
        folder = sweep.folder / sweep.records[trial].folder / "samples"
        return [path.read_bytes() for path in sorted(folder.rglob("*.png"))]

    assert heats > 2 and len(set(pictures(0))) == 2 * heats and pictures(0) == pictures(1)
    judging = plan_of(sweep.folder.parent.parent / "sweep.yaml").judging
    assert seed_of_a_heat(judging, None) not in {seed_of_a_heat(judging, heat) for heat in range(heats)}


@pytest.mark.slow
def test_rank_with_the_built_in_judge_picks_the_file_that_has_learned_the_subject(cli, tmp_path, no_charts):
    short = ["space=null", "search.objective=loss", "samples.count=0", "search.max_images=240"]
    for name, rate in {"a-little": 3e-5, "b-enough": 2e-3, "c-nothing": 0}.items():
        flags = [f"--set={edit}" for edit in (*short, f"name={name}", f"train.learning_rate={rate}")]
        cli("train", "cat", *flags)
        cli("export", name, "--format", "kohya", "--output", f"{name}.safetensors")
    said = cli("rank", "cat", "a-little.safetensors", "b-enough.safetensors")
    assert "b-enough.safetensors wins" in said and re.search(r"a-little.safetensors.* is clearly behind", said)
    little, enough = (float(row["quality"]) for row in rows(tmp_path / "results" / "cat"))
    assert little < 0.2 < 0.5 < enough
    assert "<b>Base model</b><small>final quality&nbsp;0<" in (tmp_path / "results/cat/report.html").read_text()
    said = cli("rank", "cat", "c-nothing.safetensors", "--set", "name=nothing")
    assert re.search("is (no|not clearly) better than the base model", said)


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
