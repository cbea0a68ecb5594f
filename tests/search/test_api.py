"""`search.run` and `search.load`."""

import json
import math
import re
import shutil
import subprocess
import sys
from importlib.resources import files

import numpy as np
import pytest
import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler, PopulationBasedTraining
from ray.tune.search import BasicVariantGenerator
from tensorboardX.proto.event_pb2 import Event

import search
from tests.support import ROOT
from tests.support.processes import wait_until
from tests.support.records import FORMAT_1
from tests.support.sweeps import assert_mlflow_matches, rows

ONE_SLOT = {"concurrent_trials": 1, "cpus_per_worker": 1}


class Listener(tune.Callback):
    def __init__(self):
        self.results = []

    def on_trial_result(self, iteration, trials, trial, result):
        assert "reply" not in result
        self.results.append((int(trial.trial_id), result["images_seen"]))


class BestOfThree(FIFOScheduler):
    """Pauses three new trials at their first result, and lets only the best go on."""

    def __init__(self):
        super().__init__()
        self.waiting, self.chosen = {}, None

    def on_trial_result(self, tune_controller, trial, result):
        if int(trial.trial_id) < 4 or trial is self.chosen:
            return self.CONTINUE
        self.waiting[trial] = result["score"]
        return self.PAUSE

    def choose_trial_to_run(self, tune_controller):
        if not self.chosen and [trial.status for trial in self.waiting] == ["PAUSED"] * 3:
            self.chosen = min(self.waiting, key=self.waiting.get)
            for trial in self.waiting.keys() - {self.chosen}:
                tune_controller.stop_trial(trial)
            return self.chosen
        return None


def scalars(folder, tag):
    """From TensorBoard's files, in which each event lies between its length and two checksums."""
    for path in sorted(folder.glob("events.out.tfevents.*")):
        rest = path.read_bytes()
        while rest:
            length = int.from_bytes(rest[:8], "little")
            event, rest = Event.FromString(rest[12 : 12 + length]), rest[16 + length :]
            yield from ((event.step, value.simple_value) for value in event.summary.value if value.tag == tag)


@pytest.mark.slow
def test_a_run_on_the_callers_ray_takes_tunes_searcher_and_callbacks(own_ray, sweep_file, tmp_path):
    path = sweep_file(space={"learning_rate": {"loguniform": [1e-4, 1e-2]}}, search={"trials": 2}, resources=ONE_SLOT)
    chosen, listener = BasicVariantGenerator(points_to_evaluate=[{"learning_rate": 2e-3}]), Listener()
    results = search.run(path, tmp_path / "results", searcher=chosen, callbacks=[listener])
    assert ray.is_initialized() and results.trials.learning_rate[1] == 2e-3 and results.winner.weights.exists()
    assert dict(listener.results) == dict(enumerate(results.trials.images_seen))
    wait_until(lambda: ray.available_resources().get("CPU") == 2, 30)  # it gives back all that it took
    # Controllers that each set up their one process's logging, and write such a file, can deadlock.
    assert not list(own_ray.glob("train/*-controller-*")) and list(own_ray.glob("train/*-worker-*"))


@pytest.mark.slow
@pytest.mark.thorough
def test_two_runs_on_the_callers_ray_with_tunes_own_parts(own_ray, sweep_file, tmp_path):
    space = {"learning_rate": {"loguniform": [1e-4, 1e-2]}}
    budget = {"trials": 4, "max_images": 32, "min_images": 8, "validate_every": 8}
    path = sweep_file(space=space, train={"method": "full", "learning_rate": 5}, search=budget, resources=ONE_SLOT)
    sweep, root, first, second = json.loads(path.read_text()), tmp_path / "results", Listener(), Listener()

    chosen = BasicVariantGenerator(points_to_evaluate=[{"learning_rate": 2e-3}])
    before = search.run(sweep, root, searcher=chosen, callbacks=[first])
    assert ray.is_initialized() and list(before.trials.learning_rate[:2]) == [5, 2e-3]
    assert before.trials.status[0] == "diverged" and before.winner.weights.parent.name == "best"

    sweep["search"]["trials"] = np.int64(7)
    results = search.run(sweep, root, scheduler=BestOfThree(), callbacks=[second])
    assert results.trials[:4].drop(columns="place").equals(before.trials.drop(columns="place"))
    assert {trial for trial, _ in second.results} == {4, 5, 6}
    assert second.results[:3] == [(4, 8), (5, 8), (6, 8)] and len(set(second.results)) == len(second.results)
    assert sorted(results.trials.status[4:]) == ["completed", "pruned", "pruned"]
    assert "BestOfThree stopped it at 8 images." in set(results.trials.reason)
    assert_mlflow_matches(results.folder)

    analysis = tune.ExperimentAnalysis(results.folder / "tune")
    trials = sorted(analysis.trials, key=lambda trial: trial.trial_id)
    assert [trial.trial_id for trial in trials] == [f"{number:04}" for number in range(7)]
    for trial, row in zip(trials, results.trials.itertuples(), strict=True):
        history, last = analysis.trial_dataframes[trial.trial_id], trial.last_result
        assert (trial.config["learning_rate"], trial.config["method"]) == (row.learning_rate, "full")
        assert (last["images_seen"], last["diverged"]) == (row.images_seen, row.status == "diverged")
        assert math.isnan(last["score"]) if last["diverged"] else history.score.min() == row.score
        scored = history.dropna(subset="score")
        expected = list(zip(scored.images_seen, scored.score.astype("float32"), strict=True))
        assert list(scalars(results.folder / "tune" / trial.trial_id, "ray/tune/score")) == expected
    for key in ("best_cost", "best_score"):
        assert int(analysis.get_best_trial(key, "min").trial_id) == results.trials.score.idxmin()
    train_logs = "".join(log.read_text() for log in own_ray.glob("train/*worker*"))
    assert re.search(r"Reporting training result.*'images_seen'.*'score'", train_logs)


@pytest.mark.slow
@pytest.mark.thorough
def test_the_documented_example_runs_and_can_be_carried_on_in_its_process(sweep_file, tmp_path):
    [example] = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "python.md").read_text(), re.DOTALL)
    again = """
import os, ray
assert not ray.is_initialized() and not [name for name in os.environ if name.startswith("RAY_AUTH")]
sweep["search"]["trials"] += 1
assert len(search.run(sweep).trials) == len(results.trials) + 1
"""
    example = example.replace(
        "\nresults =", '\nsweep["resources"] = {"concurrent_trials": 1}\nsweep["search"]["trials"] = 2\nresults ='
    )  # ends sooner
    done = subprocess.run([sys.executable, "-c", example + again], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stdout + done.stderr
    results = search.load("first", tmp_path / "results")
    assert results.trials.score.min() < 1 and results.winner.weights.exists()


def test_load_gives_the_table_and_the_winner(tmp_path):
    root = shutil.copytree(FORMAT_1, tmp_path / "results")
    results, stored = search.load("toy", root), rows(root / "toy")
    assert set(results.trials.columns) >= set(stored[0]) and list(results.trials.columns[:8]) == list(stored[0])[:8]
    assert not results.is_final and f"Trial {results.winner.trial} leads" in results.verdict
    assert list(results.trials.score) == [float(row["score"]) for row in stored]
    assert results.winner.recipe["learning_rate"] == float(stored[results.winner.trial]["learning_rate"])
    assert results.winner.weights.exists() and (files("search") / "py.typed").is_file()
    with pytest.raises(search.InputError, match="The sweeps there are toy"):
        search.load("other", root)


@pytest.mark.parametrize(
    ("change", "own", "message"),
    [
        ({"train": {"lr": 1}}, {}, "the sweep: train.lr: isn't a key. Did you mean learning_rate"),
        ({"space": {"learning_rate": tune.loguniform(1e-4, 1e-2)}}, {}, "Write a range as"),
        ({}, {"searcher": "tpe"}, "A name goes in search.searcher"),
        ({}, {"searcher": BasicVariantGenerator()}, "Add a `space`"),
        ({}, {"scheduler": PopulationBasedTraining(hyperparam_mutations={"beta1": [0.9]})}, "can't be used"),
    ],
)
def test_a_mistake_is_raised_before_any_work(tiny_sweep, tmp_path, change, own, message):
    with pytest.raises(search.InputError, match=message):
        search.run(json.loads(tiny_sweep().read_text()) | change, tmp_path / "results", **own)
    assert not (tmp_path / "results").exists()
