"""The final round, on made-up trials whose true qualities are known."""

from collections import Counter

import numpy as np
import pytest

from search.output.value_columns import ValueColumns
from search.output.verdict_lines import verdict_text
from search.output.wording import in_order
from search.planning.final_round import RacePlan
from search.store.weights import Candidate
from search.verdict.decision import decide
from tests.support.records import FINAL, all_that_is_said, judged, record, results
from trainable.messages import Judgement

PLAN = RacePlan(sets=24, heats=8, candidates=3, other_strengths=(1.3, 0.75))


def trial(number, at_checkpoints):
    """Its best checkpoint is at 20 images, and its second best at 10."""
    made = judged(
        record(number, [0.9, 0.9], learning_rate=number / 10), [[at_checkpoints - 0.01] * 4, [at_checkpoints] * 4]
    )
    return made.model_copy(update={"saved": {10: "early", 20: "late"}})


def race(folder, at_checkpoints, truth, noise=0.1, seed=0, drift=lambda *_: 0.1, pruned=(), **search):
    """Returns a sweep that has raced, and the sets that each trial drew."""
    sweep = results(folder, [trial(*each) for each in enumerate(at_checkpoints)], final_round=FINAL, race=PLAN)
    sweep.manifest.settings["search"] |= search
    for number in pruned:
        sweep.records[number].status = "pruned"
    return sweep, answer(sweep, truth, noise, seed, drift)


def answer(sweep, truth, noise=0.1, seed=0, drift=lambda *_: 0.1):
    """Answers the verdict's requests until it has none. A drift of None is an output that isn't finite."""
    random, drawn = np.random.default_rng(seed), Counter()
    while requests := decide(sweep).to_judge:
        for request in requests:
            number = request.record.trial
            for images, strength in (candidate.key for candidate in request.candidates):
                qualities = truth(number, images, strength) + noise * random.standard_normal(4)
                found = Judgement(images=images, strength=strength, qualities=qualities, drift=drift(number, strength))
                found.is_broken = found.drift is None
                sweep.records[number].rounds.setdefault(request.name, []).append(found)
                drawn[number] += 1
    return drawn


def test_the_winner_and_its_value_come_from_the_race_alone(tmp_path):
    """Trial 1 was lucky at its checkpoint, trial 3's second checkpoint is the best, and trial 4 is no finalist."""

    def truth(number, images, strength):
        return 0.8 if (number, images) == (3, 10) else [0, 0.2, 0.4, 0.4, 1][number]

    sweep, drawn = race(tmp_path, [0, 0.99, 0.97, 0.95, 0.93], truth)
    winner = decide(sweep).winner
    assert (winner.trial, winner.first.weights.images) == (3, 10) and winner.value == pytest.approx(0.8, abs=0.1)
    assert winner.first.weights.file == "trials/0003/checkpoints/10/pytorch_lora_weights.safetensors" and 4 not in drawn
    words = verdict_text(sweep, decide(sweep))
    assert "clearly better than the baseline's" in words and "0.930" not in words


def test_a_pruned_trial_races_as_one_candidate(tmp_path):
    _, drawn = race(tmp_path, [0, 0.5, 0.4, 0.3], lambda *entry: 0.9 * (entry == (1, 20, 1)), 0.02, pruned=[2, 3])
    assert drawn == {0: 3, 1: 3, 2: 1, 3: 1}


def test_it_draws_more_only_while_a_call_is_close_and_never_past_its_work(tmp_path):
    _, clear = race(tmp_path, [0, 0.5, 0.4, 0.3], lambda *entry: 0.9 if entry == (1, 20, 1) else 0, noise=0.02)
    assert clear == {0: 3, 1: 3, 2: 3, 3: 3}
    sweep, close = race(tmp_path, [0, 0.5, 0.4, 0.3], lambda number, *_: 0.6 if number else 0)
    assert PLAN.sets - 4 < close.total() <= PLAN.sets and decide(sweep).winner.cases >= 12


def test_what_is_undecided_is_called_so_and_only_of_those_that_raced(tmp_path):
    sweep, _ = race(tmp_path, [0.5] * 6, lambda *_: 0.5)
    verdict = decide(sweep)
    assert {other.trial for other in (verdict.winner, *verdict.undecided)} == {0, 1, 2}
    words = verdict_text(sweep, verdict)
    assert "is too close to call" in words and " tie" not in words


def test_before_the_race_a_leader_has_no_interval_and_beats_nothing(tmp_path):
    sweep = results(tmp_path, [trial(0, 0), trial(1, 0.9)], final_round=FINAL, race=PLAN)
    sweep.manifest.settings["search"]["objective"] = "pictures"
    assert "Trial 1 leads" in (words := verdict_text(sweep, decide(sweep)))
    assert "Its quality is 0.900 on 4 pictures, against the baseline's 0.000. Only the final round" in words


def test_a_candidate_that_drifts_too_far_is_out_and_a_vetoed_trial_makes_room(tmp_path):
    def drift(number, strength):
        return 0.9 if number == 1 or strength > 1 else 0.1

    sweep, drawn = race(
        tmp_path, [0, 0.9, 0.8, 0.7, 0.6], lambda n, _, at: at * n / 5, 0.01, drift=drift, max_drift=0.5
    )
    verdict = decide(sweep)
    assert (verdict.winner.trial, verdict.winner.first.strength, list(verdict.vetoes), drawn[1]) == (4, 1, [1], 3)


def test_on_noisy_pictures_equals_are_seldom_called_apart_and_a_wide_lead_is(tmp_path):
    """A picture's quality scatters by 0.3 here, as it does where a third of them are wrong."""
    false_calls, true_calls = [], []
    for seed in range(40):
        verdict = decide(race(tmp_path, [0.5] * 4, lambda *_: 0.5, noise=0.3, seed=seed)[0])
        false_calls += [verdict.winner.clearly_beats(other) for other in verdict.others if other.first.final]
        verdict = decide(race(tmp_path, [0, 0.5, 0.5, 0.5], lambda n, *_: 0.5 * bool(n), noise=0.3, seed=seed)[0])
        true_calls.append(verdict.winner.clearly_beats(verdict.baseline))
    assert np.mean(false_calls) < 1 / 20 and np.mean(true_calls) >= 0.9


def test_the_recipes_to_confirm_are_the_best_in_the_race(tmp_path):
    sweep, _ = race(tmp_path, [0, 0.9, 0.8, 0.7], lambda number, *_: [0.7, 0.2, 0.2, 0.9][number], 0.02, confirm=2)
    assert decide(sweep).confirmed == [3, 0] and {repeat.of for repeat in decide(sweep).to_repeat} == {0, 3}


def test_no_recipe_is_repeated_that_has_not_raced(tmp_path):
    sweep, drawn = race(tmp_path, [0, 0.9, 0.8, 0.7, 0.6], lambda number, *_: number / 5, 0.02, pruned=[2], confirm=3)
    confirmed = decide(sweep).confirmed
    assert len(confirmed) == 3 and {3, 4} < set(confirmed) <= drawn.keys() - {2}


def test_weights_that_give_nan_never_win_with_or_without_a_limit_on_the_drift(tmp_path):
    for limit in (None, 0.5):
        sweep, _ = race(
            tmp_path, [0, 0.9, 0.5], lambda n, *_: n % 2, drift=lambda n, _: None if n == 1 else 0.1, max_drift=limit
        )
        assert decide(
            sweep
        ).winner.trial != 1 and "Trial 1 may not win: it makes the model's output NaN" in all_that_is_said(sweep)


def test_another_strength_or_an_earlier_checkpoint_seldom_wins_on_noise_and_does_on_merit(tmp_path):
    def exported(truth, seed):
        return decide(race(tmp_path, [0, 0.5], truth, noise=0.3, seed=seed)[0]).winner.first.candidate.key

    on_noise = [exported(lambda number, *_: 0.6 * number, seed) != (20, 1) for seed in range(100)]
    on_merit = [exported(lambda n, _, at: n * (0.8 if at == 1.3 else 0.4), seed) == (20, 1.3) for seed in range(40)]
    assert np.mean(on_noise) <= 0.15 and np.mean(on_merit) >= 0.85


@pytest.mark.parametrize(
    ("of_the_last", "exported"), [([0.9, 0.2, 0.8, 0.3], 20), ([0.6, 0.4, 0.5, 0.5], 10), ([0.9, 0, 0, 0], 10)]
)
def test_the_last_checkpoint_runs_unless_the_search_has_shown_it_to_be_worse(tmp_path, of_the_last, exported):
    made = judged(record(0, [0.9, 0.9]), [[0.7, 0.5, 0.6, 0.6], of_the_last])
    made.saved = {10: "early", 20: "late"}
    answer(sweep := results(tmp_path, [made], final_round=FINAL, race=PLAN), lambda *_: 0.5, noise=0)
    assert made.kept_images == 10 and decide(sweep).winner.first.weights.images == exported


@pytest.mark.parametrize(("of_the_newcomers", "holds"), [(0.6, True), (0.9, False)])
def test_an_earlier_winner_is_raced_and_keeps_its_place_unless_it_is_beaten(tmp_path, of_the_newcomers, holds):
    """Its checkpoint's few pictures put it behind three newer trials, so it would be no finalist."""
    winners = []
    for seed in range(30):
        trials = [trial(*each) for each in enumerate([0, 0.5, 0.9, 0.8, 0.7])]
        defender = Candidate(weights=trials[1].weights, strength=0.75)
        sweep = results(tmp_path, trials, final_round=FINAL, race=PLAN, defender=defender)
        answer(sweep, lambda number, *_: [0, 0.6][number] if number < 2 else of_the_newcomers, noise=0.2, seed=seed)
        assert decide(sweep).final_quality(1) is not None
        winners.append(decide(sweep).winner.trial)
    assert winners.count(1) >= 24 if holds else winners.count(1) <= 1


def test_once_the_earlier_winner_is_beaten_the_best_value_wins(tmp_path):
    for seed in range(60):
        trials = [trial(*each) for each in enumerate([0, 0.5, 0.9, 0.8, 0.7])]
        sweep = results(tmp_path, trials, final_round=FINAL, race=PLAN, defender=Candidate(weights=trials[1].weights))
        answer(sweep, lambda number, *_: [0, 0.5, 0.6, 0.6, 0.6][number], noise=0.2, seed=seed)
        verdict = decide(sweep)
        best = max(filter(None, map(verdict.final_quality, range(5))))
        assert verdict.winner.trial == 1 or verdict.saving or verdict.final_quality(verdict.winner.trial) == best


def test_the_final_column_has_only_those_that_drew_all_its_pictures_and_the_winner_tops_it(tmp_path):
    for seed in range(20):
        sweep, _ = race(tmp_path, [0.2, 0.6, 0.9, 0.99, 0.55], lambda n, *_: [0.1, 0.6, 0.55, -0.5][n], seed=seed)
        verdict = decide(sweep)
        rows = {each.trial: ValueColumns(sweep, verdict).cells(each) for each in in_order(sweep, verdict)}
        finals = [float(row["final"]) for row in rows.values() if row["final"] not in ("", "out")]
        assert finals == sorted(finals, reverse=True) and next(iter(rows)) == verdict.winner.trial
        assert [rows[number]["quality"] for number in range(5)] == ["0.200", "0.600", "0.900", "0.990", "0.550"]
        assert rows[4]["final"] == "" and (rows[3]["final"] == "out") == (verdict.heats > 1)
        words = verdict_text(sweep, verdict)
        assert f"is {rows[verdict.winner.trial]['final']}" in words and f"baseline's {rows[0]['final']}" in words


def test_a_key_that_alone_parts_the_winner_from_a_worse_finalist_has_mattered(tmp_path):
    """At their checkpoints, the two ranks looked alike."""
    trials = [trial(0, 0), trial(1, 0.8), trial(2, 0.8)]
    trials[2].recipe = trials[1].recipe.model_copy(update={"lora_rank": 16, "lora_alpha": 16})
    space = {"learning_rate": {"loguniform": ["1e-5", "1"]}, "lora_rank": ["4", "16"]}
    sweep = results(tmp_path, trials, final_round=FINAL, race=PLAN, space=space)
    answer(sweep, lambda number, *_: [0, 0.4, 0.8][number])
    assert "lora_rank (16 did better than 4)." in (said := all_that_is_said(sweep)) and "lora_rank may have" not in said
