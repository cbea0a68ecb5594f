"""The verdict, on made-up records."""

import numpy as np
import pytest
from scipy import stats

from benchmarks import seed_noise
from search.output.findings import findings, headline
from search.strategy.attempts import Attempt
from search.strategy.contender import Contender
from search.strategy.pruning import pruning_reason
from search.strategy.verdict import judge
from tests.support.records import record, results
from trainable.messages import Evaluation, Inspection, Quality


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
    assert (verdict.winner.first.trial, verdict.winner.value) == (2, 0.6)
    assert "clearly better than the baseline's 0.9000" in headline(sweep, verdict)
    assert any("from 20 images" in each.text and "had 0.9500" in each.text for each in findings(sweep, verdict))


def winner_of(folder, *records, **manifest):
    return judge(results(folder, records, **manifest)).winner.trial


def test_time_never_decides_a_tie(tmp_path):
    for seconds in (1, 100):
        collapsed = record(0, [0.605, 1.273], seconds=seconds, scatter=0.2, learning_rate=0.1)
        verdict = judge(results(tmp_path, [collapsed, record(1, [0.6, 0.576], scatter=0.2)]))
        assert (verdict.winner.trial, [each.trial for each in verdict.ties]) == (1, [0])
    equals = [record(n, [0.7], seconds=9 - n, learning_rate=n / 10) for n in (2, 1)]
    assert winner_of(tmp_path, *equals) == winner_of(tmp_path, *equals[::-1]) == 1


@pytest.mark.parametrize(
    ("scores", "recipe", "saving"),
    [
        ([0.7, 0.6, 0.6, 0.505], {"lora_rank": 8}, "smaller (rank 8, against 16)"),
        ([0.7, 0.505, 0.51, 0.52], {"lora_rank": 16}, "sooner (20 images, against 40)"),
        ([0.7, 0.6, 0.6, 0.505], {"lora_rank": 12}, ""),  # hardly cheaper
        ([0.7, 0.505, 0.51, 0.9], {"lora_rank": 8}, ""),  # not stable
        ([0.7, 0.6, 0.6, 0.55], {"lora_rank": 8}, ""),  # a tie, but with a tenth less gain
        ([0.7, 0.505, 0.51, 0.52], {"lora_rank": 64}, ""),  # sooner, but larger
        ([0.7, 0.6, 0.6, 0.505], {"lora_rank": 8, "lora_targets": "all"}, ""),
    ],
)
def test_a_tie_goes_to_a_recipe_only_if_it_is_stable_and_much_cheaper(tmp_path, scores, recipe, saving):
    records = [record(0, [0.7, 0.6, 0.6, 0.5], lora_rank=16), record(1, scores, learning_rate=0.1, **recipe)]
    verdict = judge(results(tmp_path, records))
    assert verdict.ties and verdict.winner.trial == bool(saving) and verdict.saving.endswith(saving)
    assert winner_of(tmp_path, *records, held_out=2) == 0  # too few images to show a tie


def test_the_interval_is_students_where_the_score_is_a_plain_mean(tmp_path, monkeypatch):
    monkeypatch.setattr("search.strategy.contender._SEED_SPREAD", 0)
    ratios, made = np.array([0.5, 0.9, 0.6, 0.7]), record(0, [1.0])
    made.base_losses = [[2.0]] * 4
    made.evaluations[0] = Evaluation(images=10, score=ratios.mean(), val_loss=0, losses=(2 * ratios[:, None]).tolist())
    low, high = stats.ttest_1samp(ratios, 0).confidence_interval()
    assert Contender(made, held_out=4).margin == pytest.approx((high - low) / 2)


def test_one_seed_cannot_show_a_small_lead_and_repeats_can(tmp_path):
    records = [record(0, [0.575], beta1=0.9), record(1, [0.535], beta1=0.871)]
    assert judge(results(tmp_path, records)).ties
    records += [record(2 + n, records[n % 2].best.score + np.zeros(1), repeat_of=n % 2) for n in range(8)]
    assert not judge(results(tmp_path, records)).ties


def test_runs_of_one_recipe_are_seldom_called_clearly_apart():
    calls = seed_noise.clear_calls(seed_noise.CHECKED_ON)
    assert calls.keys() == {"loss", "pictures"} and all(sum(each) <= len(each) / 20 for each in calls.values())


@pytest.mark.parametrize(("rows", "validation", "images"), [(4, None, 1), (6, None, 3), (4, 4.0, 4), (8, 0.1, 8)])
def test_an_older_sweep_is_taken_to_have_the_fewest_images_that_it_can_have(tmp_path, rows, validation, images):
    sweep = results(tmp_path, [record(0, []).model_copy(update={"base_losses": [[1.0]] * rows})], held_out=0)
    sweep.manifest.settings["data"]["validation"] = validation
    assert sweep.held_out == images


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
    assert (verdict.winner.first.trial, verdict.winner.value) == (2, pytest.approx(0.55))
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
        made = record(trial, scores, seconds=seconds, learning_rate=trial)
        for evaluation, pictures in zip(made.evaluations, qualities, strict=True):
            evaluation.quality = Quality(pictures=pictures)
        return made

    records = [
        judged(0, [0.5], [[0.1, 0.0, 0.1, 0.0]]),
        judged(1, [0.9, 1.2], [[0.3] * 4, [0.7, 0.5, 0.7, 0.5]]),
        judged(2, [0.8], [[0.5, 0.6, 0.5, 0.6]], seconds=1),
    ]
    verdict = judge(results(tmp_path, records))
    assert (verdict.winner.first.trial, verdict.winner.first.best.images, verdict.winner.first.score) == (1, 20, 1.2)
    assert [each.first.trial for each in verdict.ties] == [2]
    (sweep := results(tmp_path, records)).manifest.settings["search"]["objective"] = "pictures"
    assert "quality of 0.600" in (said := headline(sweep, verdict)) and "clearly better" in said
    attempts = list(map(Attempt.of, records))
    reason = pruning_reason(attempts[0], attempts, rung=10, reduction_factor=2)  # though its loss is the lowest
    assert "quality by 10 images was 0.050, and going on took 0.300" in reason


def test_the_only_repeated_recipe_does_not_win_by_default(tmp_path):
    repeats = [record(2 + n, [value], repeat_of=1) for n, value in enumerate((0.99, 1.1))]
    assert winner_of(tmp_path, record(0, [0.9]), record(1, [0.8], learning_rate=0.1), *repeats) == 0
