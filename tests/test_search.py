"""ASHA and the verdict, on made-up records."""

import pytest

from search.findings import findings, headline
from search.stopping import pruning_reason
from search.verdict import judge
from tests.records import BUDGET, record, results
from trainable.events import Inspection


def test_asha_keeps_the_best_share_and_never_the_baseline_back():
    others = [record(1, [0.5]), record(2, [0.6]), record(3, [0.7])]
    assert pruning_reason(record(4, [0.55], "running"), others, BUDGET) is None
    assert "number 3 of 4 at 10 images" in pruning_reason(record(4, [0.65], "running"), others, BUDGET)
    assert pruning_reason(record(0, [0.99], "running"), others, BUDGET) is None
    assert pruning_reason(record(4, [0.99], "running", repeat_of=1), others, BUDGET) is None
    assert pruning_reason(record(4, [0.9] * 3, "running"), [record(1, [0.5] * 4)], BUDGET) is None  # 30 is no rung


def test_a_diverged_trial_is_withdrawn_from_its_earlier_rungs():
    steady = record(2, [0.9], "running")
    assert pruning_reason(steady, [record(1, [0.5], "running")], BUDGET)
    assert pruning_reason(steady, [record(1, [0.5, 7.0], "diverged")], BUDGET) is None
    assert pruning_reason(steady, [record(1, [], "diverged"), record(3, [0.5])], BUDGET)  # and pruning goes on


def test_a_rate_that_overshot_or_may_yet_sets_no_bar_for_a_gentler_one():
    gentle = record(2, [0.8], "running", learning_rate=1e-3)

    def is_pruned_by(scores, status, rate):
        return pruning_reason(gentle, [record(1, scores, status, learning_rate=rate)], BUDGET) is not None

    assert is_pruned_by([0.6, 0.65, 0.6, 0.5], "completed", 2e-3)
    assert not is_pruned_by([0.6, 0.75, 0.6, 0.5], "completed", 2e-3)
    assert is_pruned_by([0.6, 0.75, 0.6, 0.5], "completed", 1e-3)
    assert not is_pruned_by([0.6], "running", 4e-3)
    assert is_pruned_by([0.6], "running", 8e-3)


def test_a_diverged_trial_never_wins_and_a_best_checkpoint_counts(tmp_path):
    sweep = results(
        tmp_path,
        [
            record(0, [0.9] * 4),
            record(1, [0.2, 9.0], "diverged"),
            record(2, [0.8, 0.6, 0.7, 0.95]),
            record(3, [0.7] * 4),
        ],
    )
    verdict = judge(sweep)
    assert (verdict.winner.first.trial, verdict.winner.score) == (2, 0.6)
    assert "clearly better than the baseline's 0.900" in headline(sweep, verdict)
    assert any(
        "begun to overfit" in finding.text and "max_images: 20" in finding.action
        for finding in findings(sweep, verdict)
    )


def test_a_gap_within_the_noise_is_a_tie_which_the_faster_wins(tmp_path):
    def verdict(scatter):
        return judge(
            results(
                tmp_path,
                [record(0, [0.70], seconds=20, scatter=scatter), record(1, [0.71], seconds=5, scatter=scatter)],
            )
        )

    assert (verdict(0.2).winner.first.trial, [each.first.trial for each in verdict(0.2).ties]) == (1, [0])
    assert (verdict(0.001).winner.first.trial, verdict(0.001).ties) == (0, [])
    low, high = verdict(0.2).winner.interval
    assert low < 0.71 < high < 0.9


def test_repeats_pick_by_the_mean_and_a_diverged_one_disqualifies(tmp_path):
    search = [record(0, [0.9]), record(1, [0.50]), record(2, [0.55]), record(3, [0.52])]
    repeats = [
        record(4 + n, [value], status, repeat_of=of)
        for n, (of, value, status) in enumerate(
            [
                (1, 0.8, "completed"),
                (1, 0.8, "completed"),
                (2, 0.54, "completed"),
                (2, 0.56, "completed"),
                (3, 0.4, "diverged"),
            ]
        )
    ]
    verdict = judge(results(tmp_path, search + repeats))
    assert (verdict.winner.first.trial, verdict.winner.score) == (2, pytest.approx(0.55))
    assert "diverged on another seed" in verdict.vetoes[3]


def test_drift_can_veto_a_winner(tmp_path):
    sweep = results(
        tmp_path, [record(0, [0.9]), record(1, [0.5]).model_copy(update={"inspection": Inspection(drift=0.3)})]
    )
    assert judge(sweep).winner.first.trial == 1
    sweep.manifest.settings["search"]["max_drift"] = 0.1
    assert judge(sweep).winner.first.trial == 0


def test_an_edge_and_an_unfinished_descent_come_with_what_to_try(tmp_path):
    winner = record(2, [0.9, 0.8, 0.7, 0.6], learning_rate=0.08, batch_size=2)
    sweep = results(tmp_path, [record(0, [0.9]), record(1, [0.9], learning_rate=1e-3), winner])
    edge, length = findings(sweep, judge(sweep))
    assert "top of its range" in edge.text and "learning_rate: {loguniform: [1e-05, 1]}" in edge.action
    assert "still improving" in length.text and "search.max_images=80" in length.action


def test_a_tie_won_on_speed_names_the_lowest_score_and_widens_no_range_away_from_it(tmp_path):
    def advice(rate_of_the_lowest_score):
        fastest = record(0, [0.71], seconds=5, scatter=0.2, learning_rate=1e-5)
        lowest = record(1, [0.70], seconds=20, scatter=0.2, learning_rate=rate_of_the_lowest_score)
        sweep = results(tmp_path, [fastest, lowest, record(2, [0.95], "pruned", learning_rate=1e-2, batch_size=2)])
        return " ".join(finding.action for finding in findings(sweep, judge(sweep)))

    assert "--trial 1" in advice(1e-3) and "Widen" not in advice(1e-3)
    assert "learning_rate: {loguniform: [1e-06, 0.1]}" in advice(1.5e-5)


def test_a_key_that_was_never_varied_is_named_and_not_called_an_edge(tmp_path):
    walk = [record(n, [n / 4], learning_rate=1e-2 / n, batch_size=4) for n in (1, 2)]
    sweep = results(tmp_path, [record(0, [0.9]), *walk])
    assert [finding.text for finding in findings(sweep, judge(sweep))] == [
        "The search ended before it varied batch_size."
    ]


def test_a_better_trial_that_was_never_repeated_can_still_win(tmp_path):
    records = [record(0, [0.9]), record(1, [0.7]), record(2, [0.7], repeat_of=1), record(3, [0.5])]
    assert judge(results(tmp_path, records)).winner.first.trial == 3
