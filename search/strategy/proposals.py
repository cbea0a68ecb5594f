"""The guided search's next recipe: the walk down the rates, then a spread over the other keys, then TPE."""

import random
from collections.abc import Sequence
from itertools import chain, count, islice

from search.config.space import Picks, Range, Space, Values, draw, extremes, locate
from search.strategy.attempts import Attempt
from search.strategy.rate_walk import RateWalk
from search.strategy.tpe import cost_of, from_tpe
from trainable.config import Recipe

_BEST, _LATEST = 10, 50
_REDRAWS = 4
_DRAWS_A_TRIAL = 20  # enough to find the last untried recipe of a space
_NEAR = 0.06  # of a range's width


def propose(space: Space, baseline: Recipe, attempts: Sequence[Attempt], trials: int, seed: int) -> Values | None:
    """The values that the next of `trials` changes in the baseline, or None if every recipe has been tried."""
    searched = extremes(space)
    used = {each.recipe.identity(searched) for each in attempts}

    def is_new(values: Values) -> bool:
        return baseline.model_copy(update=values).resolved(seed).identity(searched) not in used

    walk = RateWalk(space, baseline, [each for each in attempts if not each.is_baseline], seed)
    if (step := walk.next_step(max(1, trials - len(attempts)))) and is_new(step):
        return step
    tried = [(each, picks) for each in _remembered(attempts) if (picks := locate(space, dict(each.recipe)))]
    chance = random.Random(f"{seed} {len(attempts)}")
    at_random = (draw(space, lambda _, dimension: dimension.at(chance.random())) for _ in count())
    from_the_model = islice(from_tpe(space, tried, chance.getrandbits(32)), _REDRAWS)
    # TPE crowds around its best trial, and a recipe next to a tried one would only measure noise.
    crowded = []
    for values in filter(is_new, chain(walk.spread(), from_the_model, islice(at_random, _REDRAWS))):
        proposed = locate(space, values) or {}
        if not any(_alike(proposed, picks) for _, picks in tried):
            return values
        crowded.append(values)
    return next(chain(crowded, filter(is_new, islice(at_random, _DRAWS_A_TRIAL * (len(attempts) + 5)))), None)


def _remembered(attempts: Sequence[Attempt]) -> list[Attempt]:
    """The best and the latest, so that a proposal costs the same in any sweep. TPE discounts old trials anyway."""
    older, latest = attempts[:-_LATEST], attempts[-_LATEST:]
    return [*sorted(older, key=cost_of)[:_BEST], *latest]


def _alike(one: Picks, other: Picks) -> bool:
    return one.keys() == other.keys() and all(
        abs(dimension.quantile_of(picked) - dimension.quantile_of(other[name][1])) < _NEAR
        if isinstance(dimension, Range)
        else picked == other[name][1]
        for name, (dimension, picked) in one.items()
    )
