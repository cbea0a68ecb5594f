"""`diffsweep ui`: what its store shows of the folders, and who may see it."""

import json
import shutil
import subprocess
import sys
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest

from search.output.mlflow.ui import with_every_sweep
from search.output.mlflow.view import VIEW_TAG
from tests.support.browser import CHROMIUM, chromium
from tests.support.processes import end, free_port, listening, wait_until
from tests.support.rankings import by_change, write_checkpoints
from tests.support.sweeps import assert_mlflow_matches, mlflow_runs, sweep_here

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_charts")]

THREE_TRIALS = {
    "space": {"learning_rate": [0.02, 0.03], "beta1": [0.9]},
    "search": {"trials": 3, "scheduler": "none"},
    "samples": {"count": 0},
}


def winners(runs):
    return [run.data.tags["trial"] for run in runs if run.info.run_name.startswith("winner ")]


def test_each_run_has_its_trials_duration_and_colour_and_the_view_only_the_keys_that_varied(sweep_file):
    sweep = sweep_here(sweep_file(**THREE_TRIALS))
    client, runs = mlflow_runs(sweep.folder)
    trials = {int(run.data.tags["trial"]): run for run in runs if "trial" in run.data.tags}
    for trial, run in trials.items():
        assert run.info.end_time - run.info.start_time == pytest.approx(1000 * sweep.records[trial].seconds, abs=1)
    assert len({run.data.tags["mlflow.runColor"] for run in trials.values()}) == 3
    view = json.loads(client.get_experiment_by_name("sweep").tags[VIEW_TAG])
    assert [column for column in view["selectedColumns"] if "params" in column] == ["params.`learning_rate`"]
    assert len(client.search_runs([runs[0].info.experiment_id], view["searchFilter"])) == 3


def test_a_ranked_files_run_is_named_by_its_number(sweep_file, cli, tmp_path, monkeypatch):
    write_checkpoints(tmp_path / "out", 2)
    cli("rank", by_change(sweep_file, tmp_path, monkeypatch), "out")
    _, runs = mlflow_runs(tmp_path / "results" / "sweep")
    assert {run.info.run_name.split()[-1] for run in runs} == {"sweep", "…20", "…40"}


def test_a_name_that_is_run_again_has_one_winner_and_the_deleted_sweep_keeps_its_runs(sweep_file):
    folder = sweep_here(path := sweep_file(**THREE_TRIALS)).folder
    shutil.rmtree(folder)
    sweep_here(path)
    client, runs = mlflow_runs(folder)
    earlier = client.search_runs([client.get_experiment_by_name("sweep (earlier 1)").experiment_id])
    assert len(winners(runs)) == len(winners(earlier)) == 1
    assert_mlflow_matches(folder)


def test_a_newer_folder_that_is_copied_over_an_older_one_is_shown(sweep_file, cli, tmp_path, capsys):
    sweep = sweep_here(sweep_file(**THREE_TRIALS))
    laptop = shutil.copytree(tmp_path / "results", tmp_path / "laptop")
    worst = sweep.by_standing[-1].trial
    cli("pick", "sweep", "--trial", worst)
    shutil.copytree(sweep.folder, laptop / "sweep", dirs_exist_ok=True)
    assert winners(mlflow_runs(laptop / "sweep")[1]) != [str(worst)]
    with_every_sweep(laptop)
    assert winners(mlflow_runs(laptop / "sweep")[1]) == [str(worst)] and "up to date" in capsys.readouterr().out
    client = with_every_sweep(laptop)
    client.delete_experiment(client.get_experiment_by_name("sweep").experiment_id)
    with_every_sweep(laptop)
    assert capsys.readouterr().out == "" and client.get_experiment_by_name("sweep").lifecycle_stage == "deleted"


@pytest.mark.skipif(not CHROMIUM, reason="needs chromium on the path")
def test_only_the_printed_link_opens_it_and_that_keeps_the_users_charts(sweep_file, tmp_path):
    sweep_here(sweep_file(**THREE_TRIALS))
    port, errors = free_port(), tmp_path / "errors.txt"
    command = [sys.executable, "-u", "-m", "search", "ui", "--results", tmp_path / "results", "--port", str(port)]
    with errors.open("w") as log:
        server = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True)
    try:
        link = next(line.split()[-1] for line in server.stdout if line.startswith("  sweep: "))
        wait_until(lambda: listening(port))
        for path in ("/", "/?key=wrong", "/sweep/1", "/ajax-api/2.0/mlflow/experiments/get?experiment_id=1"):
            with pytest.raises(HTTPError, match="403"):
                urlopen(f"http://127.0.0.1:{port}{path}")
        with chromium() as browser:
            page = browser.new_page()
            page.set_default_timeout(120_000)
            page.goto(link)
            page.locator('.ag-pinned-left-cols-container .ag-row[row-index="0"]', has_text="winner").wait_for()
            stored = "Object.keys(localStorage).find(key => key.includes('ExperimentPage-[\"1\"]'))"
            view = json.loads(page.evaluate(f"localStorage.getItem({stored})"))
            view["compareRunCharts"].append(view["compareRunCharts"][1] | {"uuid": "mine", "metricKey": "seconds"})
            page.goto(f"http://127.0.0.1:{port}/version")
            page.evaluate(f"view => localStorage.setItem({stored}, JSON.stringify(view))", view)
            page.goto(link)
            page.locator('.ag-pinned-left-cols-container .ag-row[row-index="0"]', has_text="winner").wait_for()
            charts = json.loads(page.evaluate(f"localStorage.getItem({stored})"))["compareRunCharts"]
            assert [chart["uuid"] for chart in charts] == ["diffsweep-0", "diffsweep-1", "diffsweep-2", "mine"]
    finally:
        end(server)
    assert "Traceback" not in errors.read_text()
