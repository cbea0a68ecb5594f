"""ASHA, on made-up scores."""

from search.strategy.pruning import pruning_reason
from tests.support.records import attempt


def reason(own, *others):
    return pruning_reason(own, others, rung=10, reduction_factor=2)


def test_asha_keeps_the_best_share():
    others = [attempt([0.5]), attempt([0.6]), attempt([0.7])]
    assert reason(attempt([0.55], "running"), *others) is None
    assert reason(attempt([0.65], "running"), *others).startswith(
        "Its best score by 10 images was 0.6500, and it needed 0.6000 to continue. It was number 3 of 4."
    )
    assert "not counting 1 that" in reason(attempt([0.65], "running"), attempt([0.1, 9], "diverged"), *others)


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
