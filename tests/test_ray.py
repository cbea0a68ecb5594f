"""Sweeps on real Ray, and what they survive."""

import os
import re
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import torch
from safetensors.torch import load_file

from search.cluster.layout import Layout, lay_out
from search.records import Results
from search.sweepfile.schema import Resources
from tests import tiny
from tests.cluster import Cluster
from tests.support import (
    assert_mlflow_matches,
    end,
    free_port,
    listening,
    mlflow_runs,
    rows,
    run,
    start,
    survivors,
    sweep_here,
    wait_for_exit,
    wait_until,
)
from trainable.errors import InputError

RATES = {"learning_rate": {"loguniform": [1e-4, 3e-2]}}
ONE_SLOT = {"concurrent_trials": 1, "cpus_per_worker": 1}
LONG = {"trials": 4, "max_images": 320, "min_images": 160, "validate_every": 32}
ENDED = {"completed", "pruned"}


def midway(folder, trial):
    """Whether that trial, or a later one, is running with a checkpoint behind it and steps ahead."""
    return any(row["status"] == "running" and 0 < int(row["images_seen"]) < 128 for row in rows(folder)[trial:])


def train_workers(process):
    return [
        each
        for each in psutil.Process(process.pid).children(recursive=True)
        if "RayTrainWorker" in "".join(each.cmdline())
    ]


@pytest.mark.parametrize("family", ["sdxl", "flux"])
def test_a_sweep_runs_end_to_end_and_a_second_encodes_nothing(sweep_file, cli, tmp_path, family):
    path = sweep_file(
        family,
        space=RATES,
        search={"trials": 4},
        samples={"count": 1, "steps": 2},
        resources=ONE_SLOT if family == "flux" else {},
    )
    folder = tmp_path / "results" / "sweep"
    (folder.parent / "mlflow.db").unlink()
    log = run(path)
    assert "Encoded 8 images and prompts" in log and not re.search("WARNING|Warning|Traceback|pid=|INFO", log), log
    assert len(rows(folder)) == 4 and {row["status"] for row in rows(folder)} <= ENDED
    assert (folder / "best" / "pytorch_lora_weights.safetensors").exists() and (
        folder / "base" / "samples" / "00.png"
    ).exists()
    assert_mlflow_matches(folder)
    assert "Everything was encoded already" in cli("train", path, "--set", "name=second")
    assert rows(folder.parent / "second")[0]["score"] == rows(folder)[0]["score"]


def test_a_sweep_survives_ctrl_c_and_kill_9(sweep_file, tmp_path):
    path, folder = sweep_file(space=RATES, search=LONG, resources=ONE_SLOT), tmp_path / "results" / "sweep"
    for trial, stop, status in ((1, signal.SIGINT, 130), (2, signal.SIGKILL, -9)):
        driver = start(path)
        try:
            wait_until(lambda trial=trial: midway(folder, trial))
            started = psutil.Process(driver.pid).children(recursive=True)
            driver.send_signal(stop)
        finally:
            log = wait_for_exit(driver, path, status)
        assert "Traceback" not in log
        if stop == signal.SIGINT:
            assert not survivors(started)
            assert rows(folder)[-1]["status"] == "interrupted"
            assert_mlflow_matches(folder)
    finished = [row["trial"] for row in rows(folder) if row["status"] in ENDED]
    log = run(path)
    assert "resumed" in log and not any(f"trial {trial} " in log.split("\n\n")[0] for trial in finished)
    assert_mlflow_matches(folder)
    assert not survivors(started, 120)  # after a kill, Ray's agents take about a minute to notice
    undisturbed = sweep_here(path, "name=undisturbed").folder
    assert [(row["status"], row["score"]) for row in rows(folder)] == [
        (row["status"], row["score"]) for row in rows(undisturbed)
    ]


@pytest.mark.skipif((os.cpu_count() or 1) < 2, reason="needs two cores")
def test_two_workers_match_one_on_an_uneven_batch(sweep_file, tmp_path):
    tiny.pictures(tmp_path / "images", 3)
    train = {"batch_size": 3, "lr_scheduler": "cosine", "warmup_images": 4}
    path = sweep_file(
        train=train,
        search={"max_images": 20, "min_images": 10},
        resources={"workers_per_trial": 2, "gpus_per_worker": 0},
    )
    assert "2 workers of" in run(path)
    two, one = Results.open(tmp_path / "results" / "sweep"), sweep_here(path, "name=one")
    assert two.records[0].score == pytest.approx(one.records[0].score, abs=1e-6) and one.records[0].score < 0.999
    assert [point.learning_rate for point in two.records[0].curve] == [
        point.learning_rate for point in one.records[0].curve
    ]
    torch.testing.assert_close(*(load_file(each.weights(each.records[0])) for each in (two, one)), atol=1e-4, rtol=1e-3)


def test_a_hung_worker_times_out_and_its_trial_goes_on(sweep_file, tmp_path):
    path, folder = sweep_file(search=LONG, resources=ONE_SLOT | {"stall_minutes": 0.2}), tmp_path / "results" / "sweep"
    driver = start(path)
    try:
        wait_until(lambda: midway(folder, 0))
        [hung] = train_workers(driver)
        hung.suspend()
    finally:
        log = wait_for_exit(driver, path)
    assert "made no progress" in log and "resumed" in log and rows(folder)[0]["status"] == "completed"
    assert not survivors([hung])


def test_a_sweep_is_whole_after_a_node_dies(sweep_file, tmp_path):
    path, folder = sweep_file(space=RATES, search=LONG | {"trials": 12}), tmp_path / "results" / "sweep"
    with Cluster(tmp_path / "home") as cluster:
        address, kill_second_node = cluster.start_two_nodes()
        driver = start(path, "--address", address, env=cluster.environment)
        try:
            wait_until(
                lambda: (
                    sum(row["status"] == "running" and 0 < int(row["images_seen"]) < 128 for row in rows(folder)) == 2
                )
            )
            kill_second_node()
        finally:
            log = wait_for_exit(driver, path)
    assert "It will go on from its checkpoint" in log
    assert len(rows(folder)) == 12 and {row["status"] for row in rows(folder)} <= ENDED
    assert_mlflow_matches(folder)


def test_a_job_can_be_stopped_and_resubmitted_and_its_results_outlive_it(sweep_file, model, cli, tmp_path):
    upload = tmp_path / "upload"
    tiny.pictures(upload / "photos")
    shutil.copytree(
        Path(__file__).parent.parent / "search", upload / "search", ignore=shutil.ignore_patterns("__pycache__")
    )
    sweep_file(space=RATES, search=LONG | {"trials": 3}, resources=ONE_SLOT, data={"path": "photos"}).rename(
        upload / "sweep.yaml"
    )
    command = ["--working-dir", ".", "--", "python", "-m", "search", "run", "sweep.yaml"]
    with Cluster(tmp_path / "home") as cluster:
        folder = cluster.home / "diffsweep-results" / "sweep"
        cluster.start_head()
        cluster.ray(
            "job",
            "submit",
            "--no-wait",
            "--submission-id=first",
            "--working-dir",
            ".",
            *command[2:],
            "--set",
            "search.trials=99",
            cwd=upload,
        )
        wait_until(lambda: midway(folder, 1))
        cluster.ray("job", "stop", "first")
        assert "running" not in {row["status"] for row in rows(folder)}
        assert_mlflow_matches(folder)
        count = len(rows(folder)) + 1
        assert " wins with a score" in cluster.ray(
            "job", "submit", *command, "--set", f"search.trials={count}", cwd=upload
        )
    shutil.rmtree(upload)
    assert not cluster.scratch.exists() and len(rows(folder)) == count
    assert_mlflow_matches(folder)
    client, _ = mlflow_runs(folder)
    assert load_file(
        client.download_artifacts(rows(folder)[0]["mlflow_run_id"], "pytorch_lora_weights.safetensors", str(tmp_path))
    )
    assert "No mistakes" in cli("check", folder / "best" / "recipe.yaml")


def test_git_ignored_data_in_a_job_names_the_ignore_file(sweep_file, cli, monkeypatch):
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")
    assert ".gitignore" in cli("run", sweep_file(data={"path": "ignored"}), status=2)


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
    monkeypatch.setattr("search.tracking._PATIENCE_SECONDS", 120)  # a busy machine is slow to start a server
    try:
        serve()
        with ThreadPoolExecutor() as thread:
            interruption = thread.submit(outage)
            sweep_here(path)
            interruption.result()
        output = capsys.readouterr().out
        assert "MLflow failed" in output and "MLflow has caught up" in output and "hunter2" not in output
        assert_mlflow_matches(folder, uri)
    finally:
        for server in servers:
            end(server)


@pytest.mark.parametrize(
    ("wanted", "nodes", "layout"),
    [
        ({}, [{"CPU": 2}], Layout(2, 1, 1, 0)),
        ({"concurrent_trials": 2}, [{"CPU": 16}], Layout(2, 1, 8, 0)),
        ({}, [{"CPU": 4}, {"CPU": 32, "GPU": 4}], Layout(4, 1, 1, 1)),
        ({"gpus_per_worker": 0.4}, [{"CPU": 32, "GPU": 2}], Layout(4, 1, 1, 0.4)),
        ({"workers_per_trial": 4}, [{"CPU": 8, "GPU": 3}] * 2, Layout(1, 4, 1, 1)),
    ],
)
def test_slots_fill_the_cluster(wanted, nodes, layout):
    assert lay_out(Resources(**wanted), nodes, trials=24) == layout


@pytest.mark.parametrize(
    "wanted", [{"gpus_per_worker": 1}, {"workers_per_trial": 5}, {"cpus_per_worker": 3}, {"concurrent_trials": 5}]
)
def test_an_impossible_request_is_refused(wanted):
    with pytest.raises(InputError, match=f"resources.{next(iter(wanted))}: .*4 CPUs and 0 GPUs"):
        lay_out(Resources(**wanted), [{"CPU": 2}] * 2, trials=24)


def test_a_set_up_error_in_a_worker_is_a_message(sweep_file, tmp_path):
    pipeline = tiny.ddpm()
    pipeline.unet.conv_out.bias.data += torch.nan
    pipeline.save_pretrained(tmp_path / "damaged")
    log = wait_for_exit(start(path := sweep_file(model="damaged", resources=ONE_SLOT)), path, status=2)
    assert "sweep.yaml:2: model: its loss is zero or not finite" in log and "Traceback" not in log
    assert_mlflow_matches(tmp_path / "results" / "sweep")
