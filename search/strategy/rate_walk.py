"""A search's first trials, before TPE has anything to learn from.

The best rate lies just under those that overshoot. One that is far too high fails within a few images, while one that
is too low takes a whole rung to show it. So the rate walks down from the top of its range, with the other keys held
still, until a step does no better. Then a few trials spread over the other keys, at the rate that the walk found.
"""

import math
import random
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from search.config.space import Choice, Range, Space, Values, draw, key_of, locate, pick_for
from search.strategy.attempts import Attempt
from trainable.config import TARGET_SETS, Recipe
from trainable.messages import UNFINISHED

_STEP = 2
_SPREAD_TRIALS = 4


class RateWalk:
    """`tried` are the search's trials so far, after the baseline."""

    def __init__(self, space: Space, baseline: Recipe, tried: Sequence[Attempt], seed: int) -> None:
        self.space, self.baseline, self.tried, self.seed = space, baseline, tried, seed
        self.held = _held_still(space, dict(baseline.resolved(seed)))
        self.rates = _rate_range(space, self.held)
        self.walk: list[Attempt] = []
        for attempt in self.tried if self.rates else ():
            if not self._is_a_step(attempt.recipe):
                break
            self.walk.append(attempt)

    def next_step(self, trials_left: int) -> Values | None:
        """None once the walk is over."""
        if not self.rates or len(self.walk) < len(self.tried) or self._walk_has_ended():
            return None
        if not self.walk:
            rate = self.rates.high / _STEP ** random.Random(self.seed).random()
        else:
            last = self.walk[-1]
            rate, far_too_high = last.recipe.learning_rate, last.status == "diverged" and not last.scores
            to_reach_the_bottom = (rate / self.rates.low) ** (1 / (trials_left + 1))
            rate /= max(_STEP**2 if far_too_high else _STEP, to_reach_the_bottom)
        return self.held | {"learning_rate": self.rates.tidy(rate)} if rate >= self.rates.low else None

    def spread(self) -> Iterator[Values]:
        """The rows still to run of a Latin hypercube, which covers each range evenly in a few trials."""
        for row in range(len(self.tried) - len(self.walk), _SPREAD_TRIALS):
            values = draw(self.space, partial(_hypercube, self.seed, row))
            yield values | self._carried_rate(values)

    def _carried_rate(self, values: Values) -> Values:
        scored = [step for step in self.walk if step.score is not None]
        if not self.rates or not scored or _rate_range(self.space, values) is not self.rates:
            return {}
        best, recipe = min(scored, key=lambda step: step.score or 0.0).recipe, self.baseline.model_copy(update=values)
        rate = self.rates.tidy(best.learning_rate * _pace(best) / _pace(recipe))
        return {"learning_rate": rate} if recipe.optimizer == best.optimizer else {}

    def _is_a_step(self, recipe: Recipe) -> bool:
        lower = not self.walk or recipe.learning_rate < self.walk[-1].recipe.learning_rate
        others = self.held.keys() - {"learning_rate"}
        return lower and all(getattr(recipe, key) == self.held[key] for key in others)

    def _walk_has_ended(self) -> bool:
        best = math.inf
        for step in self.walk:
            if step.status in ("failed", "out_of_memory"):  # no rate would mend that
                return True
            if step.score is not None:
                if step.status not in UNFINISHED and best < min(step.score, 1):
                    return True
                best = min(best, step.score)
        return False


def _held_still(space: Space, baseline: Values) -> Values:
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


def _hypercube(seed: int, row: int, name: str, dimension: Range | Choice) -> Any:
    stratum = random.Random(f"{seed} {name}").sample(range(_SPREAD_TRIALS), _SPREAD_TRIALS)[row]
    return dimension.at((stratum + random.Random(f"{seed} {name} {row}").random()) / _SPREAD_TRIALS)


def _rate_range(space: Space, values: Values) -> Range | None:
    """The rates of the branch that these values lie in, if they are on a log scale."""
    for name, (dimension, _) in (locate(space, values) or {}).items():
        if key_of(name) == "learning_rate" and isinstance(dimension, Range) and dimension.log:
            return dimension
    return None


def _pace(recipe: Recipe) -> float:
    """How far a given rate moves the model. Adam's rate follows the root of the batch (Malladi et al. 2022), and a
    LoRA's update grows with the root of its rank (Kalajdzievski 2023), and with its reach."""
    return recipe.reach * recipe.lora_scale * math.sqrt(recipe.lora_rank / recipe.batch_size)
