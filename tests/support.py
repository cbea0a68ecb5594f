"""What several test files, and the benchmarks, do with a sweep."""

import contextlib
import csv
import json
import socket
import subprocess
import sys
import time

import psutil
from accelerate.state import AcceleratorState
from mlflow import MlflowClient

from search.driver import drive
from search.local import in_this_process
from search.preflight import make_plan
from search.tracking import embedded_uri
from trainable.events import Progress
from trainable.jobs import Train


def forget_accelerator():
    """Accelerate allows a process one precision. A sweep needs no more, but a test run does."""
    AcceleratorState._reset_state(reset_partial_state=True)


def write_sweep(path, model, images, **sections):
    content = {
        "model": str(model),
        "data": {"path": str(images), "prompt": "a sks toy", "resolution": 16},
        "train": {"learning_rate": 0.01, "batch_size": 2},
        "search": {"max_images": 16, "min_images": 8},
    }
    for name, values in sections.items():
        content[name] = content.get(name, {}) | values if isinstance(values, dict) else values
    path.write_text(json.dumps(content, indent=1))  # JSON is YAML
    return path


def plan_of(path, *overrides):
    return make_plan(str(path), overrides, path.parent / "results")


def sweep_here(path, *overrides):
    """The real driver, with its trials in this process."""
    forget_accelerator()
    return drive(plan_of(path, *overrides), in_this_process)


def finish(worker, recipe, folder):
    while isinstance(reply := worker.handle(Train(recipe, folder)), Progress) and reply.status == "running":
        pass
    assert isinstance(reply, Progress), reply.traceback or reply.reason
    return reply


def start(path, *arguments, **options):
    command = [sys.executable, "-m", "search", "run", str(path), "--results", str(path.parent / "results"), *arguments]
    with path.with_suffix(".log").open("w") as log:
        return subprocess.Popen(command, stdout=log, stderr=subprocess.STDOUT, cwd=path.parent, **options)


def wait_for_exit(process, path, status=0):
    try:
        assert process.wait(400) == status, path.with_suffix(".log").read_text()
    finally:
        end(process)
    return path.with_suffix(".log").read_text()


def run(path, *arguments, **options):
    return wait_for_exit(start(path, *arguments, **options), path)


def end(process):
    """Ends a process that we started, and all that it started."""
    if process.poll() is None:
        for each in [*psutil.Process(process.pid).children(recursive=True), process]:
            with contextlib.suppress(psutil.NoSuchProcess):
                each.kill()
    process.wait()


def survivors(processes, seconds=30):
    def alive():
        with contextlib.suppress(psutil.NoSuchProcess):
            return [each for each in processes if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]
        return alive()

    deadline = time.monotonic() + seconds
    while alive() and time.monotonic() < deadline:
        time.sleep(0.2)
    return alive()


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return found


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def rows(folder):
    if not (folder / "trials.csv").exists():
        return []
    with (folder / "trials.csv").open(newline="", encoding="utf-8") as table:
        return list(csv.DictReader(table))


def mlflow_runs(folder, uri=None):
    client = MlflowClient(uri or embedded_uri(folder.parent))
    return client, client.search_runs([client.get_experiment_by_name(folder.name).experiment_id])


def assert_mlflow_matches(folder, uri=None):
    """One parent, one child a trial with its true status, no step logged twice, and nothing left running."""
    client, runs = mlflow_runs(folder, uri)
    table = {row["mlflow_run_id"]: row for row in rows(folder)}
    [parent] = [run for run in runs if "trial" not in run.data.tags]
    assert len(runs) == len(rows(folder)) + 1
    assert "RUNNING" not in {run.info.status for run in runs}
    for run in (run for run in runs if run is not parent):
        row, tags = table[run.info.run_id], run.data.tags
        assert (tags["trial"], tags["status"], tags["mlflow.parentRunId"]) == (
            row["trial"],
            row["status"],
            parent.info.run_id,
        )
        assert run.data.metrics.get("score") == (
            float(row["score"]) if row["status"] in ("completed", "pruned") else None
        )
        for key in run.data.metrics:
            steps = [metric.step for metric in client.get_metric_history(run.info.run_id, key)]
            assert len(steps) == len(set(steps))
