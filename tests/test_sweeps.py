"""Whole sweeps through the real driver, records and MLflow, with their trials in this process."""

import errno
import json
import math
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
import transformers
from mlflow import MlflowClient, MlflowException
from safetensors.numpy import load_file

from search.records import Results, driver_lock
from search.sweepfile.reader import BUNDLED, read_sweep_file
from search.verdict import judge
from tests import tiny
from tests.records import FORMAT_1
from tests.support import assert_mlflow_matches, mlflow_runs, plan_of, rows, sweep_here
from trainable.errors import InputError, SweepError
from trainable.trainer import Trainer

RATES = {"learning_rate": {"loguniform": [1e-4, 1e-1]}}


def test_the_winning_recipe_reproduces_its_score(sweep_file, cli, tmp_path):
    space = RATES | {"batch_size": [1, 3], "lora_rank": [2, 8], "optimizer": ["adamw", "lion"]}
    sweep = sweep_here(
        sweep_file(
            space=space, train={"learning_rate": 1e-5, "lr_scheduler": "cosine"}, search={"trials": 6, "seed": 3}
        )
    )
    winner = judge(sweep).winner.first
    assert winner.trial != 0 and "pruned" in {row["status"] for row in rows(sweep.folder)}
    assert not list(sweep.folder.rglob("checkpoint.safetensors"))
    cli("train", sweep.folder / "best" / "recipe.yaml")
    assert float(rows(tmp_path / "results" / "sweep-best")[0]["score"]) == winner.score
    assert f"Trial {winner.trial} wins" in cli("status", "sweep")
    assert "holds a whole sweep" in cli("train", "sweep.yaml", status=2)

    assert_mlflow_matches(sweep.folder)
    client, runs = mlflow_runs(sweep.folder)
    [run], [parent] = (
        [run for run in runs if run.data.tags.get("winner") == tag] for tag in ("true", str(winner.trial))
    )
    assert (
        run.info.run_name.startswith(f"{winner.trial:02} lr ")
        and float(run.data.params["learning_rate"]) == winner.recipe.learning_rate
    )
    assert [(each.step, each.value) for each in client.get_metric_history(run.info.run_id, "val_score")] == [
        (each.images, each.score) for each in winner.evaluations
    ]
    assert {each.path for each in client.list_artifacts(run.info.run_id)} == {
        "recipe.yaml",
        "pytorch_lora_weights.safetensors",
    }
    assert {each.path for each in client.list_artifacts(parent.info.run_id)} >= {"sweep.yaml", "report.html"}


def test_a_sweep_in_which_everything_diverges_exits_1_with_advice(sweep_file, cli):
    path = sweep_file(
        train={"method": "full", "learning_rate": 5}, space={"learning_rate": [7, 10]}, search={"trials": 3}
    )
    sweep = sweep_here(path)
    output = cli("run", path, status=1)
    assert "No trial gave a usable result: 3 diverged." in output and "Try `learning_rate: {loguniform:" in output
    assert not (sweep.folder / "best").exists()
    assert_mlflow_matches(sweep.folder)


def test_widening_a_range_and_raising_trials_adds_only_the_new_ones(sweep_file, cli, capsys):
    path = sweep_file(space=RATES, search={"trials": 3})
    before = rows(sweep_here(path).folder)
    assert "started" not in cli("run", path)
    sweep = sweep_here(
        path, "search.trials=9", "space.learning_rate={loguniform: [2e-2, 0.3]}", "space.lora_rank=[2, 8]"
    )
    output = capsys.readouterr().out
    assert rows(sweep.folder)[:3] == before and len(rows(sweep.folder)) == 9 and output.count(" started") == 6
    assert "Changed: search.trials: 3 → 9" in output and "0.0001 to 0.1, log scale → 0.02 to 0.3" in output
    assert_mlflow_matches(sweep.folder)


def test_an_edit_that_makes_scores_incomparable_is_refused(sweep_file, cli, model, tmp_path):
    path = sweep_file(space=RATES, search={"trials": 2})
    folder = sweep_here(path).folder
    stored = {file: file.read_bytes() for file in folder.rglob("*.json")}
    for edit in (
        "train.weight_decay=0.5",
        "search.max_images=32",
        "search.seed=1",
        "data.resolution=8",
        f"model={model('sd')}",
    ):
        output = cli("run", path, "--set", edit, status=2)
        assert f"{edit.partition('=')[0]}: " in output and "new `name`" in output
    shutil.move(tmp_path / "images", tmp_path / "moved")
    assert "No mistakes" in cli("check", path, "--set", "data.path=moved", "--set", "train.micro_batch_size=1")
    tiny.pictures(tmp_path / "moved", 1, seed=5)
    assert "images or captions have changed" in cli("check", path, "--set", "data.path=moved", status=2)
    assert stored == {file: file.read_bytes() for file in folder.rglob("*.json")}


def test_a_single_recipe_trains_on_only_on_a_constant_schedule(sweep_file, cli, tmp_path):
    cli("train", path := sweep_file())
    assert "resumed" in cli("train", path, "--set", "search.max_images=32")
    cli("train", path, "--set", "search.max_images=32", "--set", "name=straight")
    raised, straight = (rows(tmp_path / "results" / name)[0] for name in ("sweep", "straight"))
    assert (raised["images_seen"], raised["score"]) == ("32", straight["score"])
    assert_mlflow_matches(tmp_path / "results" / "sweep")
    cli("train", path := sweep_file(name="decays", train={"lr_scheduler": "cosine"}))
    assert "search.max_images: was 16" in cli("train", path, "--set", "search.max_images=32", status=2)


def test_a_recipe_that_diverges_on_a_raised_budget_loses_its_score_in_mlflow(sweep_file, monkeypatch):
    folder = sweep_here(path := sweep_file()).folder
    step = Trainer.step
    monkeypatch.setattr(Trainer, "step", lambda *arguments: replace(step(*arguments), loss=math.nan))
    terminate, faults = MlflowClient.set_terminated, [MlflowException("gone for a moment")]

    def fail_once(*arguments):
        if faults:
            raise faults.pop()
        terminate(*arguments)

    monkeypatch.setattr(MlflowClient, "set_terminated", fail_once)
    assert sweep_here(path, "search.max_images=32").records[0].status == "diverged"
    client, runs = mlflow_runs(folder)
    [run] = [run for run in runs if "trial" in run.data.tags]
    assert math.isnan(run.data.metrics["score"])
    assert [math.isnan(each.value) for each in client.get_metric_history(run.info.run_id, "score")] == [False, True]


def test_a_second_driver_is_refused(sweep_file):
    folder = plan_of(path := sweep_file()).folder
    with driver_lock(folder), pytest.raises(InputError, match="another process"):
        sweep_here(path)


def test_identical_recipes_tie_and_finalists_are_repeated_on_other_seeds(sweep_file, cli):
    sweep = sweep_here(sweep_file(space={"learning_rate": [0.01]}, search={"trials": 2, "confirm": 2}))
    table = rows(sweep.folder)
    assert [row["repeat_of"] for row in table] == ["", "", "0", "0", "1", "1"]
    assert len({row["seed"] for row in table}) == len({row["score"] for row in table}) == 3
    assert "It is a tie with trial" in cli("status", "sweep")


def test_finalists_get_samples_and_checks_and_drift_can_veto(sweep_file, tmp_path):
    transformers.Dinov2Model(
        transformers.Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=1)
    ).save_pretrained(tmp_path / "dino")
    samples = {
        "prompts": ["a sks toy", "on a beach"],
        "steps": 2,
        "likeness": True,
        "likeness_model": str(tmp_path / "dino"),
    }
    path = sweep_file(
        "sd", train={"learning_rate": 0}, space={"learning_rate": [0.02]}, search={"trials": 2}, samples=samples
    )
    sweep = sweep_here(path)
    base, unchanged, winner = (
        sorted((folder / "samples").iterdir()) for folder in (sweep.folder / "base", *map(sweep.trial_folder, (0, 1)))
    )
    assert (
        [file.read_bytes() for file in base]
        == [file.read_bytes() for file in unchanged]
        != [file.read_bytes() for file in winner]
    )
    checks = sweep.records[1].inspection
    assert sweep.records[0].inspection.drift == 0 < checks.drift and -1 <= checks.likeness <= checks.copying <= 1
    client, runs = mlflow_runs(sweep.folder)
    assert all(len(client.list_artifacts(run.info.run_id, "images")) == 2 for run in runs)  # the sheet, and its preview

    vetoed = sweep_here(path, f"search.max_drift={checks.drift / 2}")
    assert judge(vetoed).winner.first.trial == 0 and "# Trial 0" in (sweep.folder / "best" / "recipe.yaml").read_text()


def break_steps(monkeypatch, error, after=0):
    step, calls = Trainer.step, iter(range(10**6))

    def broken(*arguments):
        if next(calls) >= after:
            raise error
        return step(*arguments)

    monkeypatch.setattr(Trainer, "step", broken)


def test_a_fault_in_every_trial_stops_the_sweep_and_they_run_once_it_is_mended(sweep_file, monkeypatch, tmp_path):
    path, folder = sweep_file(space=RATES, search={"trials": 5}), tmp_path / "results" / "sweep"
    with (
        monkeypatch.context() as patch,
        pytest.raises(SweepError, match="last 3 trials all failed: ValueError: no luck"),
    ):
        break_steps(patch, ValueError("no luck at https://me:hunter2@host/ with hf_" + "a" * 30))
        sweep_here(path)
    assert [row["status"] for row in rows(folder)] == ["failed"] * 3
    assert not any(
        b"hunter2" in file.read_bytes() or b"hf_aaa" in file.read_bytes()
        for file in folder.parent.rglob("*")
        if file.is_file()
    )
    assert {row["status"] for row in rows(sweep_here(path).folder)} <= {"completed", "pruned"}
    assert_mlflow_matches(folder)


def test_a_full_disk_is_a_clear_error_and_loses_nothing(sweep_file, cli, monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        break_steps(patch, OSError(errno.ENOSPC, "No space left on device"), after=5)
        assert "The disk is full" in cli("train", path := sweep_file(), status=1)
    assert [(row["status"], row["images_seen"]) for row in rows(tmp_path / "results" / "sweep")] == [
        ("interrupted", "8")
    ]
    assert "resumed" in cli("train", path)


def test_max_hours_stops_a_sweep_which_can_then_go_on(sweep_file, cli):
    path = sweep_file(space=RATES, search={"trials": 200, "max_hours": 0.0005})
    stopped = rows(sweep_here(path).folder)
    assert len(stopped) < 200 and "running" not in {row["status"] for row in stopped}
    assert "search.max_hours" in cli("status", "sweep")
    assert (
        len(rows(sweep_here(path, "search.max_hours=", f"search.trials={len(stopped) + 1}").folder)) == len(stopped) + 1
    )


def test_what_users_do_in_mlflow_is_survived(sweep_file):
    folder = sweep_here(
        path := sweep_file(space=RATES, search={"trials": 2}, train={"lora_targets": ".*to_q|" + "x" * 7000})
    ).folder
    client, runs = mlflow_runs(folder)
    client.delete_run(rows(folder)[1]["mlflow_run_id"])
    assert_mlflow_matches(sweep_here(path, "search.trials=3").folder)
    client.delete_experiment(runs[0].info.experiment_id)
    assert_mlflow_matches(sweep_here(path, "search.trials=4").folder)


@pytest.mark.parametrize(
    ("name", "family"),
    [
        *((name, name) for name in ("ddpm", "sd", "sdxl", "sd3", "flux", "edit")),
        ("digits", "ddpm"),
        ("case-a", "sd"),
        ("case-b", "sd3"),
        ("case-c", "sdxl"),
        ("case-d", "sd-velocity"),
        ("case-e", "edit"),
    ],
)
def test_each_bundled_file_runs_with_a_tiny_model(sweep_file, model, tmp_path, name, family):
    [bundled] = [*BUNDLED.glob(f"{name}.yaml"), *BUNDLED.glob(f"{name}-*.yaml")]
    file, images = read_sweep_file(bundled), json.loads(sweep_file(family).read_text())["data"]["path"]
    cuts = [
        f"model={model(family)}",
        "vae=",
        f"data.path={images}",
        f"data.prompt={file.data.prompt or 'a toy'}",
        "data.resolution=16",
        "data.validation=1",
    ]
    cuts += [
        "data.num_class_images=1",
        "train.batch_size=2",
        "space.batch_size=[1, 2]",
        "space.warmup_images=",
        "samples.count=0",
    ]
    cuts += [
        "search.trials=3",
        "search.max_images=4",
        "search.min_images=2",
        "search.validate_every=2",
        "search.confirm=0",
        "search.noise_levels=1",
    ]
    sweep = sweep_here(shutil.copy(bundled, tmp_path / "copy.yaml") and tmp_path / "copy.yaml", *cuts)
    assert len(sweep.records) == 3 and {record.status for record in sweep.records.values()} <= {"completed", "pruned"}


@pytest.mark.parametrize("family", ["ddpm", "sdxl", "edit"])
def test_init_writes_a_file_that_checks(sweep_file, cli, model, tmp_path, family):
    sweep_file(family)
    folder = (tmp_path / ("pairs" if family == "edit" else "images")).rename(tmp_path / "mes #1: photos")
    cli("init", model(family), folder.name, "--prompt", 'a "toy": \\1 #2', "--output", "mine.yaml")
    assert "No mistakes" in cli("check", "mine.yaml")
    assert plan_of(tmp_path / "mine.yaml").dataset.training[0].caption == (
        "" if family == "ddpm" else 'a "toy": \\1 #2'
    )
    assert "exists already" in cli("init", model(family), folder, "--output", "mine.yaml", status=2)


def test_find_lr_prints_a_line_to_paste_and_draws_a_plot(sweep_file, cli, tmp_path):
    line = cli("find-lr", path := sweep_file()).splitlines()[-1].strip()
    rates = plan_of(path, "space." + line.replace(": ", "=", 1)).file.space["learning_rate"]
    assert rates.log and 10 < rates.high / rates.low <= 100
    assert (tmp_path / "results" / "sweep" / "find-lr.png").read_bytes().startswith(b"\x89PNG")


def test_results_of_format_1_open_whole(cli, tmp_path):
    folder = shutil.copytree(FORMAT_1, tmp_path / "results") / "toy"
    stored = rows(folder)
    assert [(record.status, record.score) for record in Results.open(folder).records.values()] == [
        (row["status"], float(row["score"]) if row["score"] else None) for row in stored
    ]
    assert "interrupted" in cli("status", "toy")
    cli("report", "toy")
    cli("export", "toy", "--output", "toy.safetensors")
    assert any(weight.any() for name, weight in load_file("toy.safetensors").items() if "lora_B" in name)
    shutil.move(folder.parent / "toy.yaml", tmp_path), shutil.move(folder.parent / "inputs", tmp_path)
    carried_on = rows(sweep_here(tmp_path / "toy.yaml").folder)
    assert [row["score"] for row in carried_on[:3]] == [row["score"] for row in stored[:3]]
    assert carried_on[3]["status"] in ("completed", "pruned") and stored[3]["status"] == "interrupted"

    manifest = json.loads((folder / "sweep.json").read_text())
    (folder / "sweep.json").write_text(json.dumps(manifest | {"format_version": 99}))
    assert "newer diffsweep" in cli("status", "toy", status=2)


@pytest.mark.parametrize(
    ("module", "too_slow"),
    [("search.cli", "torch ray mlflow pydantic numpy"), ("search.driver", "torch ray mlflow matplotlib")],
)
def test_start_up_imports_stay_light(module, too_slow):
    loaded = subprocess.check_output(
        [sys.executable, "-c", f"import sys, {module}; print(*sys.modules)"], text=True
    ).split()
    assert not set(loaded) & set(too_slow.split())


def test_a_sweep_with_no_result_yet_takes_any_edit(sweep_file, cli, monkeypatch, tmp_path):
    path = sweep_file()
    with monkeypatch.context() as patch:
        break_steps(patch, MemoryError())
        assert "Not even one image" in cli("train", path, status=1)
    cli("train", path, "--set", "data.resolution=8", "--set", "train.lora_rank=1")
    assert [(row["status"], row["lora_rank"]) for row in rows(tmp_path / "results" / "sweep")] == [("completed", "1")]


def test_an_upload_that_mlflow_always_refuses_holds_up_nothing_else(sweep_file, monkeypatch, capsys):
    upload = MlflowClient.log_artifact

    def refusing(client, run_id, path, *rest):
        if "trials/0001" in str(path):
            raise MlflowException("413 too large")
        upload(client, run_id, path, *rest)

    monkeypatch.setattr(MlflowClient, "log_artifact", refusing)
    monkeypatch.setattr("search.tracking._PATIENCE_SECONDS", 8)
    folder = sweep_here(path := sweep_file(space=RATES, search={"trials": 3})).folder
    assert "the same command sends the rest" in capsys.readouterr().out
    assert [run.info.status != "RUNNING" for run in mlflow_runs(folder)[1]] == [True] * 4
    monkeypatch.setattr(MlflowClient, "log_artifact", upload)
    assert_mlflow_matches(sweep_here(path).folder)
