"""A whole sweep in this process, and reading its table and its MLflow runs."""

import csv
import html

from mlflow import MlflowClient

from search.driver import run_sweep
from search.output.mlflow.embedded import embedded_uri
from tests.support.in_process import searching_here
from tests.support.plans import forget_accelerator, plan_of
from trainable.training import step


def sweep_here(path, *overrides):
    """The real driver, with its trials in this process."""
    forget_accelerator()
    return run_sweep(plan_of(path, *overrides), searching_here)[0]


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
        score = run.data.metrics.get("score")
        if row["status"] in ("completed", "pruned"):
            assert score == (float(row["score"]) if row["score"] else None)
        else:  # it has none, or one that is worse than any real one
            assert score is None or score > max(float(other["score"] or 1) for other in table.values())
        assert run.data.metrics["gain"] >= 0 and row["reason"][:20] in html.unescape(tags["mlflow.note.content"])
        for key in run.data.metrics:
            steps = [metric.step for metric in client.get_metric_history(run.info.run_id, key)]
            assert len(steps) == len(set(steps))


def break_steps(monkeypatch, error, after=0):
    optimizer_step, calls = step.optimizer_step, iter(range(10**6))

    def broken(*arguments):
        if next(calls) >= after:
            raise error
        return optimizer_step(*arguments)

    monkeypatch.setattr(step, "optimizer_step", broken)
