"""Advice is given only with grounds, and each piece is an edit that the sweep accepts."""

import random
import re

import pytest

from search.output.report.page import write_report
from search.store.changes import changes_since_last_run
from search.store.files import Store
from search.store.results import Results
from search.store.resume import open_results
from search.sweep_file.space import draw, extremes
from search.verdict.decision import decide
from tests.support import tiny
from tests.support.plans import plan_of
from tests.support.records import FINAL, all_that_is_said, in_the_final, judged, record, results
from tests.support.shell import pasted

SPACES = [
    {"learning_rate": {"loguniform": [1e-5, 5]}, "lora_alpha": {"loguniform": [16, 64]}},
    {"learning_rate": [1e-4, 1e-3, 1e-2], "lora_rank": [1, 4, 16], "batch_size": [1, 4, 8], "lora_alpha": [None, 1, 2]},
    {"beta1": {"uniform": [0.1, 0.99]}, "beta2": {"loguniform": [0.9, 0.999]}, "lora_rank": {"randint": [1, 9]}},
    {
        "batch_size": {"loguniform": [2, 6]},
        "warmup_images": {"quniform": [0, 6, 2]},
        "weight_decay": {"uniform": [0, 1]},
    },
    {"optimizer": {"choice": {name: {"learning_rate": {"loguniform": [1e-5, 1e-2]}} for name in ("adamw", "lion")}}},
]


def follow(path, sweep):
    """Plans each edit that is advised, as `run` would, and gives the plans."""
    plans = []
    for flags in re.findall(r"`(--set .*?)`", all_that_is_said(sweep)):
        plans.append(plan := plan_of(path, *pasted(flags)[1::2]))
        assert changes_since_last_run(plan) or plan.folder != sweep.folder, flags
    return plans


def stored(path, records):
    sweep = open_results(plan_of(path))
    sweep.manifest.planned_trials = len(records)
    sweep.manifest.ending = "no_new_recipe" if sweep.ends_by_itself else None
    for each in records:
        sweep.save(each)
    return sweep


@pytest.mark.parametrize("end", [0, 1])
@pytest.mark.parametrize("space", SPACES)
def test_a_wider_space_is_accepted_and_reaches_further(tiny_sweep, space, end):
    plan = plan_of(path := tiny_sweep(space=space, data={"validation": 4}, samples={"count": 0}))
    winner, loser = (draw(plan.file.space, lambda _, each, at=at: each.at(at)) for at in (end, 0.5 - end / 10))
    sweep = stored(path, [record(0, [0.99]), record(1, [0.5], **winner), record(2, [0.9], **loser)])
    before, plans = extremes(plan.file.space), follow(path, sweep)
    widened = [each for each in plans if extremes(each.file.space) != before]  # another may only add trials
    assert widened or not end
    for wider in widened:
        [(key, values)] = [each for each in extremes(wider.file.space).items() if each[1] != before[each[0]]]
        assert {*values} - {*before[key]} and min(values) <= min(before[key]) and max(values) >= max(before[key])
        assert wider.trials > 3


@pytest.mark.parametrize(
    "sections",
    [
        {},
        {"space": {"lora_rank": [2, 4]}},
        {"space": {"learning_rate": [1, 2]}, "search": {"searcher": "grid"}},
        {"space": SPACES[-1]},
    ],
)
def test_after_nothing_but_divergence_the_rates_are_lower(tiny_sweep, sections):
    path, optimizers = tiny_sweep(**sections), ("adamw", "lion")
    diverged = [record(n, [], "diverged", learning_rate=0.01, optimizer=each) for n, each in enumerate(optimizers)]
    [plan] = follow(path, stored(path, diverged))
    assert max(extremes(plan.file.space).get("learning_rate", [plan.file.train.learning_rate])) < 0.01


def test_the_remedies_for_too_few_images_a_tie_no_samples_and_vetoes(tiny_sweep, tmp_path):
    tiny.pictures(tmp_path / "images", count=16)
    records = [record(0, [0.9]), record(1, [0.89], lora_rank=2)]
    path = tiny_sweep(space={"lora_rank": [2, 4]})
    held_out, samples = follow(path, stored(path, records))
    assert len(held_out.dataset.validation) == 4 and samples.file.samples.count == 4

    path = tiny_sweep(name="tie", space={"lora_rank": [2, 4]}, data={"validation": 4}, search={"max_drift": 0.1})
    for drift, key, value in ((0.01, "confirm", 3), (0.5, "max_drift", 0.55)):
        checked = [in_the_final(each, {"drift": drift}, round=plan_of(path).final_round.name) for each in records]
        checked[1].recipe = checked[1].recipe.model_copy(update={"lora_rank": 4, "beta1": 0.8})
        assert value in [getattr(plan.file.search, key) for plan in follow(path, stored(path, checked))]


def test_a_large_drift_gets_one_piece_of_advice_and_no_limit_is_advised(tmp_path):
    records = [record(0, [0.99] * 4), record(1, [0.9, 0.8, 0.7, 0.6], learning_rate=1e-3)]
    records = [judged(each, [[1 - cost] * 4 for cost in each.costs.values()]) for each in records]
    records = [in_the_final(each, {"drift": 1.92, "qualities": each.judgement.qualities}) for each in records]
    sweep = results(tmp_path, records, final_round=FINAL)
    sweep.manifest.settings["search"]["objective"] = "pictures"
    page = write_report(sweep, decide(sweep), running=False).read_text()
    assert page.count("Its drift is 1.920") == 1 and "max_drift" not in page


def test_an_edge_is_not_advised_if_its_key_does_not_matter_or_a_tie_lies_elsewhere(tmp_path):
    space = {"learning_rate": {"loguniform": ["1e-5", "1e-1"]}, "lora_rank": ["4", "16", "64"]}
    chance = random.Random(0)
    losers = [
        record(n, [0.7 + n / 100], learning_rate=1e-2 / 1.2**n, lora_rank=chance.choice([4, 16, 64])) for n in range(30)
    ]
    winner = record(30, [0.4], learning_rate=0.09, lora_rank=64)
    words = all_that_is_said(results(tmp_path, [*losers, winner], space=space))
    assert "learning_rate is at the top" in words and "lora_rank is at the top" in words
    idle = record(31, [0.44], learning_rate=0.09, lora_rank=16)
    assert "lora_rank is at" not in all_that_is_said(results(tmp_path, [*losers, winner, idle], space=space))
    tie = record(31, [0.43], learning_rate=1e-3, lora_rank=64)
    assert "learning_rate is at" not in all_that_is_said(results(tmp_path, [*losers, winner, tie], space=space))


def test_a_space_of_one_recipe_is_set_against_the_baseline(tmp_path):
    sweep = results(tmp_path, [record(0, [0.9]), record(1, [0.5], lora_rank=8)], space={"lora_rank": ["8"]})
    assert "Mattered  lora_rank (8 did better than 4)." in all_that_is_said(sweep)


def test_a_key_that_was_never_varied_is_named_and_not_called_an_edge(tmp_path):
    walk = [record(n, [n / 4], learning_rate=1e-2 / n, batch_size=4) for n in (1, 2)]
    sweep = results(tmp_path, [record(0, [0.9]), *walk])
    assert "Not tested: batch_size." in all_that_is_said(sweep) and "batch_size is" not in all_that_is_said(sweep)


def test_each_key_is_said_to_have_mattered_or_not_by_the_trials_that_differ_in_it_alone(tmp_path):
    space = {
        "learning_rate": {"loguniform": ["1e-5", "1e-1"]},
        "batch_size": ["1", "4"],
        "lora_rank": ["4", "16"],
        "beta1": ["0.8", "0.9"],
    }
    trials = [
        record(0, [0.99, 0.98], batch_size=4, beta1=0.8),
        record(1, [], "diverged", learning_rate=0.1, lora_rank=16),
        record(2, [0.6, 0.5], learning_rate=0.01, lora_rank=16),
        record(3, [0.8], "pruned", learning_rate=0.005, lora_rank=16),
        record(4, [0.62, 0.52], learning_rate=0.02, lora_rank=4),
        record(5, [], "diverged", learning_rate=0.02, lora_rank=16, batch_size=4),
    ]
    words = all_that_is_said(results(tmp_path, trials, space=space))
    assert "learning_rate mattered: by 10 images, 0.01 had 0.6000, and 0.005 had 0.8000." in words
    assert "lora_rank may have mattered: 16 had 0.5000, and 4 had 0.5200." in words
    assert "batch_size mattered: 1 had 0.5000, and 4 diverged." in words
    assert "Not tested: beta1." in words


def test_nothing_is_said_of_a_key_from_trials_at_unlike_rates_or_from_a_checkpoint_that_the_judge_has_not_seen(
    tmp_path,
):
    space = {"learning_rate": {"loguniform": ["1e-7", "1e-1"]}, "lora_rank": ["4", "16"]}
    trials = [record(0, [0.99]), record(1, [0.6, 0.5], learning_rate=1e-3, lora_rank=16)]
    unlike = record(2, [0.99], "pruned", learning_rate=1e-6, lora_rank=4)
    assert "Never changed alone: lora_rank" in all_that_is_said(results(tmp_path, [*trials, unlike], space=space))

    trials = [*trials, record(2, [0.9], "pruned", learning_rate=2e-3, lora_rank=4)]
    trials = [judged(trial, [[1 - cost] * 4 for cost in trial.costs.values()]) for trial in trials]
    assert "lora_rank mattered" in all_that_is_said(results(tmp_path, trials, space=space))
    del trials[1].rounds["made-up"][0]
    assert not re.search("lora_rank ma|diverged", all_that_is_said(results(tmp_path, trials, space=space)))


def test_a_recipe_that_was_still_improving_trains_on_from_its_weights_as_advised(sweep_file, cli, tmp_path):
    [command] = re.findall(r"`diffsweep (train .*?)`", cli("train", sweep_file(train={"learning_rate": 0.003})))
    cli(*pasted(command))
    first, longer = (Results.open(Store(tmp_path / "results" / name)).records[0] for name in ("sweep", "sweep-longer"))
    assert longer.images_seen == 16 and longer.evaluations[0].score < first.score
