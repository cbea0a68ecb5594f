"""Sweeps of `trainer.command`, with a scripted trainer and with a plain loop of diffusers."""

import json
import re
import shlex
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file

from search.sweep_file.paths import built_in
from search.verdict.decision import decide
from tests.support import processes
from tests.support.other_trainers import (
    FLAGS,
    PROMPTS,
    SUPPORT,
    by_brightness,
    launches,
    processes_of,
    scripted_command,
)
from tests.support.sweeps import assert_mlflow_matches, rows, sweep_here
from trainable.errors import InputError, SweepError

CRASHES_AT = 0.0123  # as the scripted trainer has it
CARELESS_WRAPPER = shlex.join(
    [sys.executable, "-c", "import subprocess, sys; subprocess.run(sys.argv[1:]); print('done')"]
)

pytestmark = pytest.mark.usefixtures("no_charts")


@pytest.fixture
def command_sweep(sweep_file, tmp_path, monkeypatch):
    """A sweep file for the scripted trainer, and a model that nobody can load."""

    def write(flags=FLAGS, family="sd", **sections):
        usual = {
            "model": "someone.gguf",
            "train": {"learning_rate": 1e-4},
            "search": {"objective": by_brightness(tmp_path, monkeypatch), "max_images": 24, "reduction_factor": 3},
            "samples": {"prompts": PROMPTS, "count": 4, "steps": 1},
            "trainer": {"command": scripted_command(tmp_path, flags)},
        }
        merged = {name: usual.get(name, {}) | values for name, values in sections.items() if name != "model"}
        return sweep_file(family, **usual | sections | merged)

    yield write
    left = processes.survivors(processes_of(launches(tmp_path)), seconds=10)
    for process in left:
        process.kill()
    assert not left


@pytest.mark.parametrize("layout", ["kohya", "ai-toolkit", "onetrainer"])
def test_a_trial_is_its_trainers_checkpoints_and_its_export_is_that_trainers_file(command_sweep, tmp_path, cli, layout):
    path = command_sweep(f"{FLAGS} --layout {layout} --words 'a cat; rm -rf {{output}}'")
    output = cli("train", path, "--results", "my results")
    folder = tmp_path / "my results/sweep"
    [launch], [row] = launches(tmp_path), rows(folder)
    assert launch["arguments"][-1] == f"a cat; rm -rf {folder / 'trials/0000/output'}" and launch["in"] == str(tmp_path)
    assert launch["prompts"][::2] == [f"{PROMPTS[0]} --w 16 --h 16 --s 1 --d {seed}" for seed in (1, 3)]
    assert (row["status"], row["images_seen"], row["score"]) == ("completed", "24", "")
    assert float(row["quality"]) == pytest.approx(0.251, abs=0.01)
    assert "the verdict will rest on the trainer's samples" in output and "trainer's own samples, which" in output
    theirs = max((folder / "trials/0000/output").rglob("*.safetensors"), key=lambda file: file.stat().st_mtime_ns)
    assert (folder / "best/pytorch_lora_weights.safetensors").read_bytes() == theirs.read_bytes()

    cli("train", folder / "best/recipe.yaml")
    assert rows(tmp_path / "results/sweep-best")[0]["quality"] == row["quality"]


def test_the_search_finds_the_rate_and_ends_the_trainers_that_it_stops(command_sweep, tmp_path, cli):
    path = command_sweep(space={"learning_rate": {"loguniform": [1e-5, 1e-1]}})
    results = sweep_here(path)
    assert 5e-4 < decide(results).winner.first.recipe.learning_rate < 2e-3
    assert "pruned" in {record.status for record in results.searched}
    assert_mlflow_matches(results.folder)
    assert "of the trainer's samples, which decides" in cli("status", "sweep")
    assert "by your choice" in cli("pick", "sweep", "--trial", 0)

    assert "samples.prompts: was" in cli("check", path, "--set", "samples.prompts=[a sks toy]", status=2)
    assert "trainer.command: " in cli("check", path, "--set", f"trainer.command=other {FLAGS}").partition("Changed")[2]


def test_a_divergence_ends_a_trainer_that_would_go_on(command_sweep):
    [record] = sweep_here(command_sweep(train={"learning_rate": 0.1})).searched
    assert (record.status, record.images_seen) == ("diverged", 6) and "became nan at step 3" in record.reason


@pytest.mark.parametrize(("wrapper", "status"), [("", 1), (CARELESS_WRAPPER, 0)], ids=["alone", "wrapped"])
def test_a_crash_is_a_failed_trial_with_the_end_of_its_log(command_sweep, tmp_path, wrapper, status):
    trainer = {"command": f"{wrapper} {scripted_command(tmp_path)}"}
    with pytest.raises(SweepError, match=f"exited early, with status {status}: ValueError: no such bucket"):
        sweep_here(command_sweep(train={"learning_rate": CRASHES_AT}, trainer=trainer))
    assert rows(tmp_path / "results/sweep")[0]["status"] == "failed"
    assert "loading the data" in (tmp_path / "results/sweep/trials/0000/error.txt").read_text()


@pytest.mark.parametrize(
    ("skipped", "message"), [("base", "no samples before its first step.*sample_at_first"), ("samples", "at step 4")]
)
def test_a_command_that_no_trial_could_work_with_stops_the_sweep_at_once(command_sweep, tmp_path, skipped, message):
    with pytest.raises(InputError, match=message):
        sweep_here(command_sweep(f"{FLAGS} --skip {skipped}", space={"learning_rate": [1e-3, 1e-2]}))
    assert len(launches(tmp_path)) == 1
    assert decide(sweep_here(command_sweep())).winner  # once it is mended


def test_a_program_that_is_missing_is_named(command_sweep, cli):
    path = command_sweep(trainer={"command": f"no-such-trainer {FLAGS}"})
    assert "no-such-trainer, which isn't on this machine" in cli("check", path)
    assert "can't start no-such-trainer" in cli("train", path, status=2)


def test_the_final_round_draws_a_trainers_weights_as_they_are_whatever_the_recipes_alpha(command_sweep, model, cli):
    path = command_sweep(model=model("sd"), train={"lora_alpha": 64})
    first, second = sweep_here(path), sweep_here(path, "name=plain", "train.lora_alpha=4")
    pictures = [[file.read_bytes() for file in each.samples(decide(each).winner.first)] for each in (first, second)]
    assert pictures[0] == pictures[1] != [file.read_bytes() for file in first.samples(None)]
    assert "new pictures" in cli("status", "sweep")

    cli(
        "export",
        "sweep",
        "--format",
        "kohya",
        "--strength",
        1,
        "--at",
        24,
        "--dtype",
        "fp32",
        "--output",
        "a.safetensors",
    )
    products = []
    for file in (path.with_name("a.safetensors"), first.folder / "trials/0000/output/lora.safetensors"):
        alpha, down, up = (tensor for _, tensor in sorted(load_file(file).items()))
        products.append(up @ down * alpha / len(down))
    assert np.allclose(*products, atol=1e-6)


@pytest.mark.slow
def test_the_plain_loop_trains_the_bundled_model_and_its_winner_has_learned(tmp_path, cli):
    words = [sys.executable, SUPPORT / "plain_trainer.py", "--model", built_in("builtin:toybox")]
    words += ["--images", built_in("builtin:cat"), "--caption", "a photo of a sks cat"]
    edits = [
        f"trainer.command={shlex.join(map(str, words))} {FLAGS}",
        "search.max_images=480",
        "train.learning_rate=1e-3",
    ]
    content = {
        "model": "builtin:toybox",
        "data": {"path": "builtin:cat", "prompt": "a photo of a sks cat"},
        "train": {"batch_size": 4},
        "samples": {"prompts": ["a photo of a sks cat in the snow"], "steps": 8, "guidance_scale": 2.5},
    }
    (tmp_path / "cat.yaml").write_text(json.dumps(content))
    cli("train", "cat.yaml", *(word for edit in edits for word in ("--set", edit)))
    [row] = rows(tmp_path / "results/cat")
    assert float(row["quality"]) > 0.3 and float(row["final_quality"]) > 0.3


@pytest.mark.slow
def test_on_ray_no_process_outlives_a_killed_driver_and_the_sweep_carries_on(command_sweep, tmp_path):
    hold = tmp_path / "hold"
    grid = {"space": {"learning_rate": [1e-3, 1e-6]}, "search": {"searcher": "grid"}}
    path = command_sweep(f"{FLAGS} --hold {hold}", resources={"concurrent_trials": 1, "cpus_per_worker": 1}, **grid)
    folder = tmp_path / "results/sweep"
    hold.touch()
    driver = processes.start(path)
    try:
        processes.wait_until(lambda: driver.poll() or [row for row in rows(folder) if row["images_seen"] == "8"])
        assert len(running := processes_of(launches(tmp_path))) == 2, path.with_suffix(".log").read_text()
        driver.kill()
        assert not processes.survivors(running, seconds=90)
    finally:
        processes.end(driver)

    hold.unlink()
    output = processes.run(path)
    assert "Trial 0 starts again" in output and re.search(r"Trial \d wins, with learning_rate 0.001", output)
    assert sorted(row["status"] for row in rows(folder)) == ["completed", "completed", "pruned"]
    assert_mlflow_matches(folder)
