"""How a search that ends by itself keeps its trials short, on made-up pictures."""

import pytest

from search.strategy.attempts import Attempt
from search.strategy.baseline_ceiling import is_at_the_ceiling
from search.strategy.proposals import Guide
from search.strategy.pruning import stop_for
from search.sweep_file.space_reader import read_space
from trainable.config import Budget, Recipe
from trainable.objective import PICTURES

BUDGET = Budget(max_images=90, min_images=30, reduction_factor=3, validate_every=30, noise_levels=1, first_look=10)
SCATTER = [-0.15, -0.05, 0.05, 0.15] * 4  # which is the same in every trial, as a prompt's difficulty is
LEADER = {"learning_rate": 1e-3, "lora_rank": 64, "background": "tinted"}
SPACE = {
    "learning_rate": {"loguniform": ["1e-4", "1e-2"]},
    "batch_size": ["1", "2", "4"],
    "lora_rank": ["4", "16", "64"],
    "background": ["learned", "ignored", "tinted"],
    "beta1": {"uniform": ["0.8", "0.95"]},
    "beta2": ["0.98", "0.99", "0.999"],
}


def drawn(qualities, status="completed", score=0.8, is_baseline=False, **recipe):
    at = dict(zip(BUDGET.checkpoints, qualities, strict=False))
    return Attempt(
        Recipe(**recipe).resolved(0),
        status,
        costs={images: 1 - quality for images, quality in at.items()},
        is_baseline=is_baseline,
        images=max(at),
        qualities={images: [quality + each for each in SCATTER] for images, quality in at.items()},
        scores=dict.fromkeys(at, score),
        objective=PICTURES,
        has_done_harm=score > 1,
    )


def baseline(*qualities):
    return drawn(qualities or [0.05, 0.1, 0.2, 0.3], is_baseline=True, learning_rate=2e-4, lora_rank=16)


def stop(qualities, others, keeps_trials_short=True, score=0.8, **changes):
    attempt = drawn(qualities, "running", score, **LEADER | changes)
    found = stop_for(attempt, others, BUDGET, [0, *attempt.costs][-2], keeps_trials_short)
    return found and found.reason


def test_a_change_stops_at_the_first_look_unless_it_is_measurably_ahead_there():
    others = [baseline(), drawn([0.4, 0.6, 0.7, 0.7], **LEADER)]
    assert stop([0.42], others, beta1=0.85) == (
        "With beta1 0.85, its quality at 10 images was 0.420. "
        "To go on, it had to clearly beat the 0.400 of the same recipe with 0.9."
    )
    assert stop([0.42], others, lora_rank=16, learning_rate=2e-3)
    assert not stop([0.46], others, beta1=0.85)  # which the spread of the pictures would hide, were they not paired
    assert stop([0.46, 0.62], others, beta1=0.85) and not stop([0.46, 0.7], others, beta1=0.85)
    assert not stop([0.42], others, keeps_trials_short=False, beta1=0.85)


def test_where_the_leaders_pictures_showed_nothing_by_the_look_the_score_speaks_for_them():
    others = [baseline(), drawn([0.02, 0.4, 0.7, 0.7], score=0.8, **LEADER)]
    assert stop([0.0], others, score=0.79, beta1=0.85) == (
        "It was too soon for pictures to tell. With beta1 0.85, its score at 10 images was 0.7900. "
        "To go on, it had to clearly beat the 0.8000 of the same recipe with 0.9."
    )
    assert not stop([0.0], others, score=0.7, beta1=0.85) and stop([0.0, 0.4], others, score=0.7, beta1=0.85)
    assert not stop([0.3], others, score=0.8, beta1=0.85)  # whose own pictures do show something
    assert not stop([0.0], others, score=0.9, background="ignored")  # of which the score knows nothing


def test_a_change_waits_for_the_rung_if_neither_pictures_nor_score_showed_anything_by_the_look():
    others = [baseline(), drawn([0.02, 0.4, 0.7, 0.7], score=1.0, **LEADER)]
    assert not stop([0.0], others, score=1.0, beta1=0.85) and stop([0.0, 0.4], others, score=1.0, beta1=0.85)


@pytest.mark.parametrize("change", [{"lr_scheduler": "cosine"}, {"learning_rate": 5e-4}, {"background": "learned"}])
def test_what_shows_only_later_is_not_stopped_at_the_first_look(change):
    assert not stop([0.37], [baseline(), drawn([0.4, 0.6, 0.7, 0.7], **LEADER)], **change)


def test_learning_the_background_stops_at_once_if_its_harm_is_clear_already():
    assert stop([0.2], [baseline(), drawn([0.4, 0.6, 0.7, 0.7], **LEADER)], background="learned")


def test_a_lower_rate_goes_on_behind_one_that_overshot():
    assert not stop([0.3, 0.5], [baseline(), drawn([0.4, 0.6, 0.3], **LEADER)], learning_rate=5e-4)
    assert stop([0.3, 0.5], [baseline(), drawn([0.4, 0.6, 0.6, 0.6], **LEADER)], learning_rate=5e-4)


def test_a_higher_rate_must_beat_what_the_leader_had_once_it_had_been_trained_as_hard():
    others = [baseline(), drawn([0.3, 0.5, 0.65, 0.7], **LEADER)]
    assert stop([0.4, 0.62], others, learning_rate=2e-3).endswith("0.650 of the same recipe with 0.001, at 60 images.")
    assert not stop([0.4, 0.75], others, learning_rate=2e-3)


def test_a_rate_that_harms_the_model_stops_at_the_look_and_the_walk_jumps_far_below_it():
    assert "Its rate is too high" in stop([0.05], [baseline()], score=1.2)
    assert not stop([0.3], [baseline()], score=1.2) and not stop([0.0], [baseline()], score=0.99)
    harmful = drawn([0.06], "pruned", score=1.2, **LEADER | {"learning_rate": 8e-3})
    guide = Guide(read_space(SPACE, []), baseline().recipe, BUDGET.max_images, by_pictures=True)
    assert 5e-4 < guide.worth_trying([baseline(), harmful])["learning_rate"] < 1e-3


def test_the_search_starts_without_the_background_only_where_pictures_decide():
    def first(by_pictures):
        return Guide(read_space(SPACE, []), Recipe(), 90, by_pictures=by_pictures).worth_trying([])["background"]

    assert (first(True), first(False)) == ("tinted", "learned")


def whole_search(of_the_baseline, course):
    """Every trial but the baseline, where each recipe has this course."""
    attempts = [baseline(*of_the_baseline)]
    guide = Guide(read_space(SPACE, []), Recipe(), BUDGET.max_images, by_pictures=True)
    while values := guide.worth_trying(attempts):
        recipe = guide.recipe_with(values)
        for length in range(1, len(BUDGET.checkpoints) + 1):
            attempt = drawn(course(recipe)[:length], "running", **dict(recipe))
            attempt.status = "completed" if attempt.images == BUDGET.max_images else "running"
            if length < len(BUDGET.checkpoints) and (
                stopped := stop_for(attempt, attempts, BUDGET, [0, *attempt.costs][-2], True)
            ):
                attempt.status = "completed" if stopped.has_peaked else "pruned"
                break
        attempts.append(attempt)
    return attempts


def test_every_key_is_tried_and_a_baseline_that_is_as_good_as_it_gets_ends_the_search_sooner():
    def course(recipe):
        return [0.5, 0.66, 0.69, 0.7] if recipe.learning_rate < 3e-3 else [0.0] * 4

    hard, easy = whole_search([0.05, 0.1, 0.2, 0.3], course), whole_search([0.3, 0.6, 0.7, 0.7], course)
    for attempts in (hard, easy):
        assert all(
            len({getattr(each.recipe, key) for each in attempts[1:]}) > 1 for key in SPACE.keys() - {"learning_rate"}
        )
    assert is_at_the_ceiling(easy) and not is_at_the_ceiling(hard)
    assert sum(each.images for each in easy[1:]) < 0.7 * sum(each.images for each in hard[1:])


def test_a_poor_baseline_or_a_rate_that_collapsed_is_no_sign_of_a_ceiling():
    good = baseline(0.3, 0.6, 0.7, 0.7)
    assert not is_at_the_ceiling([baseline(0.0, 0.05, 0.08, 0.08), drawn([0.05, 0.08], "pruned", **LEADER)])
    assert not is_at_the_ceiling([good, drawn([0.6, 0.7], "pruned", **LEADER | {"learning_rate": 2e-2})])
    assert is_at_the_ceiling([good, drawn([0.6, 0.7], "pruned", **LEADER)])
    assert not is_at_the_ceiling([good, drawn([0.68, 0.1], "pruned", **LEADER)])
    assert not is_at_the_ceiling([good, drawn([0.6, 0.7], "pruned", learning_rate=3e-4, lora_rank=16)])


def test_a_change_that_gains_takes_the_lead_and_then_the_value_between_is_tried():
    def course(recipe):
        gain = {"learned": 0.6, "ignored": 0.8, "tinted": 0.3}[recipe.background]
        return [share * gain for share in (0.6, 0.9, 1, 1)]

    attempts = whole_search([0.0, 0.05, 0.08, 0.08], course)
    assert min(attempts, key=lambda attempt: attempt.cost).recipe.background == "ignored"
