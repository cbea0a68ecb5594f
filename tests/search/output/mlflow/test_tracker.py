"""An MLflow server that comes and goes."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from safetensors.numpy import load_file

from tests.support.processes import MlflowServer, wait_until
from tests.support.sweeps import assert_mlflow_matches, mlflow_runs, rows, sweep_here

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_charts")]

RATES = {"learning_rate": {"loguniform": [1e-4, 3e-2]}}
LONG = {"trials": 4, "max_images": 320, "min_images": 160, "validate_every": 32}
TOKEN = "hf_" + "x" * 34
ENDED = {"completed", "pruned"}


@pytest.mark.thorough
def test_an_mlflow_server_that_goes_down_ends_up_with_every_trial(sweep_file, tmp_path, monkeypatch, capsys):
    path, folder = sweep_file(space=RATES, search=LONG | {"trials": 6}), tmp_path / "results" / "sweep"
    server = MlflowServer(folder.parent)

    def outage():
        wait_until(lambda: any(row["mlflow_run_id"] for row in rows(folder)))
        server.__exit__()
        ended = sum(row["status"] in ENDED for row in rows(folder))
        wait_until(lambda: sum(row["status"] in ENDED for row in rows(folder)) > ended)  # training goes on without it
        server.__enter__()

    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := server.uri.replace("//", "//me:hunter2@"))
    monkeypatch.setattr("search.output.mlflow.tracker._PATIENCE_SECONDS", 120)  # a busy machine is slow to start one
    with server:
        with ThreadPoolExecutor() as thread:
            interruption = thread.submit(outage)
            sweep_here(path)
            interruption.result()
        output = capsys.readouterr().out
        assert "MLflow failed" in output and "MLflow has caught up" in output and "hunter2" not in output
        assert_mlflow_matches(folder, uri)
        client, runs = mlflow_runs(folder, uri)
        [winner] = [run for run in runs if run.info.run_name.startswith("winner ")]
        adapter = client.download_artifacts(winner.info.run_id, "pytorch_lora_weights.safetensors", str(tmp_path))
        assert winner.data.metrics["place"] == 1 and winner.info.artifact_uri.startswith("mlflow-artifacts:")
        assert load_file(adapter).keys() == load_file(next(folder.glob("best/*.safetensors"))).keys()


def test_a_server_is_sent_the_report_without_the_photos_and_the_file_without_a_token(sweep_file, tmp_path, monkeypatch):
    server = MlflowServer(tmp_path / "results")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server.uri)
    with server:
        path = sweep_file("sd", samples={"count": 1, "steps": 1})
        path.write_text(f"# HF_TOKEN={TOKEN}\n{path.read_text()}")
        folder = sweep_here(path).folder
        client, runs = mlflow_runs(folder, server.uri)
        [parent] = [run for run in runs if "trial" not in run.data.tags]
        sent = Path(client.download_artifacts(parent.info.run_id, "report.html", str(tmp_path)))
        sweep = Path(client.download_artifacts(parent.info.run_id, "sweep.yaml", str(tmp_path / "sent"))).read_text()
    assert TOKEN not in sweep and "HF_TOKEN=" in sweep
    assert "Training photo" in (folder / "report.html").read_text()
    assert "Training photo" not in sent.read_text() and "Base model" in sent.read_text()
