"""Judging apart from training: edits of the judge, strengths, repeats, and verdicts that aren't final."""

import re
import shutil
import signal
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import search
from search.output.report.samples import embedded, sample_rows
from search.runner.in_process import LocalRunner
from search.store.files import Store
from search.store.results import Results
from search.store.weights import Candidate
from search.tools.pick.choosing import pick_of
from search.verdict.decision import decide
from tests.support.sweeps import assert_mlflow_matches, break_steps, mlflow_runs, rows, sweep_here
from trainable.errors import SweepError
from trainable.messages import Failure
from trainable.training.divergence import Alarm, Detector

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
            forget_the_judge()

    def forget_the_judge():
        for module in ("my_judge", "my_taste"):
            sys.modules.pop(module, None)

    yield sweep
    forget_the_judge()  # which a test's own commands may have imported since


def outcome(sweep):
    """All that a user is told of a sweep's result, and handed."""
    results = search.load(sweep.folder.name, sweep.folder.parent)
    table = [
        {key: row[key] for key in ("trial", "status", "score", "quality", "final_quality", "strength")}
        for row in rows(sweep.folder)
    ]
    weights = {name: each.tobytes() for name, each in load_file(results.winner.weights).items()}
    pictures = [path.read_bytes() for path in sweep.samples(sweep.records[results.winner.trial])]
    assert results.is_final and results.winner.weights.parent.name == "best" and pictures
    return results.verdict.splitlines()[:2], table, weights, pictures


def lose_the_weights_of(sweep, record):
    for path in (sweep.folder / record.folder).rglob(WEIGHTS):
        path.unlink()


def test_an_edit_of_the_judge_or_the_samples_judges_again_and_trains_nothing(run, cli, capsys, monkeypatch):
    first = run()
    before, trained = outcome(first), {path: path.read_bytes() for path in first.folder.glob(f"trials/*/{WEIGHTS}")}
    assert decide(first).winner.first.recipe.learning_rate == 0.03 and decide(first).winner.first.strength == 1.3
    shutil.copytree(first.folder, first.folder.with_name("copy"))
    break_steps(monkeypatch, AssertionError("It trained."))

    capsys.readouterr()
    winner = decide(edited := run(likes_change=False)).winner.first
    assert (winner.trial, winner.weights.images, winner.kept_images) == (0, 96, 192)  # its second-best checkpoint
    assert all(float(row["quality"]) < 0 for row in rows(edited.folder))
    exported, earlier = (load_file(edited.folder / name / WEIGHTS) for name in ("best", "trials/0000/checkpoints/96"))
    np.testing.assert_equal(exported, earlier)
    assert [path.name for path in edited.folder.glob("trials/0000/checkpoints/*")] == ["96"]
    output = capsys.readouterr().out
    assert "the code of my_judge:rate" in output and "Judging the saved weights of 3 trials again" in output
    assert "don't show the same code for my_judge:rate" in cli("compare", "sweep", "copy")
    assert_mlflow_matches(edited.folder)
    in_mlflow = {run.data.tags.get("trial"): run.data.metrics.get("quality") for run in mlflow_runs(edited.folder)[1]}
    assert all(in_mlflow[row["trial"]] == float(row["quality"]) for row in rows(edited.folder))

    more = run("samples.count=5", "samples.steps=2")
    assert decide(more).winner.cases % 5 == 0 and len(more.samples(None)) == 5
    assert outcome(again := run()) == before and "were judged alike" in cli("compare", "sweep", "copy")
    assert set(Counter(path.parent for path in again.folder.glob("*/**/samples*/**/*.png")).values()) == {2}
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
    assert repeat.final.quality > repeat.value  # which is at strength 1
    assert decide(sweep).winner.value == pytest.approx((first.final.quality + repeat.final.quality) / 2)
    assert float(rows(sweep.folder)[first.trial]["mean_of_seeds"]) == decide(sweep).winner.value
    assert rows(sweep.folder)[repeat.trial]["strength"] == "1.3"


def test_the_verdict_names_the_trials_that_could_not_be_judged_again(run, monkeypatch):
    sweep = run()
    best = decide(sweep).winner.first
    lose_the_weights_of(sweep, best)
    break_steps(monkeypatch, AssertionError("It trained."))
    run("samples.steps=2")
    results = search.load("sweep", sweep.folder.parent)
    assert results.is_final and results.winner.trial != best.trial
    assert f"Trial {best.trial} couldn't be judged: its weights" in results.verdict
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
    assert " leads, with" in (said := cli("status", "sweep")) and "Still to come: the final round" in said
    assert "its best strength hasn't been found yet" in cli("export", "sweep", "--output", "a.safetensors")
    assert [path.name for path in (folder / "best").iterdir()] == ["notes.txt"] and not (
        folder / "report.html"
    ).exists()
    assert (folder / "previous" / "best" / WEIGHTS).read_bytes() == old_weights
    run("name=fresh", "search.trials=1")
    assert outcome(run()) == outcome(run("name=fresh")) and not (folder / "previous").exists()


def failing_for(monkeypatch, trial):
    """The worker dies whenever it judges this trial."""
    judge = LocalRunner.judge

    def dying(runner, jobs):
        for job in jobs:
            is_its = job.folder.name == f"{trial:04}"
            yield from [Failure(status="lost", reason="Its worker died.")] if is_its else judge(runner, [job])

    monkeypatch.setattr(LocalRunner, "judge", dying)


@pytest.mark.parametrize("after_an_edit", [False, True])
def test_a_trial_that_could_not_be_judged_is_still_to_come_and_nothing_else_wins(run, monkeypatch, after_an_edit):
    fresh = run("name=fresh")
    best = decide(fresh).winner.trial
    if after_an_edit:
        run("samples.count=3")
    with monkeypatch.context() as patch, pytest.raises(SweepError, match=f"Trial {best} couldn't be judged, so there"):
        failing_for(patch, best)
        run()
    results = search.load("sweep", fresh.folder.parent)
    assert not results.is_final and "Still to come" in results.verdict and " wins" not in results.verdict
    assert not (results.folder / "best").exists()
    break_steps(monkeypatch, AssertionError("It trained."))
    assert outcome(run()) == outcome(fresh)


def test_a_trial_that_can_never_be_judged_is_left_out_as_the_message_says(run, monkeypatch, tmp_path):
    failing_for(monkeypatch, 1)
    with pytest.raises(SweepError) as refusal:
        run("search.trials=2")
    Path(re.search("move (.*) away", str(refusal.value))[1]).rename(tmp_path / "aside")
    assert 1 not in (sweep := run("search.trials=2")).records and search.load("sweep", sweep.folder.parent).is_final


def test_where_the_loss_decides_samples_that_fail_stop_nothing(sweep_file, monkeypatch):
    failing_for(monkeypatch, 0)
    sweep = sweep_here(sweep_file(samples={"count": 1, "steps": 1}))
    results = search.load("sweep", sweep.folder.parent)
    assert (
        results.is_final and "Trial 0 wins" in results.verdict and "couldn't be judged: Its worker" in results.verdict
    )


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


def test_the_only_copy_of_an_earlier_winner_outlasts_any_number_of_verdicts(run):
    sweep = run()
    exported, winner = (sweep.folder / "best" / WEIGHTS).read_bytes(), decide(sweep).winner.first
    lose_the_weights_of(sweep, winner)
    run(likes_change=False)
    assert (sweep.folder / "previous" / "best" / WEIGHTS).read_bytes() == exported
    run("samples.steps=2"), run(likes_change=False)
    assert [path.read_bytes() for path in sweep.folder.glob(f"previous/**/{WEIGHTS}")] == [exported]
    assert (sweep.folder / "previous" / f"trial-{winner.trial}" / "best" / "recipe.yaml").exists()


def chosen(sweep):
    return {
        name: each.tobytes()
        for name, each in load_file(search.load("sweep", sweep.folder.parent).winner.weights).items()
    }


def test_a_pick_keeps_its_strength_through_new_pictures(run, cli):
    sweep = run(likes_change=False)
    picked = decide(sweep).winner.first
    sweep.votes.pick = pick_of(
        sweep, picked.model_copy(update={"chosen": Candidate(weights=picked.weights, strength=0.75)}), False
    )
    sweep.save_votes()
    before = chosen(run(likes_change=False))
    lose_the_weights_of(sweep, picked)  # which leaves the copy that the pick made
    after = run("samples.count=3")
    assert decide(after).final_quality(picked.trial) is not None
    assert decide(after).winner.first.strength == 0.75 and chosen(after) == before
    assert len(after.samples(after.records[picked.trial])) == 3


@pytest.mark.parametrize("objective", ["loss", "my_judge:rate"])
def test_a_pick_keeps_its_very_weights_when_its_trial_trains_on(run, cli, objective):
    alone = ["space=null", f"search.objective={objective}"]
    sweep = run(*alone)
    cli("pick", "sweep", "--trial", 0)
    before = chosen(sweep)
    longer = run(*alone, "search.max_images=480")
    assert longer.records[0].kept_images > 192 and chosen(longer) == before
    assert "Trial 0 wins by your choice" in (said := cli("status", "sweep")) and "at 192 of 480 images" in said
    cli("train", sweep.folder / "best" / "recipe.yaml")
    assert (
        max(record.images_seen for record in Results.open(Store(sweep.folder.with_name("sweep-best"))).searched) == 192
    )
    rows_shown = sample_rows(longer, decide(longer), is_final=True)
    [of_the_pick] = [row for row in rows_shown if "your choice" in row.label]
    assert of_the_pick.pictures == embedded(longer.samples(longer.records[0])) and longer.records[0].final.images == 192

    cli("pick", "sweep", "--clear")
    assert chosen(longer) != before
    kept = {name: each.tobytes() for name, each in load_file(sweep.folder / "previous" / "best" / WEIGHTS).items()}
    assert kept == before
    assert (sweep.folder / "held").exists() == (objective != "loss")  # where they defend their win in the race


def test_a_trial_that_diverges_as_it_trains_on_keeps_the_weights_that_had_won(run, monkeypatch):
    sweep = run("space=null")
    before = chosen(sweep)
    monkeypatch.setattr(Detector, "observe", lambda *_: Alarm("non_finite", "The loss became nan"))
    longer = run("space=null", "search.max_images=480")
    assert chosen(longer) == before and "It diverged when it trained on" in longer.records[0].reason


def test_after_more_trials_the_earlier_winner_is_raced_and_the_verdict_then_stays_put(run, monkeypatch):
    def sweep(*rates):
        return run(f"space.learning_rate={list(rates)}")

    first = decide(sweep(0.003)).winner
    more = sweep(0.003, 0.01, 0.02, 0.03)
    assert first.trial == 1 and more.by_standing[3].trial == 1  # which is no finalist's place
    assert decide(more).final_quality(1) is not None and decide(more).winner.trial != 1
    before = outcome(more)
    monkeypatch.setattr(LocalRunner, "judge", lambda *_: pytest.fail("It drew."))
    assert outcome(sweep(0.003, 0.01, 0.02, 0.03)) == before
