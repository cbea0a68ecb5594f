"""The final round, on made-up trials whose true qualities are known."""

from collections import Counter

import numpy as np
import pytest

from search.output.findings import verdict_text
from search.planning.final_round import RacePlan
from search.verdict.decision import decide
from tests.support.records import FINAL, judged, record, results
from trainable.messages import Judgement

PLAN = RacePlan(sets=24, heats=8, candidates=3, other_strengths=(1.3, 0.75))


def trial(number, at_checkpoints):
    """Its best checkpoint is at 20 images, and its second best at 10."""
    made = judged(
        record(number, [0.9, 0.9], learning_rate=number / 10), [[at_checkpoints - 0.01] * 4, [at_checkpoints] * 4]
    )
    return made.model_copy(update={"best_checkpoints": [20, 10]})


def race(folder, at_checkpoints, truth, noise=0.1, seed=0, drift=lambda *_: 0.1, pruned=(), **search):
    """Answers the verdict's requests until it has none. Returns the sweep, and the sets that each trial drew."""
    sweep = results(folder, [trial(*each) for each in enumerate(at_checkpoints)], final_round=FINAL, race=PLAN)
    sweep.manifest.settings["search"] |= {"objective": "pictures"} | search
    for number in pruned:
        sweep.records[number].status = "pruned"
    random, drawn = np.random.default_rng(seed), Counter()
    while requests := decide(sweep).to_judge:
        for request in requests:
            number = request.record.trial
            for images, strength in request.candidates:
                qualities = truth(number, images, strength) + noise * random.standard_normal(4)
                found = Judgement(images=images, strength=strength, qualities=qualities, drift=drift(number, strength))
                sweep.records[number].rounds.setdefault(request.name, []).append(found)
                drawn[number] += 1
    return sweep, drawn


def test_the_winner_and_its_value_come_from_the_race_alone(tmp_path):
    """Trial 1 was lucky at its checkpoint, trial 3's second checkpoint is the best, and trial 4 is no finalist."""

    def truth(number, images, strength):
        return 0.8 if (number, images) == (3, 10) else [0, 0.2, 0.4, 0.4, 1][number]

    sweep, drawn = race(tmp_path, [0, 0.99, 0.97, 0.95, 0.93], truth)
    winner = decide(sweep).winner
    assert (winner.trial, winner.first.best.images) == (3, 10) and winner.value == pytest.approx(0.8, abs=0.1)
    assert winner.first.weights == "trials/0003/checkpoints/10/pytorch_lora_weights.safetensors" and 4 not in drawn
    words = verdict_text(sweep, decide(sweep))
    assert "clearly better than the baseline's" in words and "Trial 4 had 0.930, but only on the few pictures" in words


@pytest.mark.parametrize(("of_the_small_one", "finalists"), [(0.86, {1, 2, 4}), (0.5, {1, 2, 3})])
def test_a_much_smaller_adapter_that_is_nearly_the_best_takes_the_last_place(tmp_path, of_the_small_one, finalists):
    trials = [trial(*each) for each in enumerate([0, 0.9, 0.89, 0.88, of_the_small_one])]
    trials[4].recipe = trials[4].recipe.model_copy(update={"lora_rank": trials[1].recipe.lora_rank // 2})
    sweep = results(tmp_path, trials, final_round=FINAL, race=PLAN)
    sweep.manifest.settings["search"]["objective"] = "pictures"
    assert {request.record.trial for request in decide(sweep).to_judge} == {0, *finalists}


def test_it_draws_more_only_while_a_call_is_close_and_never_past_its_work(tmp_path):
    _, clear = race(tmp_path, [0, 0.5, 0.4, 0.3], lambda number, *_: 0.9 if number == 1 else 0, noise=0.02)
    assert clear == {0: 3, 1: 3 + 2, 2: 3, 3: 3}  # the winner's own two best candidates run once more
    sweep, close = race(tmp_path, [0, 0.5, 0.4, 0.3], lambda number, *_: 0.6 if number else 0)
    assert close[0] == 3 and 20 < close.total() <= PLAN.sets and decide(sweep).winner.cases >= 16


def test_what_is_undecided_is_called_so_and_only_of_those_that_raced(tmp_path):
    sweep, _ = race(tmp_path, [0.5] * 6, lambda *_: 0.5)
    verdict = decide(sweep)
    assert {other.trial for other in (verdict.winner, *verdict.undecided)} == {0, 1, 2}
    words = verdict_text(sweep, verdict)
    assert "It is undecided whether its recipe is better" in words and " tie" not in words


def test_before_the_race_a_leader_has_no_interval_and_beats_nothing(tmp_path):
    sweep = results(tmp_path, [trial(0, 0), trial(1, 0.9)], final_round=FINAL, race=PLAN)
    sweep.manifest.settings["search"]["objective"] = "pictures"
    assert verdict_text(sweep, decide(sweep)).startswith("Trial 1 leads with a quality of 0.900, against the baseline")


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
    assert sorted(decide(sweep).confirmed) == [1, 3, 4] and drawn[4]
