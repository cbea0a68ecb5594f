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
from search.strategy.neighbours import nearest, neighbours, rate_range, roomiest
from search.strategy.rate_walk import STEP, next_rate
from search.strategy.tpe import cost_of, from_tpe
from trainable.config import Recipe

_BEST, _LATEST = 10, 50
_MOST_PLANNED = 200  # trials; planning reads them all, and TPE has enough to go on by then
_REDRAWS = 8
_DRAWS_A_TRIAL = 20  # enough to find the last untried recipe of a space
_NEAR = 0.06  # of a range's width
_ABOVE_A_LESSON = 4  # too high a start costs less than too low a one


@dataclass(frozen=True)
class Guide:
    """It keeps no state: each proposal follows from the attempts so far."""

    space: Space
    baseline: Recipe
    max_images: int
    seed: int = 0
    earlier: Sequence[Recipe] = ()  # the best of each sweep that this one learns from

    @classmethod
    def of(cls, plan: Plan) -> Self:
        return cls(plan.file.space, plan.file.train, plan.budget.max_images, plan.file.search.seed, plan.earlier)

    def propose(self, attempts: Sequence[Attempt]) -> Values | None:
        """The values that the next trial changes in the baseline, or None if every recipe has been tried."""
        searched = extremes(self.space)
        used = {each.recipe.identity(searched) for each in attempts}

        def is_new(values: Values) -> bool:
            return self.recipe_with(values).identity(searched) not in used

        def is_safe(values: Values) -> bool:
            return not is_beyond_the_boundary(self.recipe_with(values), attempts)

        if planned := next(filter(is_safe, filter(is_new, self._planned(attempts))), None):
            return planned
        tried = [(each, picks) for each in _remembered(attempts) if (picks := self._locate(each.recipe))]
        chance = random.Random(f"{self.seed} {len(attempts)}")
        at_random = (draw(self.space, lambda _, dimension: dimension.at(chance.random())) for _ in count())
        from_the_model = islice(from_tpe(self.space, tried, chance.getrandbits(32)), _REDRAWS)
        # TPE crowds around its best trial, and a recipe next to a tried one would only measure noise.
        crowded = []
        for values in filter(is_safe, filter(is_new, chain(from_the_model, islice(at_random, 4 * _REDRAWS)))):
            if not any(_alike(locate(self.space, values) or {}, picks) for _, picks in tried):
                return values
            crowded.append(values)
        return next(chain(crowded, filter(is_new, islice(at_random, _DRAWS_A_TRIAL * (len(attempts) + 5)))), None)

    def recipe_with(self, values: Values) -> Recipe:
        return self.baseline.model_copy(update=values).resolved(self.seed)

    def _planned(self, attempts: Sequence[Attempt]) -> Iterator[Values]:
        if len(attempts) > _MOST_PLANNED:
            return
        optimizers = extremes(self.space).get("optimizer", [self.baseline.optimizer])  # an edit may have dropped one
        inside = [each for each in attempts if each.recipe.optimizer in optimizers and self._locate(each.recipe)]
        searched = [each for each in inside if not each.is_baseline]  # its rate is usually far too low to climb from
        is_cramped = any(each.status == "out_of_memory" for each in searched)
        start = (nearest if is_cramped else roomiest)(self.space, dict(self.recipe_with({})))
        yield from self._walk(self._place_of(best_of(searched)) or start, searched)
        for values in neighbours(self.space, self._place_of(best := best_of(inside)) or start):
            rates, recipe = rate_range(self.space, values), self.recipe_with(values)
            line = self._on_the_line(values, searched)
            if rates and best and best.recipe.optimizer == recipe.optimizer:
                yield from [] if line else [values | {"learning_rate": rates.tidy(rate_like(best.recipe, recipe))}]
            elif not any(each.status == "running" for each in line):  # there is no rate to carry over
                yield from self._walk(values, searched)

    def _walk(self, held: Values, searched: Sequence[Attempt]) -> Iterator[Values]:
        """Each further rate is the one for when those before it are running."""
        if (rates := rate_range(self.space, held)) is None:
            yield held
            return
        recipe, steps = self.recipe_with(held), self._on_the_line(held, searched)
        start = rates.high / STEP ** random.Random(self.seed).random()
        if lessons := [rate_like(each, recipe) for each in self.earlier if each.optimizer == recipe.optimizer]:
            start = max(rates.low, min(rates.high, _ABOVE_A_LESSON * median(lessons)))
        if leader := best_of(steps):  # which may still be running
            start = leader.recipe.learning_rate
        while rate := next_rate(rates, steps, start, self.max_images):
            yield (values := held | {"learning_rate": rate})
            steps.append(Attempt(self.recipe_with(values)))

    def _place_of(self, attempt: Attempt | None) -> Values | None:
        picks = attempt and self._locate(attempt.recipe)
        return values_at(self.space, picks) if picks else None

    def _locate(self, recipe: Recipe) -> Picks | None:
        """A choice of null, as for `lora_alpha`, stands in a recipe as the value that it came to."""
        if picks := locate(self.space, values := dict(recipe)):
            return picks
        nulls = (key for key, choices in extremes(self.space).items() if None in choices)
        unset = {key: None for key in nulls if self.recipe_with(values | {key: None}) == recipe}
        return locate(self.space, values | unset)

    def _on_the_line(self, values: Values, attempts: Sequence[Attempt]) -> list[Attempt]:
        """Those that differ from these values in nothing but the rate."""
        others, recipe = values.keys() - {"learning_rate"}, self.recipe_with(values)
        return [each for each in attempts if all(getattr(each.recipe, key) == getattr(recipe, key) for key in others)]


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
