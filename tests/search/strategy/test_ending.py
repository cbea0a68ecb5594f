"""What a search that ends by itself tries, and that it does end, on made-up curves."""

import math
import random

import pytest

from search.strategy.attempts import Attempt
from search.strategy.proposals import Guide
from search.sweep_file.space_reader import read_space
from trainable.config import Recipe

RATES = {"learning_rate": {"loguniform": ["1e-5", "1e-2"]}}
BETAS = {"beta1": {"uniform": ["0.8", "0.95"]}, "beta2": ["0.98", "0.99", "0.999"]}
STARTER = RATES | BETAS | {"batch_size": ["1", "2", "4"], "lora_rank": ["8", "16", "32", "64"]}


def by_rate(best):
    """Too low a rate is still learning at the end, too high a one is past its peak, and a far higher one diverges."""

    def gains(recipe):
        doublings = math.log2(recipe.learning_rate * math.sqrt(recipe.lora_rank / 64) / best)
        if doublings > 3:
            return None
        peak = 0.5 / (1 + (doublings / 2) ** 2)
        return [peak / 2, 0.8 * peak, peak] if doublings < 0 else [0.8 * peak, peak, 0.9 * peak]

    return gains


def search(written, gains_of, slots=1, seed=0, **baseline):
    """The recipes of a whole search but for the baseline. The oldest running trial ends whenever no other can start."""
    guide = Guide(read_space(written, []), Recipe(**{"learning_rate": 1e-6, "lora_rank": 16} | baseline), 30, seed)
    attempts = [Attempt(guide.recipe_with({}), is_baseline=True)]
    while len(attempts) < 40:
        running = [attempt for attempt in attempts if attempt.status == "running"]
        if len(running) < slots and (values := guide.worth_trying(attempts)):
            attempts.append(Attempt(guide.recipe_with(values)))
        elif running:
            oldest, gains = running[0], gains_of(running[0].recipe)
            oldest.costs = {10 * number: 1 - gain for number, gain in enumerate(gains or [], 1)}
            oldest.status, oldest.images = ("completed", 30) if gains else ("diverged", 5)
        else:
            return [attempt.recipe for attempt in attempts[1:]]
    pytest.fail("The search didn't end.")


@pytest.mark.parametrize("slots", [1, 4])
@pytest.mark.parametrize("best", [2e-5, 3e-4, 2e-3, 1e-2])
def test_it_brackets_the_rate_and_then_changes_each_other_key_once_at_that_rate(best, slots):
    recipes = search(STARTER, by_rate(best), slots)
    keys = [(recipe.batch_size, recipe.lora_rank, recipe.beta1, recipe.beta2) for recipe in recipes]
    walk = [recipe.learning_rate for recipe, own in zip(recipes, keys, strict=True) if own == (1, 64, 0.9, 0.999)]
    assert min(abs(math.log2(rate / best)) for rate in walk) < 1 and len(walk) <= (5 if slots == 1 else 9)
    assert keys[len(walk) :] == [(2, 64, 0.9, 0.999), (1, 64, 0.85, 0.999), (1, 64, 0.9, 0.99), (1, 16, 0.9, 0.999)]
    assert abs(math.log2(recipes[-2].learning_rate / best)) < 1


def test_a_smaller_batch_is_tried_before_a_larger_one():
    assert search(RATES | {"batch_size": ["1", "2", "4"]}, by_rate(0.1), batch_size=2)[-1].batch_size == 1


def test_a_key_of_unknown_worth_is_tried_and_followed_for_as_long_as_it_gains():
    def tried(gain_of_shift):
        def gains(recipe):
            return [gain_of_shift(recipe.flow_shift)] * 3

        return [recipe.flow_shift for recipe in search({"flow_shift": ["1", "2", "3", "7"]}, gains, flow_shift=1)]

    assert tried(lambda shift: 0.1 * shift) == [2, 3, 7]
    assert tried(lambda shift: 0.3 + 0.001 * shift) == [2]


@pytest.mark.parametrize("slots", [1, 4])
def test_a_list_of_rates_is_searched_past_those_that_diverge(slots):
    rates = {"learning_rate": ["1e-5", "1e-4", "1e-3", "1e-2", "1e-1"]}
    assert 1e-5 in {recipe.learning_rate for recipe in search(rates, by_rate(5e-6), slots, learning_rate=1e-9)}


def test_a_trial_that_failed_says_nothing_of_its_rate_and_the_search_goes_on():
    guide = Guide(read_space(RATES, []), Recipe(learning_rate=1e-6), 30)
    baseline = Attempt(guide.recipe_with({}), "completed", {30: 0.9}, is_baseline=True)
    failed = Attempt(guide.recipe_with(guide.worth_trying([baseline])), "failed")
    assert guide.worth_trying([baseline, failed])["learning_rate"] == pytest.approx(
        failed.recipe.learning_rate / 2, 0.01
    )


def test_a_space_of_slight_keys_alone_gets_a_trial_for_each():
    assert len(search(BETAS, lambda _: [0.3, 0.4, 0.4])) == 2


def test_each_optimizer_gets_a_search_for_its_own_rate():
    def gains(recipe):
        return by_rate(1e-4 if recipe.optimizer == "lion" else 2e-3)(recipe)

    recipes = search(RATES | {"optimizer": ["adamw", "lion"]}, gains, lora_rank=64)
    assert min(abs(math.log2(recipe.learning_rate / 1e-4)) for recipe in recipes if recipe.optimizer == "lion") < 1


@pytest.mark.parametrize("slots", [1, 4])
@pytest.mark.parametrize("space", [STARTER, BETAS, {"snr_gamma": {"uniform": ["1", "9"]}, "lora_rank": ["4", "16"]}])
@pytest.mark.parametrize("outcome", ["noise", "harm", "divergence"])
def test_it_ends_whatever_the_trials_give(space, slots, outcome):
    for seed in range(5):
        chance = random.Random(seed)
        gains = {
            "noise": lambda _, chance=chance: [chance.gauss(0.3, 0.1) for _ in range(3)],
            "harm": lambda _: [-0.1, -0.2, -0.3],
            "divergence": lambda _: None,
        }[outcome]
        assert 1 <= len(search(space, gains, slots, seed)) <= 14 + 3  # the betas and the batch have one each


def test_a_short_last_stretch_doesnt_hide_that_a_trial_is_improving():
    def is_improving(cost_at):
        return Attempt(Recipe(), costs={images: cost_at(images) for images in (512, 1024, 1536, 1600)}).is_improving

    assert is_improving(lambda images: 1 - images / 4000)
    assert not is_improving(lambda images: 1 - min(images, 1024) / 4000)
