"""A person's choice, in every place that names a winner."""

import html

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file

import search
from search.store.files import Store
from search.store.locking import sole_driver
from search.store.results import Results
from search.tools.pick.voting import Voting
from tests.support.sweeps import assert_mlflow_matches, break_steps, mlflow_runs, sweep_here
from trainable.errors import InputError

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_charts")]

WEIGHTS = "pytorch_lora_weights.safetensors"


def winner_everywhere(cli, folder):
    """The trial that each output names, and whether it says that a person chose it."""
    (exported := folder.parent.parent / "it.safetensors").unlink(missing_ok=True)
    said = cli("export", "sweep", "--dtype", "fp32", "--output", exported)
    _, runs = mlflow_runs(folder)
    [parent] = [run.data.tags for run in runs if "trial" not in run.data.tags]
    [best] = [run.data.tags for run in runs if run.data.tags.get("winner") == "true"]
    trial = search.load("sweep").winner.trial
    own = load_file(folder / f"trials/{trial:04}" / WEIGHTS)
    for path in (exported, folder / "best" / WEIGHTS):
        assert all(np.array_equal(own[name], tensor) for name, tensor in load_file(path).items())
    texts = [cli("status", "sweep"), (folder / "report.html").read_text(), html.unescape(parent["mlflow.note.content"])]
    assert all(f"Trial {trial} wins" in text for text in texts) and parent["winner"] == best["trial"] == str(trial)
    recipe = (folder / "best" / "recipe.yaml").read_text()
    assert recipe.startswith(f"# Trial {trial} ")
    with safe_open(exported, "numpy") as file:
        marks = ["chosen_by" in file.metadata(), parent["chosen_by"] == "you", best.get("your_choice") == "true"]
    [is_theirs] = {*marks, *("by your choice" in text for text in (*texts, said, recipe))}
    return trial, is_theirs


def test_a_trial_is_picked_stays_picked_through_more_trials_and_is_handed_back(sweep_file, cli, monkeypatch):
    rates = {"learning_rate": [1e-4, 0.02, 0.03, 0.04]}
    path = sweep_file(space=rates, search={"trials": 3, "scheduler": "none"}, samples={"count": 2, "steps": 1})
    sweep = sweep_here(path)
    judges, _ = winner_everywhere(cli, sweep.folder)
    worst = sweep.by_standing[-1].trial
    assert f"The judge would have chosen trial {judges}" in cli("pick", "sweep", "--trial", worst)
    assert winner_everywhere(cli, sweep.folder) == (worst, True)

    sweep_here(path, "search.trials=5", "samples.steps=2")
    assert winner_everywhere(cli, sweep.folder) == (worst, True)
    (sweep.folder / "votes.json").write_text("{")
    assert "spare copy" in cli("status", "sweep") and search.load("sweep").winner.trial == worst

    cli("pick", "sweep", "--clear")
    trial, is_theirs = winner_everywhere(cli, sweep.folder)
    assert trial != worst and not is_theirs and not (sweep.folder / "previous").exists()
    assert_mlflow_matches(sweep.folder)


def test_what_cant_be_picked_is_refused_with_the_way_on(sweep_file, cli, monkeypatch):
    path = sweep_file(
        space={"learning_rate": [9]}, search={"scheduler": "none", "max_images": 64}, samples={"count": 0}
    )
    sweep = sweep_here(path)
    assert "has no trial 7" in cli("pick", "sweep", "--trial", 7, status=2)
    assert "has no result, and so can't win" in cli("pick", "sweep", "--trial", 1, status=2)
    assert "Give one of them" in cli("pick", "sweep", "--trial", 0, "--clear", status=2)
    assert "drew no pictures. Run it again with `--set samples.count=4`" in cli("pick", "sweep", status=2)
    with sole_driver(sweep.store):
        assert "is being run by another process" in cli("pick", "sweep", "--trial", 0, status=2)
    break_steps(monkeypatch, AssertionError("nothing is trained for pictures"))
    sweep_here(path, "samples.count=4", "samples.steps=1")
    assert "fewer than two finalists" in cli("pick", "sweep", status=2)
    assert not (sweep.folder / "votes.json").exists()


def test_a_vote_from_a_second_tab_counts_once_and_cleared_votes_are_kept(ranking, cli):
    voting = Voting(Store(ranking))
    turn = voting.state()["turn"]
    voting.vote(turn, "left")
    voting.vote(turn, "right")
    assert [vote.better for vote in Results.open(Store(ranking)).votes.cast] == ["left"]
    cli("pick", "sweep", "--clear")
    assert Voting(Store(ranking)).state()["votes"] == 0 and len(Results.open(Store(ranking)).votes.withdrawn) == 1

    voting.pictures[voting.state()["pair"]["left"]].unlink()
    with pytest.raises(InputError, match="damaged or gone"):
        Voting(Store(ranking))
    cli("rank", "sweep.yaml", "out")
    assert "pair" in Voting(Store(ranking)).state()


def test_a_lead_that_cant_overrule_the_judge_is_told_with_the_way_to_follow_it(ranking, cli, monkeypatch):
    monkeypatch.setattr("search.verdict.ballot.MAX_VOTES", 1)
    voting = Voting(Store(ranking))
    pair, judges = voting.ballot.next_pair, voting.ballot.finalists[0]
    side = "right" if pair.left == judges else "left"
    voting.vote(voting.state()["turn"], side)
    trial = getattr(pair, side).trial
    outcome = voting.state()["outcome"]
    [note] = [note for note in outcome["notes"] if note.startswith(f"Trial {trial} led by 1 to 0")]
    assert "change nothing" in outcome["headline"] and note.endswith(f"--trial {trial}")
