"""The guided search's next recipe: a walk along the rates, then one other key at a time, then TPE."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count, islice
from statistics import median
from typing import Self

from search.config.plan import Plan
from search.config.space import Picks, Range, Space, Values, draw, extremes, locate, values_at
from search.strategy.attempts import Attempt, best_of
from search.strategy.boundary import is_beyond_the_boundary, rate_like
from search.strategy.neighbours import nearest, neighbours, rate_range, with_most_capacity
from search.strategy.rate_walk import STEP, next_rate
from search.strategy.tpe import cost_of, from_tpe
from trainable.config import Recipe

_REMEMBERED_BEST = 10  # trials that TPE is told of, beside the latest ones
_REMEMBERED_LATEST = 50
_MAX_PLANNED = 200  # trials; planning reads them all, and TPE has enough to go on by then
_TPE_DRAWS = 8
_RANDOM_DRAWS = 32
_DRAWS_A_TRIAL = 20  # enough to find the last untried recipe of a space
_SAME_POINT = 0.06  # of a range's width
_ABOVE_AN_EARLIER_RATE = 4  # too high a start costs less than too low a one


@dataclass(frozen=True)
class Guide:
    """Proposes the guided search's recipes. It keeps no state: each proposal follows from the attempts so far."""

    space: Space
    baseline: Recipe
    max_images: int
    seed: int = 0
    earlier: Sequence[Recipe] = ()  # the best of each sweep that this one learns from

    @classmethod
    def of(cls, plan: Plan) -> Self:
        """The guide for a planned sweep."""
        return cls(plan.file.space, plan.file.train, plan.budget.max_images, plan.file.search.seed, plan.earlier)

    def propose(self, attempts: Sequence[Attempt]) -> Values | None:
        """The values that the next trial changes in the baseline, or None if every recipe has been tried."""
        searched = extremes(self.space)
        used = {attempt.recipe.identity(searched) for attempt in attempts}

        def is_new(values: Values) -> bool:
            return self.recipe_with(values).identity(searched) not in used

        def is_worth_trying(values: Values) -> bool:
            return is_new(values) and not is_beyond_the_boundary(self.recipe_with(values), attempts)

        if planned := next(filter(is_worth_trying, self._planned(attempts)), None):
            return planned

        tried = [(attempt, picks) for attempt in _remembered(attempts) if (picks := self._locate(attempt.recipe))]
        chance = random.Random(f"{self.seed} {len(attempts)}")
        at_random = (draw(self.space, lambda _, dimension: dimension.at(chance.random())) for _ in count())
        by_tpe = from_tpe(self.space, tried, chance.getrandbits(32))
        # TPE crowds around its best trial, and a recipe next to a tried one would only measure noise.
        crowded = []
        for values in filter(is_worth_trying, chain(islice(by_tpe, _TPE_DRAWS), islice(at_random, _RANDOM_DRAWS))):
            if not any(_alike(locate(self.space, values) or {}, picks) for _, picks in tried):
                return values
            crowded.append(values)
        if crowded:
            return crowded[0]
        return next(filter(is_new, islice(at_random, _DRAWS_A_TRIAL * (len(attempts) + 5))), None)

    def recipe_with(self, values: Values) -> Recipe:
        """The baseline with these values in place of its own."""
        return self.baseline.model_copy(update=values).resolved(self.seed)

    def _planned(self, attempts: Sequence[Attempt]) -> Iterator[Values]:
        """The walk's next rates, and then the best recipe's neighbours."""
        if len(attempts) > _MAX_PLANNED:
            return
        optimizers = extremes(self.space).get("optimizer", [self.baseline.optimizer])  # an edit may have dropped one
        inside = [
            attempt for attempt in attempts if attempt.recipe.optimizer in optimizers and self._locate(attempt.recipe)
        ]
        # The baseline's rate is usually far too low to climb from.
        searched = [attempt for attempt in inside if not attempt.is_baseline]
        if any(attempt.status == "out_of_memory" for attempt in searched):
            start = nearest(self.space, dict(self.recipe_with({})))
        else:
            start = with_most_capacity(self.space, dict(self.recipe_with({})))
        yield from self._walk(self._values_of(best_of(searched)) or start, searched)

        best = best_of(inside)
        for values in neighbours(self.space, self._values_of(best) or start):
            rates, recipe = rate_range(self.space, values), self.recipe_with(values)
            at_any_rate = self._same_but_for_the_rate(values, searched)
            if rates and best and best.recipe.optimizer == recipe.optimizer:
                if not at_any_rate:
                    yield values | {"learning_rate": rates.tidy(rate_like(best.recipe, recipe))}
            elif not any(attempt.status == "running" for attempt in at_any_rate):  # there is no rate to carry over
                yield from self._walk(values, searched)

    def _walk(self, held: Values, searched: Sequence[Attempt]) -> Iterator[Values]:
        """These values at the walk's next rates. Each further rate is the one for when those before it are running."""
        if (rates := rate_range(self.space, held)) is None:
            yield held
            return
        recipe, on_the_walk = self.recipe_with(held), self._same_but_for_the_rate(held, searched)
        earlier_rates = [rate_like(best, recipe) for best in self.earlier if best.optimizer == recipe.optimizer]
        if leader := best_of(on_the_walk):  # which may still be running
            start = leader.recipe.learning_rate
        elif earlier_rates:
            start = max(rates.low, min(rates.high, _ABOVE_AN_EARLIER_RATE * median(earlier_rates)))
        else:
            start = rates.high / STEP ** random.Random(self.seed).random()
        while rate := next_rate(rates, on_the_walk, start, self.max_images):
            values = held | {"learning_rate": rate}
            yield values
            on_the_walk.append(Attempt(self.recipe_with(values)))

    def _values_of(self, attempt: Attempt | None) -> Values | None:
        """An attempt's values for the keys of the space, if it lies in that."""
        picks = self._locate(attempt.recipe) if attempt else None
        return values_at(self.space, picks) if picks else None

    def _locate(self, recipe: Recipe) -> Picks | None:
        """Where a recipe lies in the space, if it does."""
        values = dict(recipe)
        if picks := locate(self.space, values):
            return picks
        # A choice of null, as for `lora_alpha`, stands in a recipe as the value that it came to.
        nulls = (key for key, choices in extremes(self.space).items() if None in choices)
        unset = {key: None for key in nulls if self.recipe_with(values | {key: None}) == recipe}
        return locate(self.space, values | unset)

    def _same_but_for_the_rate(self, values: Values, attempts: Sequence[Attempt]) -> list[Attempt]:
        keys, recipe = values.keys() - {"learning_rate"}, self.recipe_with(values)
        return [
            attempt for attempt in attempts if all(getattr(attempt.recipe, key) == getattr(recipe, key) for key in keys)
        ]


def _remembered(attempts: Sequence[Attempt]) -> list[Attempt]:
    """The best and the latest, so that a proposal costs the same in any sweep. TPE discounts old trials anyway."""
    older, latest = attempts[:-_REMEMBERED_LATEST], attempts[-_REMEMBERED_LATEST:]
    return [*sorted(older, key=cost_of)[:_REMEMBERED_BEST], *latest]


def _alike(one: Picks, other: Picks) -> bool:
    """Whether two points have the same choices, and lie close together in every range."""
    if one.keys() != other.keys():
        return False
    for name, (dimension, picked) in one.items():
        _, others_pick = other[name]
        if isinstance(dimension, Range):
            if abs(dimension.quantile_of(picked) - dimension.quantile_of(others_pick)) >= _SAME_POINT:
                return False
        elif picked != others_pick:
            return False
    return True
