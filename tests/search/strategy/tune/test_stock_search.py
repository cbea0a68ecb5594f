"""Tune's own searchers on a sweep's space, with made-up scores."""

import pytest
from ray import tune
from ray.tune.search import Searcher
from ray.tune.search.optuna import OptunaSearch

from search.strategy.tune.choices import make_searcher
from search.strategy.tune_results import as_results
from search.sweep_file.space import locate
from tests.support.plans import plan_of
from tests.support.records import record, results
from trainable.errors import InputError

RATES = {"learning_rate": {"loguniform": [1e-5, 1e-1]}}
LISTS = {
    "optimizer": {"choice": {"adamw": {"learning_rate": [0.01, 0.1, 1]}, "lion": {"learning_rate": [0.001, 0.002]}}},
    "betas": [[0.9, 0.999], [0.8, 0.98]],
}
EVERY_FORM = LISTS | {
    "warmup_images": {"randint": [0, 3]},
    "lora_dropout": {"quniform": [0.05, 0.35, 0.1]},
    "lora_rank": {"loguniform": [1, 8]},
    "weight_decay": {"uniform": [0, 0.1]},
}


@pytest.fixture
def search_with(tmp_path):
    """Tells a new searcher the records, as a new run does, and adds up to `count` of its suggestions to them."""
    experiment = tune.Experiment("made-up", lambda config: None, storage_path=str(tmp_path))

    def search(plan, records, count, own=None):
        sweep = results(tmp_path, records)
        searcher = make_searcher(plan, sweep, own, experiment)

        def tell(each):
            sweep.records[each.trial] = each
            for result in as_results(each):
                searcher.on_trial_result(str(each.trial), result)
            searcher.on_trial_complete(str(each.trial), result)

        for each in records:
            tell(each)
        for _ in range(count):
            values = searcher.suggest(str(len(records))) if records else {}
            if values == Searcher.FINISHED:
                break
            recipe = plan.recipe_with(values)
            outcome = ([0.1], "diverged") if recipe.learning_rate > 1e-2 else ([0.5, 0.6], "completed")
            records.append(record(len(records), *outcome, **recipe.model_dump()))
            tell(records[-1])
        return records

    return search


def recipes(records):
    return [each.recipe.model_dump_json() for each in records]


@pytest.mark.parametrize("name", ["tpe", "random"])
def test_suggestions_lie_in_the_space_and_a_resumed_search_repeats_none(tiny_sweep, search_with, name):
    plan = plan_of(tiny_sweep(space=EVERY_FORM, search={"searcher": name}))
    records = search_with(plan, search_with(plan, [], 12), 18)
    assert len(set(recipes(records))) == 30
    assert all(locate(plan.file.space, dict(each.recipe)) for each in records[1:])
    assert {each.recipe.lora_dropout for each in records[1:]} == {0.05, 0.15, 0.25, 0.35}
    assert {each.recipe.warmup_images for each in records} == {0, 1, 2}
    if name == "random":
        assert recipes(records) == recipes(search_with(plan, [], 30))


@pytest.mark.parametrize("name", ["grid", "random"])
@pytest.mark.parametrize(("baseline_rate", "trials"), [(0.01, 10), (0.02, 11)])
def test_each_combination_runs_once_across_runs(tiny_sweep, search_with, name, baseline_rate, trials):
    plan = plan_of(path := tiny_sweep(space=LISTS, train={"learning_rate": baseline_rate}, search={"searcher": name}))
    records = search_with(plan, search_with(plan, [], 4), 99)
    assert len(records) == len(set(recipes(records))) == plan.trials == trials
    wider = plan_of(path, "space.betas=[[0.9, 0.999], [0.7, 0.9]]")
    assert wider.trials_after([each.recipe for each in records]) == len(search_with(wider, records, 99)) == trials + 5


def test_tpe_is_told_the_best_checkpoint_and_that_divergence_is_worst(tiny_sweep, search_with):
    plan = plan_of(tiny_sweep(space=RATES))
    records = search_with(plan, search_with(plan, [], 10, OptunaSearch(seed=1)), 10, own := OptunaSearch(seed=2))
    told = {trial.params["learning_rate"]: trial.value for trial in own._ot_study.trials}
    assert len(told) == len(records) == 20
    assert {value for rate, value in told.items() if rate > 1.01e-2} == {2.0}
    assert {value for rate, value in told.items() if rate < 0.99e-2} == {0.5}


def test_a_suggestion_outside_the_space_is_refused(tiny_sweep, search_with):
    own = OptunaSearch({"learning_rate": tune.uniform(1, 2)}, "score", "min")
    with pytest.raises(InputError, match=r"space\.learning_rate: the searcher suggested 1\."):
        search_with(plan_of(tiny_sweep(space=RATES)), [], 2, own)


def test_a_grid_takes_lists(tiny_sweep):
    with pytest.raises(InputError, match=r"space\.learning_rate: is a range.*\[1e-05, 0\.001, 0\.1\]"):
        plan_of(tiny_sweep(space=RATES, search={"searcher": "grid"}))
