"""diffsweep overwrites nothing that it didn't just make, and never trains on its own output."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file

from search.verdict.decision import decide
from search.verdict.weight_retention import surplus_weights
from tests.support import tiny
from tests.support.plans import plan_of
from tests.support.records import record, results
from trainable.windows import IS_WINDOWS

pytestmark = pytest.mark.usefixtures("no_charts")

WEIGHTS = "best/pytorch_lora_weights.safetensors"


def test_a_sweep_is_not_written_into_a_folder_of_the_users(sweep_file, cli, tmp_path):
    path, before = sweep_file(name="images"), sorted((tmp_path / "images").iterdir())
    assert "holds files but no sweep.json, such as 0.png" in cli("train", path, "--results", ".", status=2)
    assert sorted((tmp_path / "images").iterdir()) == before


def test_results_inside_the_data_are_not_trained_on_wherever_the_next_sweep_writes(sweep_file, cli, tmp_path):
    path = sweep_file(samples={"count": 1, "steps": 1})
    before = plan_of(path).dataset
    shutil.copy(tmp_path / "results" / "mlflow.db", tmp_path / "images")
    cli("train", path, "--results", "images")
    assert len(list((tmp_path / "images").rglob("*.png"))) > 12
    after = plan_of(path).dataset
    assert after.fingerprint == before.fingerprint and not after.warnings


def test_best_is_not_replaced_once_the_trials_are_deleted(sweep_file, cli, tmp_path):
    cli("train", path := sweep_file())
    folder = tmp_path / "results" / "sweep"
    best = (folder / WEIGHTS).read_bytes()
    shutil.rmtree(folder / "trials")
    tiny.pictures(tmp_path / "images", seed=1)
    assert "another sweep with a new `name`" in cli("train", path, status=2) and (folder / WEIGHTS).read_bytes() == best


def test_compare_overwrites_nothing(cli, tmp_path):
    (tmp_path / "index.html").write_text("mine")
    assert "exists already" in cli("compare", "a", "b", "--output", "index.html", status=2)


def test_keep_weights_holds_however_many_are_undecided(tmp_path):
    sweep = results(tmp_path, [record(n, [0.5 + n / 1000], learning_rate=n) for n in range(9)])
    sweep.manifest.settings["search"]["keep_weights"] = 1
    assert len(decide(sweep).undecided) == 8 and len(surplus_weights(sweep, decide(sweep))) == 9 - 3 - 1


def test_an_export_follows_the_umask_and_names_no_prompt_that_was_not_trained(sweep_file, cli, tmp_path):
    path = sweep_file("sd", samples={"count": 0})
    for number in range(6):
        (tmp_path / "images" / f"{number}.txt").write_text(f"ohwx mug, view {number}")
    usual = os.umask(0o027)
    try:
        cli("train", path), cli("export", "sweep", "--output", "a.safetensors")
    finally:
        os.umask(usual)
    files = [tmp_path / "a.safetensors", tmp_path / "results" / "sweep" / WEIGHTS]
    if not IS_WINDOWS:  # which has no such modes
        assert [file.stat().st_mode & 0o777 for file in files] == [0o640] * 2
    with safe_open(files[0], "numpy") as exported:
        assert exported.metadata()["trigger_words"] == "ohwx mug"


def test_the_recipe_reproduces_a_winner_whose_budget_was_raised_after_its_warm_up(sweep_file, cli, tmp_path):
    path = sweep_file(train={"warmup_share": 0.5, "learning_rate": 0.003}, samples={"count": 0})
    cli("train", path), cli("train", path, "--set", "search.max_images=32")
    cli("train", "results/sweep/best/recipe.yaml")
    np.testing.assert_equal(*(load_file(tmp_path / "results" / name / WEIGHTS) for name in ("sweep", "sweep-best")))


def test_the_judge_beside_the_sweep_file_is_the_one_however_python_was_started(tmp_path):
    for folder in (tmp_path, tmp_path / "beside"):
        folder.mkdir(exist_ok=True)
        (folder / "judge.py").write_text(f"def rate(): return {json.dumps(folder.name)}")
    code = "from trainable.evaluation.own_judge import find_function as f; print(f('judge:rate', ['beside', '.'])())"
    for flags in ([], ["-P"]):  # with the current folder first on its path, as under `python -m`, and without
        assert subprocess.check_output([sys.executable, *flags, "-c", code], cwd=tmp_path, text=True) == "beside\n"
