"""The guided search's next recipe: a walk along the rates, then one other key at a time, then TPE."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count, islice
from typing import Any

from search.config.space import Choice, Picks, Range, Space, Values, draw, extremes, key_of, locate, pick_for
from search.strategy.attempts import Attempt
from search.strategy.boundary import is_beyond_the_boundary, rate_like
from search.strategy.rate_walk import next_rate
from search.strategy.tpe import cost_of, from_tpe
from trainable.config import TARGET_SETS, Recipe

_BEST, _LATEST = 10, 50
_REDRAWS = 8
_DRAWS_A_TRIAL = 20  # enough to find the last untried recipe of a space
_NEAR = 0.06  # of a range's width
_REWALK = True
_ORDER = 0
_LESSON = 0


@dataclass(frozen=True)
class Guide:
    """It keeps no state: each proposal follows from the attempts so far."""

    space: Space
    baseline: Recipe
    max_images: int
    seed: int = 0
    earlier: Sequence[Recipe] = ()  # the best of each sweep that this one learns from

    def propose(self, attempts: Sequence[Attempt]) -> Values | None:
        """The values that the next trial changes in the baseline, or None if every recipe has been tried."""
        searched = extremes(self.space)
        used = {each.recipe.identity(searched) for each in attempts}

        def is_new(values: Values) -> bool:
            return self._recipe(values).identity(searched) not in used

        tried = [(each, picks) for each in _remembered(attempts) if (picks := locate(self.space, dict(each.recipe)))]
        chance = random.Random(f"{self.seed} {len(attempts)}")
        at_random = (draw(self.space, lambda _, dimension: dimension.at(chance.random())) for _ in count())
        from_the_model = islice(from_tpe(self.space, tried, chance.getrandbits(32)), _REDRAWS)
        crowded = []
        for values in filter(is_new, chain(self._planned(attempts), from_the_model, islice(at_random, 4 * _REDRAWS))):
            if not is_beyond_the_boundary(self._recipe(values), attempts):
                # TPE crowds around its best trial, and a recipe next to a tried one would only measure noise.
                if not any(_alike(locate(self.space, values) or {}, picks) for _, picks in tried):
                    return values
                crowded.append(values)
        return next(chain(crowded, filter(is_new, islice(at_random, _DRAWS_A_TRIAL * (len(attempts) + 5)))), None)

    def _planned(self, attempts: Sequence[Attempt]) -> Iterator[Values]:
        held = _roomiest(self.space, dict(self._recipe({})))
        for recipe in self.earlier if _LESSON else ():
            values = draw(self.space, lambda n, d: d.at(0.5) if (p := pick_for(n, d, dict(recipe))) is None else p)
            yield self._at_the_speed_of(recipe, values)
        searched = [each for each in attempts if not each.is_baseline and locate(self.space, dict(each.recipe))]
        best = min((each for each in searched if each.has_gained), key=cost_of, default=None)
        if best is None or not _REWALK or _LESSON and len(searched) <= 1:
            yield from self._walk(held, searched)
        if best:
            values = {key: getattr(best.recipe, key) for key in held}
            if _ORDER == 0:
                yield from self._walk(values, searched)
            if _ORDER == 1:
                if len([e for e in searched if e.has_gained]) < 2: yield from self._walk(values, searched)
            if _ORDER == 2:
                if best.peaked_early or not any(e.status=="diverged" or e.has_overshot for e in searched): yield from self._walk(values, searched)
            for each in _neighbours(self.space, values):
                if not _steps_of(each, searched):
                    yield self._at_the_speed_of(best.recipe, each)
            yield from self._walk(values, searched)

    def _walk(self, held: Values, searched: Sequence[Attempt]) -> Iterator[Values]:
        if rates := _rate_range(self.space, held):
            start = rate_like(self.earlier[0], self._recipe(held)) if self.earlier and _LESSON < 2 else None
            steps = list(_steps_of(held, searched))
            while rate := next_rate(rates, steps, start, self.max_images, self.seed):
                yield (values := held | {"learning_rate": rate})
                steps.append(Attempt(self._recipe(values)))

    def _at_the_speed_of(self, source: Recipe, values: Values) -> Values:
        rates, recipe = _rate_range(self.space, values), self._recipe(values)
        if rates and recipe.optimizer == source.optimizer:
            return values | {"learning_rate": rates.tidy(rate_like(source, recipe))}
        return values

    def _recipe(self, values: Values) -> Recipe:
        return self.baseline.model_copy(update=values).resolved(self.seed)


def _steps_of(held, searched):
    others = held.keys() - {"learning_rate"}
    return [each for each in searched if all(getattr(each.recipe, key) == held[key] for key in others)]


def _neighbours(space, values):
    for key, dim in space.items():
        if isinstance(dim, Choice):
            at = pick_for(key, dim, values)
            for n in (at - 1, at + 1):
                if 0 <= n < len(dim.options):
                    yield values | dim.options[n].values


def _roomiest(space: Space, baseline: Values) -> Values:
    """The baseline's values, or else the middle ones, with the most room to learn: the largest rank, and the widest
    named set of targets."""

    def pick(name: str, dimension: Range | Choice) -> Any:
        if key_of(name) == "lora_targets" and isinstance(dimension, Choice):
            breadths = [TARGET_SETS.get(str(option.values["lora_targets"]), 0) for option in dimension.options]
            if any(breadths):
                return breadths.index(max(breadths))
        if key_of(name) != "lora_rank":
            picked = pick_for(name, dimension, baseline)
            return dimension.at(0.5) if picked is None else picked
        if isinstance(dimension, Range):
            return dimension.high
        return max(range(len(dimension.options)), key=lambda index: dimension.options[index].values["lora_rank"])

    return draw(space, pick)


def _rate_range(space: Space, values: Values) -> Range | None:
    """The rates of the branch that these values lie in, if they are on a log scale."""
    for name, (dimension, _) in (locate(space, values) or {}).items():
        if key_of(name) == "learning_rate" and isinstance(dimension, Range) and dimension.log:
            return dimension
    return None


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
