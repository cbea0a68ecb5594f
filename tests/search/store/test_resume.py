"""Carrying a sweep on after an edit."""

import shutil

import pytest

from tests.support import tiny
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
    assert [row | {"place": ""} for row in rows(sweep.folder)[:3]] == [row | {"place": ""} for row in before]
    assert len(rows(sweep.folder)) == 9 and output.count(" started") == 6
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


def test_a_sweep_with_no_result_yet_takes_any_edit(sweep_file, cli, monkeypatch, tmp_path):
    path = sweep_file()
    with monkeypatch.context() as patch:
        break_steps(patch, MemoryError())
        assert "Not even one image" in cli("train", path, status=1)
    cli("train", path, "--set", "data.resolution=8", "--set", "train.lora_rank=1")
    assert [(row["status"], row["lora_rank"]) for row in rows(tmp_path / "results" / "sweep")] == [("completed", "1")]


def test_a_quick_trys_length_is_not_kept_for_the_real_sweep(sweep_file, cli):
    path = sweep_file(space=RATES, search={"max_images": None})
    cli("train", path, "--set", "search.max_images=16")
    assert "search.max_images: was 16" in (said := cli("check", path, status=2)) and "new `name`" in said
    assert "No mistakes" in cli("check", path, "--set", "search.max_images=16")
