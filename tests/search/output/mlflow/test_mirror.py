"""MLflow follows the records, whatever happens to it."""

import html
import math
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from mlflow import MlflowClient, MlflowException

from search.output.mlflow.contents import curves, outcomes, trial_note
from search.output.mlflow.experiments import experiment_name
from search.output.mlflow.ui import sweep_page
from tests.support.processes import free_port
from tests.support.records import FINAL, judged, record, results
from tests.support.sweeps import assert_mlflow_matches, mlflow_runs, rows, sweep_here
from trainable.training.step import optimizer_step

pytestmark = pytest.mark.usefixtures("no_charts")

RATES = {"learning_rate": {"loguniform": [1e-4, 1e-1]}}


@pytest.mark.slow
def test_a_recipe_that_diverges_on_a_raised_budget_loses_its_score_in_mlflow(sweep_file, monkeypatch):
    folder = sweep_here(path := sweep_file()).folder
    monkeypatch.setattr(
        "trainable.training.step.optimizer_step", lambda *arguments: replace(optimizer_step(*arguments), loss=math.nan)
    )
    terminate, faults = MlflowClient.set_terminated, [MlflowException("gone for a moment")]

    def fail_once(*arguments):
        if faults:
            raise faults.pop()
        terminate(*arguments)

    monkeypatch.setattr(MlflowClient, "set_terminated", fail_once)
    assert sweep_here(path, "search.max_images=32").records[0].status == "diverged"
    client, runs = mlflow_runs(folder)
    [run] = [run for run in runs if "trial" in run.data.tags]
    earlier, now = (metric.value for metric in client.get_metric_history(run.info.run_id, "score"))
    assert earlier < 1.1 and now == run.data.metrics["score"] == 2


@pytest.mark.slow
def test_what_users_do_in_mlflow_is_survived(sweep_file):
    folder = sweep_here(
        path := sweep_file(space=RATES, search={"trials": 2}, train={"lora_targets": ".*to_q|" + "x" * 7000})
    ).folder
    client, runs = mlflow_runs(folder)
    client.delete_run(rows(folder)[1]["mlflow_run_id"])
    assert_mlflow_matches(sweep_here(path, "search.trials=3").folder)
    client.delete_experiment(runs[0].info.experiment_id)
    assert_mlflow_matches(sweep_here(path, "search.trials=4").folder)


@pytest.mark.slow
def test_an_upload_that_mlflow_always_refuses_holds_up_nothing_else(sweep_file, monkeypatch, capsys):
    upload = MlflowClient.log_artifacts

    def refusing(client, run_id, folder, *rest):
        if any(Path(folder).glob("*.safetensors")) and client.get_run(run_id).data.tags["trial"] == "1":
            raise MlflowException("413 too large")
        upload(client, run_id, folder, *rest)

    monkeypatch.setattr(MlflowClient, "log_artifacts", refusing)
    monkeypatch.setattr("search.output.mlflow.tracker._PATIENCE_SECONDS", 8)
    folder = sweep_here(path := sweep_file(space=RATES, search={"trials": 3})).folder
    assert "the same command sends the rest" in capsys.readouterr().out
    assert [run.info.status != "RUNNING" for run in mlflow_runs(folder)[1]] == [True] * 4
    monkeypatch.setattr(MlflowClient, "log_artifact", upload)
    assert_mlflow_matches(sweep_here(path).folder)


def test_a_moved_results_folder_keeps_its_artifacts(sweep_file, tmp_path, cli):
    cli("train", path := sweep_file())
    moved = (tmp_path / "results").rename(tmp_path / "my laptop")
    cli("train", path, "--results", moved, "--set", "search.max_images=24")
    client, runs = mlflow_runs(moved / "sweep")
    assert all(client.list_artifacts(run.info.run_id) for run in runs) and not (tmp_path / "results").exists()


def test_users_text_stays_text_in_a_description(tmp_path):
    failed = record(0, [], "failed").model_copy(update={"reason": "<img src=x> ![a](b) **c** in to_q"})
    note = trial_note(results(tmp_path, [failed]), failed)
    assert not {*"<[*"} & {*note} and failed.reason in html.unescape(note) and "to_q" in note


def test_on_databricks_an_experiment_is_a_path_in_the_workspace(monkeypatch):
    assert (experiment_name("dog", "databricks://work"), experiment_name("dog", None)) == ("/Shared/dog", "dog")
    monkeypatch.setenv("DIFFSWEEP_DATABRICKS_FOLDER", "/Users/me/")
    assert experiment_name("dog", "databricks") == "/Users/me/dog"


def test_a_store_from_a_newer_mlflow_is_left_as_it_is(sweep_file, cli):
    path = sweep_here(sweep_file(samples={"count": 0})).folder.with_name("mlflow.db")
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE alembic_version SET version_num = 'ffffffffffff'")
    before = path.read_bytes()
    assert "written by a newer MLflow" in cli("ui", "--port", free_port(), status=2) and path.read_bytes() == before


def test_whichever_metric_is_plotted_a_diverged_trial_doesnt_look_good(tmp_path):
    """MLflow plots a run's last value, and puts one that is missing or NaN above all others."""
    diverged = judged(record(1, [0.5], "diverged"), [[0.9] * 4])
    sweep = results(tmp_path, [judged(record(0, [0.9]), [[-0.3] * 4]), diverged], final_round=FINAL)
    sweep.manifest.settings["search"]["objective"] = "pictures"
    poor, last = (
        {name: value for name, value, _ in curves(each)} | outcomes(sweep, each) for each in sweep.records.values()
    )
    assert last["quality"] < poor["quality"] and last["val_quality"] < poor["val_quality"]
    assert last["gain"] == last["likeness"] == last["prompt_following"] == 0
    assert last["score"] == 2 and math.isnan(last["val_score"]) and math.isnan(last["val_loss"])


def test_a_sweeps_link_opens_its_view_and_one_to_no_sweep_says_so(sweep_file):
    client, [run, *_] = mlflow_runs(sweep_here(sweep_file(samples={"count": 0})).folder)
    page, status = sweep_page(client, int(run.info.experiment_id))
    assert status == 200 and '"metricKey": "val_score"' in page and "mlflow.assistant.panelOpen_v1" in page
    for number in (0, 9):  # MLflow's own experiment, and none at all
        page, status = sweep_page(client, number)
        assert status == 404 and f"no sweep {number}" in page
