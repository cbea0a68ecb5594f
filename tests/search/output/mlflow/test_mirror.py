"""MLflow follows the records, whatever happens to it."""

import math
from dataclasses import replace

import pytest
from mlflow import MlflowClient, MlflowException

from tests.support.sweeps import assert_mlflow_matches, mlflow_runs, rows, sweep_here
from trainable.training.trainer import Trainer

RATES = {"learning_rate": {"loguniform": [1e-4, 1e-1]}}


@pytest.mark.slow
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
    upload = MlflowClient.log_artifact

    def refusing(client, run_id, path, *rest):
        if str(path).endswith(".safetensors") and client.get_run(run_id).data.tags["trial"] == "1":
            raise MlflowException("413 too large")
        upload(client, run_id, path, *rest)

    monkeypatch.setattr(MlflowClient, "log_artifact", refusing)
    monkeypatch.setattr("search.output.mlflow.tracker._PATIENCE_SECONDS", 8)
    folder = sweep_here(path := sweep_file(space=RATES, search={"trials": 3})).folder
    assert "the same command sends the rest" in capsys.readouterr().out
    assert [run.info.status != "RUNNING" for run in mlflow_runs(folder)[1]] == [True] * 4
    monkeypatch.setattr(MlflowClient, "log_artifact", upload)
    assert_mlflow_matches(sweep_here(path).folder)
