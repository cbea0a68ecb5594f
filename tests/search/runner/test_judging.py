"""Judging apart from training: edits of the judge, strengths, repeats, and verdicts that aren't final."""

import shutil
import signal
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file

import search
from search.runner.in_process import LocalRunner
from search.verdict.decision import decide
from tests.support.sweeps import assert_mlflow_matches, break_steps, mlflow_runs, rows, sweep_here
from trainable.messages import Failure

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_charts", "one_set_of_seeds")]

WEIGHTS = "pytorch_lora_weights.safetensors"
# It goes by how far each picture is from the base model's, which are the first that it sees.
JUDGE = """
import numpy as np
from my_taste import SIGN

def rate(pictures, prompts, training_images, seen=[]):
    seen.append(np.array(pictures, float))
    return SIGN * np.abs(seen[-1] - seen[0]).mean((1, 2, 3))
"""


@pytest.fixture
def run(sweep_file, tmp_path, monkeypatch):
    """Runs a sweep of three rates as a new process would, with a judge that likes change, or that hates it."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "my_judge.py").write_text(JUDGE)
    path = sweep_file(
        train={"learning_rate": 1e-3, "batch_size": 32},
        space={"learning_rate": [0.01, 0.03]},
        search={
            "objective": "my_judge:rate",
            "scheduler": "none",
            "max_images": 192,
            "min_images": 96,
            "noise_levels": 1,
        },
        samples={"count": 2, "steps": 1},
    )

    def sweep(*overrides, likes_change=True):
        (tmp_path / "my_taste.py").write_text(f"SIGN = {1 if likes_change else -1}")
        try:
            return sweep_here(path, *overrides)
        finally:
            sys.modules.pop("my_judge", None), sys.modules.pop("my_taste", None)

    return sweep


def outcome(sweep):
    """All that a user is told of a sweep's result, and handed."""
    results = search.load(sweep.folder.name, sweep.folder.parent)
    table = [
        {key: row[key] for key in ("trial", "status", "score", "quality", "strength")} for row in rows(sweep.folder)
    ]
    weights = {name: each.tobytes() for name, each in load_file(results.winner.weights).items()}
    pictures = [path.read_bytes() for path in sweep.samples(sweep.records[results.winner.trial])]
    assert results.is_final and results.winner.weights.parent.name == "best" and pictures
    return results.verdict.splitlines()[:3], table, weights, pictures


def test_an_edit_of_the_judge_or_the_samples_judges_again_and_trains_nothing(run, cli, capsys, monkeypatch):
    first = run()
    before, trained = outcome(first), {path: path.read_bytes() for path in first.folder.glob(f"trials/*/{WEIGHTS}")}
    assert decide(first).winner.first.recipe.learning_rate == 0.03 and decide(first).winner.first.strength == 1.3
    shutil.copytree(first.folder, first.folder.with_name("copy"))
    break_steps(monkeypatch, AssertionError("It trained."))

    capsys.readouterr()
    winner = decide(edited := run(likes_change=False)).winner.first
    assert (winner.trial, winner.best.images, winner.kept_images) == (0, 96, 192)  # its second-best checkpoint
    assert all(float(row["quality"]) < 0 for row in rows(edited.folder))
    exported, earlier = (load_file(edited.folder / name / WEIGHTS) for name in ("best", "trials/0000/checkpoints/96"))
    np.testing.assert_equal(exported, earlier)
    assert [path.name for path in edited.folder.glob("trials/0000/checkpoints/*")] == ["96"]
    output = capsys.readouterr().out
    assert "the code of my_judge:rate" in output and "Judging the kept weights of 3 trials again" in output
    assert "don't show the same code for my_judge:rate" in cli("compare", "sweep", "copy")
    assert_mlflow_matches(edited.folder)
    in_mlflow = {run.data.tags.get("trial"): run.data.metrics.get("quality") for run in mlflow_runs(edited.folder)[1]}
    assert all(in_mlflow[row["trial"]] == float(row["quality"]) for row in rows(edited.folder))

    more = run("samples.count=5", "samples.steps=2")
    assert decide(more).winner.cases % 5 == 0 and len(more.samples(None)) == 5
    assert outcome(again := run()) == before and "were judged alike" in cli("compare", "sweep", "copy")
    assert {len(list(folder.glob("*.png"))) for folder in again.folder.glob("*/**/samples*")} == {2}
    assert trained == {path: path.read_bytes() for path in trained} and not (again.folder / "previous").exists()


def test_a_search_that_ended_by_itself_stays_ended_under_another_judge(run, monkeypatch):
    rates = "space.learning_rate={loguniform: [1e-4, 0.03]}"
    first = run(rates)
    break_steps(monkeypatch, AssertionError("It trained."))
    edited = run(rates, likes_change=False)
    assert edited.manifest.ending == "nothing_to_gain" and edited.records.keys() == first.records.keys()
    assert decide(edited).winner.trial != decide(first).winner.trial


def test_adding_or_removing_max_drift_gives_a_fresh_sweeps_verdict(run, monkeypatch):
    free = run()
    winner = decide(free).winner.first
    drifts = {
        each.strength: each.drift
        for each in winner.rounds[free.manifest.final_round]
        if each.images == winner.kept_images
    }
    limit = f"search.max_drift={(drifts[1] + drifts[1.3]) / 2}"
    without, limited = outcome(free), outcome(fresh := run("name=fresh", limit))
    assert (winner.strength, fresh.records[winner.trial].strength) == (1.3, 1)
    break_steps(monkeypatch, AssertionError("It trained."))
    assert outcome(run(limit)) == limited and outcome(run("name=fresh")) == without


def test_repeats_are_judged_at_the_strength_that_is_exported(run):
    sweep = run("search.confirm=1", "search.confirm_seeds=1")
    first, repeat = decide(sweep).winner.runs
    assert first.strength == repeat.strength == 1.3 and repeat.final.drift > 0
    assert repeat.value > repeat.judgements[repeat.kept_images].quality  # which is at strength 1
    assert decide(sweep).winner.value == pytest.approx((first.value + repeat.value) / 2)
    assert rows(sweep.folder)[repeat.trial]["strength"] == "1.3"


def test_the_verdict_names_the_trials_that_could_not_be_judged_again(run, monkeypatch):
    sweep = run()
    best = decide(sweep).winner.first
    sweep.weights(best).unlink()
    break_steps(monkeypatch, AssertionError("It trained."))
    run("samples.steps=2")
    results = search.load("sweep", sweep.folder.parent)
    assert results.is_final and results.winner.trial != best.trial
    assert f"Trial {best.trial} couldn't be judged again, and so may not win: its weights" in results.verdict
    assert np.isnan(results.trials.quality[best.trial]) and results.trials.score[best.trial] == best.score


def test_an_unfinished_trial_goes_on_under_the_new_judge_with_its_best_weights_so_far(run, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        break_steps(patch, KeyboardInterrupt(), after=4)
        run("search.trials=1")
    edited, fresh = (run("search.trials=1", f"name={name}", likes_change=False) for name in ("sweep", "fresh"))
    assert edited.records[0].kept_images == 96 and outcome(edited) == outcome(fresh)


def test_after_ctrl_c_in_the_final_round_nothing_passes_for_the_winner(run, cli, monkeypatch):
    earlier = run("search.trials=1")
    (earlier.folder / "best" / "notes.txt").write_text("mine")
    old_weights = (earlier.folder / "best" / WEIGHTS).read_bytes()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(LocalRunner, "judge", lambda *_: signal.raise_signal(signal.SIGINT))
        run()
    folder, results = earlier.folder, search.load("sweep", earlier.folder.parent)
    assert not results.is_final and results.winner.weights.parent.name == f"{results.winner.trial:04}" != "0000"
    assert " leads with" in (said := cli("status", "sweep")) and "Still to come: the final round" in said
    assert "its best strength hasn't been found yet" in cli("export", "sweep", "--output", "a.safetensors")
    assert [path.name for path in (folder / "best").iterdir()] == ["notes.txt"] and not (
        folder / "report.html"
    ).exists()
    assert (folder / "previous" / "best" / WEIGHTS).read_bytes() == old_weights
    assert outcome(run()) == outcome(run("name=fresh")) and not (folder / "previous").exists()


def test_a_final_round_that_keeps_failing_is_named_and_tried_again_by_the_next_run(run, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(
            LocalRunner, "judge", lambda _, jobs: iter([Failure(status="failed", reason="No luck.")] * len(jobs))
        )
        sweep = run("search.trials=1")
    assert (
        "Trial 0 couldn't be judged in the final round: No luck." in search.load("sweep", sweep.folder.parent).verdict
    )
    assert outcome(run("search.trials=1")) == outcome(run("search.trials=1", "name=fresh"))


def test_an_edit_of_the_samples_trains_nothing_though_few_weights_are_kept(sweep_file, monkeypatch, capsys):
    rates = {"learning_rate": [0.03, 0.02, 0.015, 0.01, 0.005]}
    budget = {"trials": 6, "keep_weights": 0, "max_drift": 1e-9, "min_images": 16}
    path = sweep_file(train={"learning_rate": 0}, space=rates, search=budget, samples={"count": 1, "steps": 1})
    assert len(decide(sweep_here(path)).vetoes) == 5
    break_steps(monkeypatch, AssertionError("It trained."))
    verdict = decide(sweep_here(path, "samples.steps=2"))
    assert verdict.winner.trial == 0 and len(verdict.vetoes) == 5


def test_with_no_time_left_for_the_repeats_a_veto_still_holds(sweep_file, cli):
    budget = {"max_drift": 1e-9, "min_images": 16}
    path = sweep_file(train={"learning_rate": 0}, space={"learning_rate": [0.03]}, search=budget, samples={"steps": 1})
    sweep_here(path)
    sweep = sweep_here(path, "search.confirm=2", "search.max_hours=1e-9")
    assert len(sweep.records) == 2 and "Trial 0 leads" in cli("status", "sweep")
    assert (recipe := (sweep.folder / "best" / "recipe.yaml").read_text()).startswith(
        "# Trial 0"
    ) and "only leads" in recipe


def test_the_only_copy_of_an_earlier_winner_is_not_deleted(run):
    sweep = run()
    exported = (sweep.folder / "best" / WEIGHTS).read_bytes()
    sweep.weights(decide(sweep).winner.first).unlink()
    run(likes_change=False)
    assert (sweep.folder / "previous" / "best" / WEIGHTS).read_bytes() == exported
