"""The walk and TPE, on made-up scores."""

import math

import pytest

from search.strategy.attempts import Attempt
from search.strategy.proposals import Guide
from search.sweep_file.space import locate
from search.sweep_file.space_reader import read_space
from tests.support.records import attempt, record
from trainable.config import Recipe

RATES = {"learning_rate": {"loguniform": ["1e-5", "1e-1"]}}
SIZES = {"batch_size": ["1", "4", "16"], "lora_rank": ["4", "64", "16"]}


def bowl(best, edge):
    """Best at one rate, and diverging at once above another."""

    def outcome(recipe):
        if recipe.learning_rate > edge:
            return [], "diverged"
        return [0.5 + abs(math.log10(recipe.learning_rate / best)) / 10], "completed"

    return outcome


def searched(written, outcome, trials=24, seed=1, **baseline):
    """A full trial is 10 images, and one that diverges does so after 4."""
    space, train, records = read_space(written, []), Recipe(learning_rate=1e-6, **baseline), []
    guide = Guide(space, train, 10, seed)
    for trial in range(trials):
        values = guide.propose(list(map(Attempt.of, records))) if trial else {}
        recipe = guide.recipe_with(values)
        records.append(record(trial, *outcome(recipe), **recipe.model_dump()))
        assert trial == 0 or locate(space, values)
    return records[1:]


def rates_of(records):
    return [each.recipe.learning_rate for each in records]


def test_the_walk_brackets_the_best_rate_which_is_then_carried_to_one_other_key_at_a_time():
    records = searched(RATES | SIZES, bowl(best=1e-3, edge=1e-2), batch_size=4)
    sizes = [(each.recipe.batch_size, each.recipe.lora_rank) for each in records]
    walk = records[: sizes.index((1, 64))]
    assert sizes[: len(walk) + 3] == [(4, 64)] * len(walk) + [(1, 64), (4, 16), (16, 64)]
    best = min(walk, key=lambda each: each.score or 9).recipe.learning_rate
    assert {round(math.log2(rate / best)) for rate in rates_of(walk)} >= {-1, 0, 1}
    assert rates_of(records[len(walk) :])[:3] == pytest.approx([best / 2, best * 2, best * 2], rel=0.01)


def test_the_sooner_a_rate_diverges_the_further_the_walk_jumps():
    guide = Guide(read_space(RATES, []), Recipe(), max_images=160)

    def after(images):
        return guide.propose([Attempt(Recipe(learning_rate=0.09), "diverged", images=images)])["learning_rate"]

    assert (after(160), after(10)) == (0.09 / 3, 0.09 / 24)


def test_with_a_fixed_alpha_a_smaller_rank_gets_a_lower_rate():
    records = searched(RATES | {"lora_rank": ["4", "64"]}, bowl(best=1e-3, edge=1e-2), lora_alpha=8)
    first = next(n for n, each in enumerate(records) if each.recipe.lora_rank == 4)
    best = min(records[:first], key=lambda each: each.score or 9)
    assert records[first].recipe.learning_rate == pytest.approx(best.recipe.learning_rate / 4, rel=0.01)


@pytest.mark.parametrize(("best", "edge"), [(2e-5, 1), (2e-5, 1e-4), (1e-3, 2e-3), (0.1, 1)])
@pytest.mark.parametrize("seed", range(3))
def test_the_best_rate_is_found_wherever_it_lies(best, edge, seed):
    records = searched(RATES, bowl(best, edge), trials=16, seed=seed)
    assert min(abs(math.log2(rate / best)) for rate in rates_of(records) if rate <= edge) < 1


def test_a_short_sweep_and_a_wide_cluster_both_cover_the_range():
    assert rates_of(searched(RATES, bowl(best=2e-5, edge=1e-4), trials=6))[-1] < 1e-4
    at_once = rates_of(searched(RATES, lambda _: ([], "running"), trials=30))
    assert min(at_once) < 2e-5 and len(set(at_once[:14])) == 14


def test_a_rank_that_does_not_fit_moves_the_walk_to_the_baselines():
    fits = bowl(best=1e-3, edge=1e-2)
    records = searched(RATES | SIZES, lambda each: ([], "out_of_memory") if each.lora_rank == 64 else fits(each), 6)
    assert [each.recipe.lora_rank for each in records] == [64, 4, 4, 4, 4]


def test_each_branch_keeps_its_own_rates():
    lion = {"learning_rate": {"loguniform": ["1e-6", "1e-4"]}}
    records = searched({"optimizer": {"choice": {"lion": lion, "adamw": RATES}}}, bowl(1e-2, 1), trials=14)
    assert records[0].recipe.optimizer == "adamw"  # the baseline's
    assert len({each.recipe.learning_rate for each in records if each.recipe.optimizer == "lion"}) >= 2


def test_without_a_range_of_rates_the_first_trials_lie_around_the_best():
    records = searched({"beta1": {"uniform": ["0", "0.6"]}}, lambda _: ([0.9], "completed"), trials=4)
    assert [each.recipe.beta1 for each in records] == [0.3, 0.1, 0.5]


def test_the_walk_takes_the_widest_targets_and_a_narrower_set_gets_a_higher_rate():
    records = searched(RATES | {"lora_targets": ["attention", "all"]}, bowl(best=1e-3, edge=1e-2))
    first = next(n for n, each in enumerate(records) if each.recipe.lora_targets == "attention")
    best = min(records[:first], key=lambda each: each.score or 9)
    assert first > 3 and records[first].recipe.learning_rate == pytest.approx(3 * best.recipe.learning_rate, rel=0.01)


def test_no_recipe_is_proposed_twice_and_the_last_one_is_found():
    space = read_space(
        {"lora_rank": {"randint": ["1", "7"]}, "batch_size": ["1", "2", "4"], "beta2": [None, "0.999"]}, []
    )
    attempts = [attempt([0.9])]
    while values := Guide(space, Recipe(), 10).propose(attempts):
        attempts.append(attempt([1 / values["lora_rank"]], **values))
    assert len(attempts) == len({each.recipe.model_dump_json() for each in attempts}) == 18


def test_a_very_wide_range_and_a_choice_of_null_are_walked_like_any_other():
    space = {"learning_rate": {"loguniform": ["1e-7", "1"]}, "beta2": ["0.9", None]}
    walk = searched(space, bowl(best=5e-3, edge=1e-2), trials=8)
    best = min(walk, key=lambda each: each.score or 9).recipe.learning_rate
    assert {round(math.log2(rate / best)) for rate in rates_of(walk)} >= {-1, 0, 1} and 2.5e-3 < best < 1e-2


def test_many_trials_at_once_still_vary_every_key():
    recipes = [each.recipe for each in searched(RATES | SIZES, lambda _: ([], "running"), trials=18)]
    assert len({each.batch_size for each in recipes}) > 1 and len({each.lora_rank for each in recipes}) > 1
