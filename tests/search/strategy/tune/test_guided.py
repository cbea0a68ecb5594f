"""The guided searcher and scheduler, which decide from the records."""

from types import SimpleNamespace

import pytest

from search.strategy.proposals import Guide
from search.strategy.tune.guided_asha import GuidedASHA
from search.strategy.tune.guided_search import GuidedSearch
from search.strategy.tune_results import REPLY, as_results
from search.sweep_file.space_reader import read_space
from tests.support.records import judged, record, results
from trainable.config import Recipe
from trainable.messages import Progress


def decision(sweep, trial, scores):
    reply = Progress(**dict(record(trial, scores, "running")))
    result = as_results(reply)[-1] | {REPLY: reply}
    return GuidedASHA(sweep).on_trial_result(None, SimpleNamespace(trial_id=f"{trial:04}"), result)


def test_a_rival_that_diverges_later_stops_pruning_at_once(tmp_path):
    starting = record(1, [], "running").model_copy(update={"images_seen": 0})
    sweep = results(tmp_path, [record(0, [0.5], "running"), starting])
    assert decision(sweep, 1, [0.9]) == GuidedASHA.STOP and decision(sweep, 1, [0.4]) == GuidedASHA.CONTINUE
    sweep.records[0] = record(0, [0.5, 9], "diverged")
    assert decision(sweep, 1, [0.9]) == GuidedASHA.CONTINUE


def test_a_trial_is_compared_only_at_a_rung_that_it_has_just_reached(tmp_path):
    sweep = results(tmp_path, [record(0, [0.5] * 4), record(1, [0.9] * 2, "running")])
    assert decision(sweep, 1, [0.9] * 2) == decision(sweep, 1, [0.9, 0.9, 0.8]) == GuidedASHA.CONTINUE


def test_the_searcher_follows_the_records_without_being_told(tmp_path):
    space, sweep = read_space({"learning_rate": ["0.1", "0.01"]}, []), results(tmp_path, [record(0, [0.9])])
    searcher, rates = GuidedSearch(Guide(space, Recipe(), max_images=40), sweep), []
    while (values := searcher.suggest("any")) != GuidedSearch.FINISHED:
        rates.append(values["learning_rate"])
        sweep.records[len(rates)] = record(len(rates), [0.8], **values)
    assert sorted(rates) == [0.01, 0.1]


def test_where_pictures_decide_the_best_cost_follows_them_and_not_the_loss():
    memorised, good = judged(record(1, [0.3]), [[0.1] * 4]), judged(record(2, [0.9, 0.8]), [[0.8] * 4, [0.7] * 4])
    assert [as_results(each)[-1]["best_cost"] for each in (memorised, good)] == pytest.approx([0.9, 0.2])
