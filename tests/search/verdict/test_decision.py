"""The verdict, on made-up records."""

import numpy as np
import pytest
from scipy import stats

from benchmarks import seed_noise
from search.planning.final_round import RacePlan
from search.store.votes import Pick
from search.strategy.attempts import Attempt
from search.strategy.pruning import pruning_reason
from search.verdict.contender import Contender
from search.verdict.decision import decide
from tests.support.records import FINAL, all_that_is_said, in_the_final, judged, record, results
from trainable.messages import Evaluation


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
    verdict = decide(sweep)
    assert (verdict.winner.first.trial, verdict.winner.value) == (2, 0.6)
    assert "clearly better than the baseline's 0.9000" in (said := all_that_is_said(sweep))
    assert "uses its checkpoint at 20 of 40 images seen" in said and "Its last checkpoint was much worse" in said


ONE_HEAT = {"final_round": FINAL, "race": RacePlan(candidates=2, other_strengths=(1.3,))}


def verdict_of(folder, records, **search):
    sweep = results(folder, records, **(ONE_HEAT if records[0].rounds else {}))
    sweep.manifest.settings["search"] |= search
    return decide(sweep)


def winner_of(folder, *records, **manifest):
    return decide(results(folder, records, **manifest)).winner.trial


def test_time_never_decides_a_close_call(tmp_path):
    for seconds in (1, 100):
        collapsed = record(0, [0.605, 1.273], seconds=seconds, scatter=0.2, learning_rate=0.1)
        verdict = decide(results(tmp_path, [collapsed, record(1, [0.6, 0.576], scatter=0.2)]))
        assert (verdict.winner.trial, [each.trial for each in verdict.undecided]) == (1, [0])
    equals = [record(n, [0.7], seconds=9 - n, learning_rate=n / 10) for n in (2, 1)]
    assert winner_of(tmp_path, *equals) == winner_of(tmp_path, *equals[::-1]) == 1


@pytest.mark.parametrize(
    ("scores", "recipe", "saving"),
    [
        ([0.7, 0.6, 0.6, 0.505], {"lora_rank": 8}, "smaller wins (rank 8, against 16)"),
        ([0.7, 0.505, 0.51, 0.52], {"lora_rank": 16}, "quicker wins (20 images, against 40)"),
        ([0.7, 0.6, 0.6, 0.505], {"lora_rank": 12}, ""),  # hardly cheaper
        ([0.7, 0.505, 0.51, 0.9], {"lora_rank": 8}, ""),  # not stable
        ([0.7, 0.6, 0.6, 0.55], {"lora_rank": 8}, ""),  # undecided, but with a tenth less gain
        ([0.7, 0.505, 0.51, 0.52], {"lora_rank": 64}, ""),  # sooner, but larger
        ([0.7, 0.6, 0.6, 0.505], {"lora_rank": 8, "lora_targets": "all"}, ""),
    ],
)
def test_a_close_call_goes_to_a_recipe_only_if_it_is_stable_and_much_cheaper(tmp_path, scores, recipe, saving):
    records = [record(0, [0.7, 0.6, 0.6, 0.5], lora_rank=16), record(1, scores, learning_rate=0.1, **recipe)]
    verdict = decide(results(tmp_path, records))
    assert verdict.undecided and verdict.winner.trial == bool(saving) and verdict.saving.endswith(saving)
    assert winner_of(tmp_path, *records, held_out=2) == 0  # too few images to compare them


def test_the_interval_is_students_where_the_score_is_a_plain_mean(tmp_path, monkeypatch):
    monkeypatch.setattr("search.verdict.contender.SEED_SPREAD", 0)
    ratios, made = np.array([0.5, 0.9, 0.6, 0.7]), record(0, [1.0])
    made.base_losses = [[2.0]] * 4
    made.evaluations[0] = Evaluation(images=10, score=ratios.mean(), val_loss=0, losses=(2 * ratios[:, None]).tolist())
    low, high = stats.ttest_1samp(ratios, 0).confidence_interval()
    assert Contender(made, held_out=4).margin == pytest.approx((high - low) / 2)


def test_one_seed_cannot_show_a_small_lead_and_repeats_can(tmp_path):
    records = [record(0, [0.575], beta1=0.9), record(1, [0.535], beta1=0.871)]
    assert decide(results(tmp_path, records)).undecided
    records += [record(2 + n, records[n % 2].best.score + np.zeros(1), repeat_of=n % 2) for n in range(8)]
    assert not verdict_of(tmp_path, records, confirm=2, confirm_seeds=4).undecided


def test_runs_of_one_recipe_are_seldom_called_clearly_apart():
    calls = seed_noise.clear_calls(seed_noise.CHECKED_ON)
    assert calls.keys() == {"loss", "pictures"} and all(sum(each) <= len(each) / 20 for each in calls.values())


def test_repeats_pick_by_the_mean_and_a_diverged_one_disqualifies(tmp_path):
    search = [record(n, [value], learning_rate=n) for n, value in enumerate((0.9, 0.5, 0.55, 0.52))]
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
    verdict = verdict_of(tmp_path, search + repeats, confirm=2)
    assert (verdict.winner.first.trial, verdict.winner.value) == (2, pytest.approx(0.55))
    assert "diverged on another seed" in verdict.vetoes[3]


def at_strengths(made, at_full, at_more=None):
    """Each is a quality and a drift. Unless it is given, more strength changes nothing."""
    strengths = {1: at_full, 1.3: at_more or at_full}.items()
    return in_the_final(made, *({"strength": at, "qualities": [q] * 4, "drift": d} for at, (q, d) in strengths))


def by_pictures(trial, quality, **others):
    return judged(record(trial, [0.9], learning_rate=trial / 10, **others), [[quality] * 4])


def test_the_best_strength_within_max_drift_counts_and_drift_can_veto(tmp_path):
    records = [
        at_strengths(by_pictures(0, 0.1), (0.1, 0.01)),
        at_strengths(by_pictures(1, 0.5), (0.5, 0.2), (0.6, 0.3)),
    ]
    outcomes = [verdict_of(tmp_path, records, max_drift=limit).winner.first for limit in (None, 0.25, 0.1)]
    assert [(each.trial, each.strength, each.final.quality) for each in outcomes] == [
        (1, 1.3, 0.6),
        (1, 1, 0.5),
        (0, 1, 0.1),
    ]


def test_a_round_that_these_settings_would_not_have_asked_for_does_not_count(tmp_path):
    """Trial 4 was a finalist while a limit vetoed trial 1, and did best of all at its best strength."""
    records = [at_strengths(by_pictures(n, q), (q, 0.01 + (n == 1))) for n, q in enumerate((0.1, 0.6, 0.5, 0.4))]
    once_a_finalist = at_strengths(by_pictures(4, 0.3), (0.3, 0.01), (0.9, 0.02))
    assert verdict_of(tmp_path, [*records, once_a_finalist], max_drift=0.5).winner.trial == 4
    assert verdict_of(tmp_path, [*records, once_a_finalist]).winner.trial == 1
    [request] = verdict_of(tmp_path, [*records, by_pictures(4, 0.3)], max_drift=0.5).to_judge
    assert request.record.trial == 4 and not verdict_of(tmp_path, [*records, by_pictures(4, 0.3)]).to_judge


def test_a_repeat_is_asked_for_at_the_winning_strength_and_its_drift_can_veto(tmp_path):
    records = [
        at_strengths(by_pictures(0, 0.1), (0.1, 0.01)),
        at_strengths(by_pictures(1, 0.5), (0.5, 0.2), (0.6, 0.3)),
    ]
    repeat, search = by_pictures(2, 0.2, repeat_of=1), {"confirm": 1, "confirm_seeds": 1}
    [request] = verdict_of(tmp_path, [*records, repeat], **search).to_judge
    assert (request.record.trial, [candidate.key for candidate in request.candidates]) == (2, [(10, 1.3)])
    records.append(in_the_final(repeat, {"strength": 1.3, "qualities": [0.4] * 4, "drift": 0.9}, round=request.name))
    assert verdict_of(tmp_path, records, **search).winner.value == pytest.approx(0.5)
    limited = verdict_of(tmp_path, records, max_drift=0.5, **search)
    assert "on another seed (trial 2), its drift of 0.9" in limited.vetoes[1] and limited.to_repeat[0].of == 0


def test_a_better_trial_that_was_never_repeated_can_still_win(tmp_path):
    records = [record(0, [0.9]), record(1, [0.7]), record(2, [0.7], repeat_of=1), record(3, [0.5], beta1=0.5)]
    verdict = verdict_of(tmp_path, records, confirm=1)
    assert verdict.winner.trial == 3 and [repeat.of for repeat in verdict.to_repeat] == [3, 3]


def test_by_pictures_the_highest_quality_wins_whatever_the_loss_and_the_time(tmp_path):
    records = [
        judged(record(0, [0.5], learning_rate=0), [[0.1, 0.0, 0.1, 0.0]]),
        judged(record(1, [0.9, 1.2], learning_rate=1), [[0.3] * 4, [0.7, 0.5, 0.7, 0.5]]),
        judged(record(2, [0.8], seconds=1, learning_rate=2), [[0.5, 0.6, 0.5, 0.6]]),
    ]
    verdict = decide(results(tmp_path, records))
    assert (verdict.winner.first.trial, verdict.winner.first.best.images, verdict.winner.first.score) == (1, 20, 1.2)
    assert [each.first.trial for each in verdict.undecided] == [2]
    assert "quality is 0.600" in (said := all_that_is_said(results(tmp_path, records))) and "clearly better" in said
    attempts = list(map(Attempt.of, records))
    reason = pruning_reason(attempts[0], attempts, rung=10, reduction_factor=2)  # though its loss is the lowest
    assert "quality by 10 images was 0.050, and it needed 0.300 to continue" in reason


def test_the_only_repeated_recipe_does_not_win_by_default(tmp_path):
    repeats = [record(2 + n, [value], repeat_of=1) for n, value in enumerate((0.99, 1.1))]
    assert verdict_of(tmp_path, [record(0, [0.9]), record(1, [0.8], beta1=0.1), *repeats], confirm=1).winner.trial == 0


def test_repeats_count_only_while_confirm_asks_for_them(tmp_path):
    records = [record(0, [0.9]), record(1, [0.5], beta1=0.5), record(2, [], "diverged", repeat_of=1)]
    assert [verdict_of(tmp_path, records, confirm=count).winner.trial for count in (1, 0)] == [0, 1]


def test_a_lost_repeat_is_replaced_on_its_own_seed(tmp_path):
    first, second = verdict_of(tmp_path, [record(0, [0.9])], confirm=1).to_repeat
    survivor = record(2, [0.9], repeat_of=0, seed=second.recipe.seed)
    assert verdict_of(tmp_path, [record(0, [0.9]), survivor], confirm=1).to_repeat == [first] != [second]


def said_with_a_pick(sweep, trial):
    sweep.votes.pick = Pick(weights=sweep.records[trial].weights_at(10), by_vote=False)
    return decide(sweep).winner.trial, all_that_is_said(sweep)


def test_a_pick_wins_over_a_veto_which_is_still_told(tmp_path):
    records = [at_strengths(by_pictures(0, 0.1), (0.1, 0.01)), at_strengths(by_pictures(1, 0.5), (0.5, 0.2))]
    sweep = results(tmp_path, records, **ONE_HEAT)
    sweep.manifest.settings["search"]["max_drift"] = 0.1
    winner, said = said_with_a_pick(sweep, 1)
    assert winner == 1 and "wouldn't have let this one win: its drift of 0.2 is over search.max_drift" in said


def test_a_pick_without_a_result_leaves_the_choice_to_the_judge_and_says_so(tmp_path):
    winner, said = said_with_a_pick(results(tmp_path, [record(0, [0.9]), record(1, [], "running")]), 1)
    assert winner == 0 and "You chose trial 1, but it has no result just now" in said
