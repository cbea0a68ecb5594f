"""The report, `status` and MLflow, on real sweeps in each state that a user may find one in."""

import html
import math
import re

import pytest
from PIL import Image

import search
from search.runner.sweep import Sweep
from search.verdict.decision import decide
from tests.support.browser import CHROMIUM, chromium
from tests.support.processes import wait_until
from tests.support.sweeps import assert_mlflow_matches, mlflow_runs, rows, sweep_here

pytestmark = pytest.mark.slow


def parent_and_children(folder):
    client, runs = mlflow_runs(folder)
    by_trial = {run.data.tags.get("trial"): run for run in runs}
    return client, by_trial.pop(None), by_trial


def test_a_running_sweep(sweep_file, cli, tmp_path, monkeypatch, no_charts):
    folder, report, seen = tmp_path / "results" / "sweep", Sweep.report, {}

    def look_midway(sweep, trial, *arguments):
        report(sweep, trial, *arguments)
        if trial == 1 and not seen:
            wait_until(lambda: all(row["mlflow_run_id"] for row in rows(folder)))
            wait_until(lambda: "val_score" in parent_and_children(folder)[2]["1"].data.metrics)
            seen.update(status=cli("status", "sweep"), runs=parent_and_children(folder), loaded=search.load("sweep"))
            cli("report", "sweep")
            seen["report"] = (folder / "report.html").read_text()

    monkeypatch.setattr(Sweep, "report", look_midway)
    monkeypatch.setattr("tests.conftest.forget_accelerator", lambda: None)  # which the running trial needs
    sweep_here(sweep_file(space={"learning_rate": [0.02]}, search={"scheduler": "none"}, samples={"count": 0}))
    _, parent, children = seen["runs"]
    assert [run.info.status for run in (parent, children["0"], children["1"])] == ["RUNNING", "FINISHED", "RUNNING"]
    assert "score" not in children["1"].data.metrics and "winner" not in parent.data.tags
    assert "It is running" in seen["status"] and "· running ·" in seen["report"] and not seen["loaded"].is_final
    assert all("Trial 0 leads" in text for text in (seen["status"], seen["report"], seen["loaded"].verdict))
    assert_mlflow_matches(folder)


def test_a_sweep_with_no_winner(sweep_file, cli):
    sweep = sweep_here(sweep_file(train={"learning_rate": 9}, space={"learning_rate": [8]}))
    _, parent, children = parent_and_children(sweep.folder)
    texts = [cli("status", "sweep"), (sweep.folder / "report.html").read_text(), search.load("sweep").verdict]
    assert all("No trial gave a usable result" in text for text in (*texts, parent.data.tags["mlflow.note.content"]))
    assert (parent.info.status, parent.data.tags["winner"]) == ("FAILED", "none") and len(children) == len(
        sweep.records
    )
    for run in children.values():
        assert run.data.metrics["gain"] == 0 and math.isnan(run.data.metrics["val_score"])
    assert not (sweep.folder / "best").exists() and "The file" not in texts[1]


@pytest.fixture
def with_five_ties(sweep_file):
    """Its recipes differ by next to nothing, and the loss decides."""
    space = {"weight_decay": [0.011, 0.012, 0.013, 0.014, 0.015]}
    search = {"trials": 6, "scheduler": "none", "noise_levels": 1}
    return sweep_here(sweep_file(space=space, search=search, data={"validation": 3}, samples={"count": 2, "steps": 1}))


def test_a_sweep_that_the_loss_decides_shows_every_tie(with_five_ties):
    sweep, verdict = with_five_ties, decide(with_five_ties)
    report = html.unescape((sweep.folder / "report.html").read_text())
    samples = report.partition('<section id="samples">')[2].partition("</section>")[0]
    assert len(verdict.undecided) == 5 and sorted(re.findall(r"<b>Trial (\d)", samples)) == list("012345")
    assert samples.count('alt="Trial') == 6 * 2 and "no room to draw" not in report

    client, parent, children = parent_and_children(sweep.folder)
    winner = children[parent.data.tags["winner"]]
    assert winner.data.metrics["place"] == 1 and "quality" not in winner.data.metrics
    assert client.list_artifacts(winner.info.run_id, "images")


@pytest.mark.skipif(not CHROMIUM, reason="needs chromium on the path")
def test_a_large_sample_opens_at_its_full_size_and_a_phone_needs_no_sideways_scroll(with_five_ties, cli):
    sweep = with_five_ties
    for path in sweep.samples(winner := decide(sweep).winner.first):
        Image.new("RGB", (1024, 1024)).save(path)
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1280, "height": 1100})
        page.goto(f"file://{cli('report', 'sweep').strip()}")
        picture = page.locator(f'img[alt^="Trial {winner.trial}"]').first
        assert picture.bounding_box()["width"] < 200
        picture.click()
        assert picture.bounding_box()["height"] >= 1024 == picture.evaluate("image => image.naturalHeight")
        picture.click()
        page.set_viewport_size({"width": 390, "height": 780})
        assert page.evaluate("document.documentElement.scrollWidth") == 390
