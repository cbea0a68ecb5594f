"""ASHA, on made-up scores."""

import pytest

from search.strategy.attempts import Attempt
from search.strategy.pruning import has_peaked, pruning_reason
from tests.support.records import attempt, judged, record


def reason(own, *others):
    return pruning_reason(own, others, rung=10, reduction_factor=2)


def test_asha_keeps_the_best_share():
    others = [attempt([0.5]), attempt([0.6]), attempt([0.7])]
    assert reason(attempt([0.55], "running"), *others) is None
    assert reason(attempt([0.65], "running"), *others).startswith(
        "Its best score by 10 images was 0.6500, and it needed 0.6000 to continue."
    )
    assert "was 0.60002, and it needed 0.60000" in reason(attempt([0.60002], "running"), *others)
    assert "it needed 0.6000" in reason(attempt([0.65], "running"), attempt([0.1, 9], "diverged"), *others)


def test_a_diverged_trial_is_withdrawn_from_its_earlier_rungs():
    steady = attempt([0.9], "running")
    assert reason(steady, attempt([0.5], "running"))
    assert reason(steady, attempt([0.5, 7.0], "diverged")) is None
    assert reason(steady, attempt([], "diverged"), attempt([0.5]))  # and pruning goes on


def test_a_rate_that_overshot_or_may_yet_sets_no_bar_for_a_gentler_one():
    gentle = attempt([0.8], "running", learning_rate=1e-3)

    def is_pruned_by(scores, status, rate):
        return reason(gentle, attempt(scores, status, learning_rate=rate)) is not None

    assert is_pruned_by([0.6, 0.65, 0.6, 0.5], "completed", 2e-3)
    assert not is_pruned_by([0.6, 0.75, 0.6, 0.5], "completed", 2e-3)
    assert is_pruned_by([0.6, 0.75, 0.6, 0.5], "completed", 1e-3)
    assert not is_pruned_by([0.6], "running", 4e-3)
    assert is_pruned_by([0.6], "running", 8e-3)


def test_another_optimizers_rate_is_not_compared():
    own = attempt([0.8], "running", learning_rate=1e-3)
    for rate in (1e-4, 2e-3, 1):
        assert reason(own, attempt([0.6], "running", optimizer="lion", learning_rate=rate))
        assert not reason(own, attempt([0.6, 0.9], optimizer="lion", learning_rate=rate))


def test_a_higher_rate_on_a_larger_batch_is_no_hotter():
    overshot = [0.6, 0.75, 0.6, 0.5]
    own = attempt([0.8], "running", learning_rate=1e-3, batch_size=1)
    assert reason(own, attempt(overshot, learning_rate=2e-3, batch_size=8))
    assert not reason(own, attempt(overshot, learning_rate=1e-3, batch_size=1, lora_rank=16))


@pytest.mark.parametrize(
    ("scores", "recipe", "is_past"),
    [
        ([0.5, 0.7], {}, True),
        ([0.5, 0.55], {}, False),  # such a dip often comes before a better checkpoint
        ([0.5, 0.55, 0.52], {}, True),
        ([0.5, 0.499, 0.498], {}, True),
        ([0.5, 0.55, 0.45], {}, False),
        ([1.0, 1.01, 1.0], {}, False),  # a slow start
        ([0.5, 0.7], {"lr_scheduler": "cosine"}, False),
    ],
)
def test_a_trial_has_peaked_once_it_has_lost_its_gain_or_long_added_none(scores, recipe, is_past):
    assert has_peaked(attempt(scores, "running", **recipe)) == is_past


def test_a_fall_that_other_pictures_could_explain_is_no_peak():
    def after(best):
        return has_peaked(Attempt.of(judged(record(1, [1, 1], "running"), [best, [0.25] * 4])))

    assert after([0.4] * 4) and not after([0.0, 0.8, 0.0, 0.8])


def test_a_trial_that_ended_at_its_peak_still_sets_the_bar_at_later_rungs():
    assert pruning_reason(attempt([0.9, 0.8, 0.7], "running"), [attempt([0.5, 0.7])], rung=30, reduction_factor=2)
