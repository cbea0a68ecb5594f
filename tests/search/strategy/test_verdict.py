"""The verdict, on made-up records."""

import pytest

from search.output.findings import findings, headline
from search.strategy.attempts import Attempt
from search.strategy.pruning import pruning_reason
from search.strategy.verdict import judge
from tests.support.records import record, results
from trainable.messages import Inspection, Quality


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


def test_a_better_trial_that_was_never_repeated_can_still_win(tmp_path):
    records = [record(0, [0.9]), record(1, [0.7]), record(2, [0.7], repeat_of=1), record(3, [0.5])]
    assert judge(results(tmp_path, records)).winner.first.trial == 3


def test_by_pictures_the_highest_quality_wins_whatever_the_loss_and_the_time(tmp_path):
    def judged(trial, scores, qualities, seconds=10):
        made = record(trial, scores, seconds=seconds)
        for evaluation, pictures in zip(made.evaluations, qualities, strict=True):
            evaluation.quality = Quality(pictures=pictures)
        return made

    records = [
        judged(0, [0.5], [[0.1, 0.0, 0.1, 0.0]]),
        judged(1, [0.9, 1.2], [[0.3] * 4, [0.9, 0.3, 0.8, 0.4]]),
        judged(2, [0.8], [[0.3, 0.8, 0.4, 0.8]], seconds=1),
    ]
    verdict = judge(results(tmp_path, records))
    assert (verdict.winner.first.trial, verdict.winner.first.best.images, verdict.winner.score) == (1, 20, 1.2)
    low, high = verdict.winner.interval
    assert [each.first.trial for each in verdict.ties] == [2] and 0.3 <= low < 0.6 < high <= 0.9
    assert "quality of 0.600" in (said := headline(results(tmp_path, records), verdict)) and "clearly better" in said
    attempts = list(map(Attempt.of, records))
    assert pruning_reason(attempts[0], attempts, rung=10, reduction_factor=2)  # though its loss is the lowest
