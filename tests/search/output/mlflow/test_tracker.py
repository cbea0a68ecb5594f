"""An MLflow server that comes and goes."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from safetensors.numpy import load_file

from tests.support.processes import end, free_port, listening, wait_until
from tests.support.sweeps import assert_mlflow_matches, mlflow_runs, rows, sweep_here

pytestmark = pytest.mark.slow

RATES = {"learning_rate": {"loguniform": [1e-4, 3e-2]}}
LONG = {"trials": 4, "max_images": 320, "min_images": 160, "validate_every": 32}
ENDED = {"completed", "pruned"}


def test_an_mlflow_server_that_goes_down_ends_up_with_every_trial(sweep_file, tmp_path, monkeypatch, capsys):
    port, folder = free_port(), tmp_path / "results" / "sweep"
    path = sweep_file(space=RATES, search=LONG | {"trials": 6})
    store = [
        "--backend-store-uri",
        f"sqlite:///{folder.parent / 'mlflow.db'}",
        "--artifacts-destination",
        tmp_path / "served",
    ]

    def serve():
        command = [
            sys.executable,
            "-m",
            "mlflow",
            "server",
            "--host",
            "127.0.0.1",
            "--port",
            str(port),
            "--workers",
            "1",
            *store,
        ]
        server = subprocess.Popen(
            command, env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}, stderr=subprocess.DEVNULL
        )
        servers.append(server)
        wait_until(lambda: listening(port))

    def outage():
        wait_until(lambda: any(row["mlflow_run_id"] for row in rows(folder)))
        end(servers[0])
        ended = sum(row["status"] in ENDED for row in rows(folder))
        wait_until(lambda: sum(row["status"] in ENDED for row in rows(folder)) > ended)  # training goes on without it
        serve()

    servers = []
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := f"http://me:hunter2@127.0.0.1:{port}")
    monkeypatch.setattr(
        "search.output.mlflow.tracker._PATIENCE_SECONDS", 120
    )  # a busy machine is slow to start a server
    try:
        serve()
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
    finally:
        for server in servers:
            end(server)
