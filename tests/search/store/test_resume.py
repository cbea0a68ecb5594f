"""Carrying a sweep on after an edit, and from older releases."""

import json
import shutil
from pathlib import Path

import pytest
from safetensors.numpy import load_file

from search.store.files import Store
from search.store.records import Results
from tests.support import tiny
from tests.support.records import FORMAT_1
from tests.support.sweeps import assert_mlflow_matches, break_steps, rows, sweep_here

RATES = {"learning_rate": {"loguniform": [1e-4, 1e-1]}}


@pytest.mark.slow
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


def test_results_of_format_1_open_whole(cli, tmp_path):
    folder = shutil.copytree(FORMAT_1, tmp_path / "results") / "toy"
    stored = rows(folder)
    assert [(record.status, record.score) for record in Results.open(Store(folder)).records.values()] == [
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


def test_a_sweep_with_no_result_yet_takes_any_edit(sweep_file, cli, monkeypatch, tmp_path):
    path = sweep_file()
    with monkeypatch.context() as patch:
        break_steps(patch, MemoryError())
        assert "Not even one image" in cli("train", path, status=1)
    cli("train", path, "--set", "data.resolution=8", "--set", "train.lora_rank=1")
    assert [(row["status"], row["lora_rank"]) for row in rows(tmp_path / "results" / "sweep")] == [("completed", "1")]


def test_results_of_format_3_open_whole(cli, empty_store, tmp_path):
    folder = shutil.copytree(FORMAT_1.with_name("format-3"), tmp_path / "results") / "toy"
    shutil.copy(empty_store, folder.parent)
    stored = rows(folder)
    assert [(row["status"], row["optimizer"]) for row in stored] == [("completed", "adamw"), ("interrupted", "prodigy")]
    assert "Trial" in cli("status", "toy")
    cli("export", "toy", "--output", "toy.safetensors")
    shutil.move(folder.parent / "toy.yaml", tmp_path), shutil.move(folder.parent / "inputs", tmp_path)
    carried_on, anew = (rows(sweep_here(tmp_path / "toy.yaml", f"name={name}").folder) for name in ("toy", "anew"))
    assert carried_on[0]["score"] == stored[0]["score"] and carried_on[1]["status"] == "completed"
    assert float(carried_on[1]["score"]) == pytest.approx(float(anew[1]["score"]), abs=1e-5)


def test_results_of_format_2_open_whole(cli, empty_store, tmp_path):
    folder = shutil.copytree(FORMAT_1.with_name("format-2"), tmp_path / "results") / "toy"
    shutil.copy(empty_store, folder.parent)
    stored, sweep = rows(folder), Results.open(Store(folder))
    assert [
        (record.status, record.score, record.quality.mean, record.strength) for record in sweep.records.values()
    ] == [(row["status"], float(row["score"]), float(row["quality"]), float(row["strength"])) for row in stored]
    assert (
        "with a quality of" in cli("status", "toy")
        and "Training photos" in Path(cli("report", "toy").strip()).read_text()
    )
    cli("export", "toy", "--output", "toy.safetensors")
    shutil.move(folder.parent / "toy.yaml", tmp_path), shutil.move(folder.parent / "inputs", tmp_path)
    carried_on = rows(sweep_here(tmp_path / "toy.yaml").folder)
    assert [row["score"] for row in carried_on[:2]] == [row["score"] for row in stored[:2]]
    assert carried_on[2]["status"] in ("completed", "pruned") and stored[2]["status"] == "interrupted"
