"""What a sweep on Ray survives."""

import os
import re
import shutil
import signal

import psutil
import pytest
from ray.tune import ExperimentAnalysis
from safetensors.torch import load_file

import search
from search.store.files import Store
from search.store.results import Results
from tests.support import ROOT, tiny
from tests.support.cluster import Cluster
from tests.support.processes import RELAY, actors, end, run, start, survivors, wait_for_exit, wait_until
from tests.support.sweeps import assert_mlflow_matches, mlflow_runs, rows, sweep_here

pytestmark = pytest.mark.slow

RATES = {"learning_rate": {"loguniform": [1e-4, 3e-2]}}
ONE_SLOT = {"concurrent_trials": 1, "cpus_per_worker": 1}
LONG = {"trials": 4, "max_images": 320, "min_images": 160, "validate_every": 32}
ENDED = {"completed", "pruned"}


def midway(folder, trial):
    """Whether that trial, or a later one, is running with a checkpoint behind it and steps ahead."""
    return any(row["status"] == "running" and 0 < int(row["images_seen"]) < 128 for row in rows(folder)[trial:])


@pytest.mark.thorough
def test_a_sweep_survives_ctrl_c(sweep_file, tmp_path):
    path = sweep_file(space=RATES, search=LONG | {"trials": 3}, resources=ONE_SLOT)
    driver, folder = start(path), tmp_path / "results" / "sweep"
    try:
        wait_until(lambda: midway(folder, 1))
        started = psutil.Process(driver.pid).children(recursive=True)
        driver.send_signal(signal.SIGINT)
    finally:
        log = wait_for_exit(driver, path, 130)
    assert "Traceback" not in log and not survivors(started) and rows(folder)[-1]["status"] == "interrupted"
    assert_mlflow_matches(folder)
    sweep_here(path)
    assert_mlflow_matches(folder)
    undisturbed = sweep_here(path, "name=undisturbed").folder
    assert [(row["status"], row["score"]) for row in rows(folder)] == [
        (row["status"], row["score"]) for row in rows(undisturbed)
    ]


def test_two_slots_share_the_trials_and_one_survives_a_killed_worker(sweep_file, tmp_path):
    budget = LONG | {"trials": 99, "scheduler": "none"}
    path = sweep_file(space=RATES, search=budget, resources={"concurrent_trials": 2}, samples={"count": 0})
    driver, folder = start(path), tmp_path / "results" / "sweep"

    def both_are_midway():
        running = [row for row in rows(folder) if row["status"] == "running"]
        return len(running) == 2 and all(0 < int(row["images_seen"]) < 256 for row in running)

    def victim():
        return next((each for each in Results.open(Store(folder)).records.values() if each.retries), None)

    try:
        wait_until(both_are_midway)
        actors(driver, "RayTrainWorker")[0].kill()
        wait_until(lambda: victim() and victim().status == "completed")
        driver.send_signal(signal.SIGINT)
    finally:
        log = wait_for_exit(driver, path, 130)
    assert "2 at a time" in log and "Its worker or node died. It will go on" in log and "Traceback" not in log
    assert {row["status"] for row in rows(folder)} <= {"completed", "interrupted"}
    rate = f"train.learning_rate={victim().recipe.learning_rate}"
    undisturbed = sweep_here(path, "name=undisturbed", "search.trials=1", rate).records[0]
    assert victim().evaluations == undisturbed.evaluations
    assert_mlflow_matches(folder)


JUDGE = """
import os


def fails_in_one_worker(pictures, prompts, training_images):
    try:
        os.mkdir("{marker}")
    except FileExistsError:
        return [1.0] * len(pictures)
    raise MemoryError("this card is too small")
"""


@pytest.mark.thorough
def test_a_bad_slot_a_hung_worker_a_stopped_relay_and_a_killed_pool(sweep_file, tmp_path):
    (tmp_path / "judge.py").write_text(JUDGE.format(marker=tmp_path / "workers"))
    budget = LONG | {"objective": "judge:fails_in_one_worker", "trials": 99, "scheduler": "none"}
    resources = {"concurrent_trials": 2, "stall_minutes": 0.15}
    path = sweep_file(space=RATES, search=budget, resources=resources, samples={"count": 1, "steps": 1})
    driver, folder, log = start(path), tmp_path / "results" / "sweep", path.with_suffix(".log")
    try:
        wait_until(lambda: "One worker is given up" in log.read_text())
        for trial, (actor, sign) in enumerate([("RayTrainWorker", "made no progress"), (RELAY, "Tune process died")]):
            wait_until(lambda trial=trial: midway(folder, trial))
            for each in (hung := actors(driver, actor)):
                each.suspend()
            wait_until(lambda sign=sign: sign in log.read_text() and "resumed" in log.read_text().partition(sign)[2])
            wait_until(lambda hung=hung: len(survivors(hung, 0)) < len(hung), 30)  # the retired one keeps its place
        wait_until(lambda: midway(folder, 2))
        actors(driver, "SlotPool")[0].kill()
        output = wait_for_exit(driver, path, status=1)
    finally:
        end(driver)
    assert "this card is too small" in output and "The same command carries on" in output and "Traceback" not in output
    assert {row["status"] for row in rows(folder)} <= {"completed", "interrupted"}


@pytest.mark.thorough
def test_slots_follow_an_autoscaler_with_a_bucket_for_a_disk(sweep_file, s3, tmp_path):
    """Its GPUs are only numbers, so the workers say that they train on the CPU."""
    path, token = sweep_file(space=RATES, search={"trials": 2}), "hf_" + "s3cret" * 6
    with Cluster(tmp_path / "home") as cluster:
        del cluster.environment["AWS_SECRET_ACCESS_KEY"], cluster.environment["XDG_CACHE_HOME"]  # the driver has those
        address = cluster.start_autoscaling({"CPU": 1, "GPU": 1}, most=1)
        environment = os.environ | {"HOME": str(cluster.home), "HF_TOKEN": token}
        log = run(path, "--address", address, "--results", "s3://sweeps/r", env=environment)
        files = [each for folder in (cluster.scratch, tmp_path) for each in folder.rglob("*") if each.is_file()]
        assert not [each for each in files if token.encode() in each.read_bytes()]
    assert "Asking the autoscaler" in log and "up to 2 at a time, each on 1 GPU" in log and "trains on the CPU" in log
    s3.move_to_another_machine()
    assert set(search.load("sweep", "s3://sweeps/r").trials.status) <= ENDED and " wins, with" in log


@pytest.mark.parametrize("stopped_first", [False, pytest.param(True, marks=pytest.mark.thorough)])
def test_a_jobs_results_outlive_it(sweep_file, cli, tmp_path, stopped_first):
    upload = tmp_path / "upload"
    tiny.pictures(upload / "photos")
    shutil.copytree(ROOT / "search", upload / "search", ignore=shutil.ignore_patterns("__pycache__"))
    sweep_file(space=RATES, search=LONG | {"trials": 3}, resources=ONE_SLOT, data={"path": "photos"}).rename(
        upload / "sweep.yaml"
    )
    command = ["--working-dir", ".", "--", "python", "-m", "search", "run", "sweep.yaml"]
    with Cluster(tmp_path / "home") as cluster:
        folder = cluster.home / "diffsweep-results" / "sweep"
        cluster.start_head()
        count = 2
        if stopped_first:
            endless = [*command, "--set", "search.trials=99"]
            cluster.ray("job", "submit", "--no-wait", "--submission-id=first", *endless, cwd=upload)
            wait_until(lambda: midway(folder, 1))
            cluster.ray("job", "stop", "first")
            assert "running" not in {row["status"] for row in rows(folder)}
            assert_mlflow_matches(folder)
            count = len(rows(folder)) + 1
        assert " wins, with" in cluster.ray("job", "submit", *command, "--set", f"search.trials={count}", cwd=upload)
    shutil.rmtree(upload)
    assert not cluster.scratch.exists() and len(rows(folder)) == count
    assert_mlflow_matches(folder)
    client, _ = mlflow_runs(folder)
    assert load_file(
        client.download_artifacts(rows(folder)[0]["mlflow_run_id"], "pytorch_lora_weights.safetensors", str(tmp_path))
    )
    assert "No mistakes" in cli("check", folder / "best" / "recipe.yaml")


def test_tunes_own_classes_resume_after_kill_9(sweep_file, tmp_path):
    """`benchmarks.kill_driver` does this to every searcher with every scheduler."""
    path = sweep_file(
        train={"method": "full", "learning_rate": 1e-3},
        space={"learning_rate": {"loguniform": [1e-5, 1e-4]}},
        search=LONG | {"searcher": "tpe", "scheduler": "asha"},
        resources=ONE_SLOT,
    )
    driver, folder = start(path), tmp_path / "results" / "sweep"
    try:
        wait_until(lambda: midway(folder, 2))
        started = psutil.Process(driver.pid).children(recursive=True)
        driver.kill()
    finally:
        wait_for_exit(driver, path, -9)
    before = rows(folder)
    log = run(path)
    assert [row["score"] for row in rows(folder)[:2]] == [row["score"] for row in before[:2]]
    assert not re.search(r"\] trial [01] ", log) and f"trial {len(before) - 1} resumed" in log
    assert len({row["learning_rate"] for row in rows(folder)}) == len(rows(folder)) == 4
    # The baseline leads at the rung, so ASHA prunes the others only if it has remembered that.
    assert {row["status"] for row in rows(folder)[1:]} == {"pruned"}
    curves = ExperimentAnalysis(folder / "tune").trial_dataframes
    assert [list(curves[trial].images_seen) for trial in sorted(curves)] == [
        list(range(32, int(row["images_seen"]) + 1, 32)) for row in rows(folder)
    ]
    assert_mlflow_matches(folder)
    assert not survivors(started, 120)  # after a kill, Ray's agents take about a minute to notice
