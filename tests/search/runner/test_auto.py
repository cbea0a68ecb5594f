"""Whole sweeps with `search.trials: auto`."""

import re
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

from search.output.ending import still_to_come
from search.store.files import Store
from search.store.results import Results
from search.verdict.decision import decide
from tests.support.processes import run
from tests.support.records import all_that_is_said
from tests.support.shell import pasted
from tests.support.sweeps import assert_mlflow_matches, break_steps, sweep_here
from trainable.messages import CHECKPOINT_FILE
from trainable.registry.families import FAMILIES
from trainable.training.divergence import Alarm, Detector

pytestmark = pytest.mark.usefixtures("no_charts")

SPACE = {
    "learning_rate": {"loguniform": [1e-3, 1]},
    "batch_size": [2, 4],
    "lora_rank": [2, 8],
    "beta1": {"uniform": [0.8, 0.95]},
}
SEARCH = {"max_images": 24, "min_images": 8, "noise_levels": 1}
NO_SAMPLES = {"count": 0}


def verdict_of(results):
    return all_that_is_said(results)


def as_trained(results):
    return [(record.recipe, record.status, record.costs) for record in results.records.values()]


@pytest.fixture
def slow_learner(sweep_file, monkeypatch):
    """A sweep of no stated length, whose rates are all too low to be done in the 32 images that it gets."""
    monkeypatch.setitem(FAMILIES, "ddpm", replace(FAMILIES["ddpm"], usual_images=32))
    return sweep_file(
        train={"learning_rate": 1e-4},
        space={"learning_rate": {"loguniform": [1e-4, 2e-3]}},
        search={"max_images": None, "min_images": 16, "noise_levels": 1},
        samples=NO_SAMPLES,
    )


def test_it_says_why_it_ended_and_what_each_key_did_and_its_command_goes_on(sweep_file):
    path = sweep_file(space=SPACE, search=SEARCH, samples=NO_SAMPLES)
    results = sweep_here(path)
    verdict, trials = verdict_of(results), len(results.records)
    assert trials < 12 and f"The search ended after {trials} trials, since no other rate or change" in verdict
    assert "learning_rate mattered: " in verdict and "Not tested" not in verdict
    assert all(re.search(f"{key} (mattered|may have mattered|showed no difference): ", verdict) for key in SPACE)
    assert not list(results.folder.glob(f"trials/*/{CHECKPOINT_FILE}"))
    assert sweep_here(path).records == results.records

    _, edit = pasted(re.search(r"To go on, run it again with `(.*)`", verdict)[1])
    longer = sweep_here(path, edit)
    assert as_trained(longer)[:trials] == as_trained(results) and len(longer.records) == int(edit.partition("=")[2])


def test_an_interrupted_search_ends_where_an_unbroken_one_does(sweep_file, monkeypatch):
    path = sweep_file(space=SPACE, search=SEARCH, samples=NO_SAMPLES)
    with monkeypatch.context() as patches, pytest.raises(KeyboardInterrupt):
        break_steps(patches, KeyboardInterrupt(), after=20)
        sweep_here(path)
    stopped = Results.open(Store(path.parent / "results" / "sweep"))
    assert "the rest of the search" in still_to_come(stopped, decide(stopped))
    assert as_trained(sweep_here(path)) == as_trained(sweep_here(path, "name=unbroken"))


def test_a_wider_space_opens_the_search_again(sweep_file):
    path = sweep_file(space=SPACE, search=SEARCH, samples=NO_SAMPLES)
    before = sweep_here(path)
    after = sweep_here(path, "space.noise_offset=[0, 0.1]")
    assert [record.recipe.noise_offset for record in after.searched[len(before.records) :]][:1] == [0.1]


def test_the_repeats_follow_the_search_and_end_where_their_first_run_did(sweep_file):
    results = sweep_here(sweep_file(space=SPACE, search=SEARCH | {"confirm": 1}, samples=NO_SAMPLES))
    *_, first, second = results.records.values()
    assert first.repeat_of == second.repeat_of is not None and not still_to_come(results, decide(results))
    assert first.images_seen == results.records[first.repeat_of].images_seen


def test_a_leader_that_is_still_improving_trains_on_and_its_recipe_gives_the_same_weights(slow_learner, cli):
    results = sweep_here(slow_learner)
    winner = decide(results).winner.first
    assert [record.trial for record in results.records.values() if record.images_seen > 32] == [winner.trial]
    assert winner.weights.images > 32 and "It trained on to" in winner.reason
    assert sweep_here(slow_learner).records == results.records
    assert not list(results.folder.glob(f"trials/*/{CHECKPOINT_FILE}"))
    assert_mlflow_matches(results.folder)

    cli("train", results.folder / "best" / "recipe.yaml")
    again = Results.open(Store(results.folder.parent / "sweep-best"))
    torch.testing.assert_close(load_file(again.weights(again.records[0])), load_file(results.weights(winner)))


def test_the_leaders_further_images_count_for_no_key_and_against_no_later_trial(slow_learner):
    ranks = "space.lora_rank=[2, 8]"
    trained_on, limited = (
        sweep_here(slow_learner, ranks),
        sweep_here(slow_learner, ranks, "name=limited", "search.max_images=32"),
    )
    assert decide(trained_on).winner.first.images_seen > 32 and trained_on.manifest.ending == "nothing_to_gain"
    [said, as_limited] = (re.findall("lora_rank ma.*", verdict_of(sweep)) for sweep in (trained_on, limited))
    assert said and said == as_limited


def test_a_stated_length_is_a_limit(slow_learner):
    assert max(record.images_seen for record in sweep_here(slow_learner, "search.max_images=32").searched) == 32


def test_a_leader_that_diverges_as_it_trains_on_keeps_what_it_had(slow_learner, monkeypatch):
    limited = sweep_here(slow_learner, "name=limited", "search.max_images=32")
    observe = Detector.observe

    def after_its_length(detector, *step):
        return Alarm("blow_up", "It blew up") if len(detector.losses) >= 18 else observe(detector, *step)

    monkeypatch.setattr(Detector, "observe", after_its_length)
    results = sweep_here(slow_learner)
    winner, unbroken = (decide(sweep).winner.first for sweep in (results, limited))
    assert (winner.trial, winner.status, winner.score) == (unbroken.trial, "completed", unbroken.score)
    assert winner.reason.startswith("It diverged when it trained on")
    torch.testing.assert_close(load_file(results.weights(winner)), load_file(limited.weights(unbroken)))


@pytest.mark.slow
def test_on_ray_with_four_trials_at_once_it_ends_and_the_leader_trains_on(sweep_file):
    path = sweep_file(
        train={"learning_rate": 1e-6, "batch_size": 32},
        space={"learning_rate": {"loguniform": [1e-5, 1e-4]}},
        search={"max_images": None, "min_images": None, "noise_levels": 1},
        samples=NO_SAMPLES,
        data={"resolution": 8},
        resources={"concurrent_trials": 4, "trials_per_worker": 4},
    )
    log = run(path)
    assert "4 at a time" in log and "leads and is still improving" in log
    results = Results.open(Store(path.parent / "results" / "sweep"))
    assert results.manifest.ending == "nothing_to_gain"
    assert len(results.records) <= 6 and decide(results).winner.first.images_seen > 1600
    assert_mlflow_matches(results.folder)
