"""What each searched key did to the result, as far as trials that differ in that key alone can show it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from search.store.results import Results
from search.strategy.attempts import Attempt, best_of
from search.strategy.scaling import effective_rate
from search.sweep_file.space import Range, dimensions, extremes, key_of, shown
from trainable.config import Recipe

_RATE = "learning_rate"
_BETAS = {"beta1", "beta2"}
_STANDARD_ERRORS = 2
_LIKE_RATES = 2.5  # times apart: one step of the walk, and rounding


@dataclass(frozen=True)
class Effect:
    """The two trials that show most of what one key does, compared as far as both were trained."""

    key: str
    best: Attempt
    other: Attempt

    @property
    def images(self) -> int:
        """Where they are compared. If the other diverged, that is wherever the best ended."""
        may_have_gone_on = [attempt for attempt in (self.best, self.other) if attempt.status == "pruned"]
        return min((max(attempt.costs) for attempt in may_have_gone_on), default=0) or max(self.best.costs)

    @property
    def is_of_whole_trials(self) -> bool:
        """Whether neither was pruned, so that each counts by its best checkpoint of all."""
        return "pruned" not in (self.best.status, self.other.status)

    def cost_of(self, attempt: Attempt) -> float | None:
        """The cost by which one of the two counts here. One that diverged has none."""
        return attempt.cost if self.is_of_whole_trials or attempt.cost is None else attempt.best_cost_by(self.images)

    @property
    def size(self) -> float:
        """How far apart they are. One that diverged counts as no gain."""
        best, other = (self.cost_of(attempt) for attempt in (self.best, self.other))
        return self.best.gain if best is None or other is None else abs(other - best)

    @property
    def is_known(self) -> bool:
        """Whether the present judge has seen both where they are compared. An edited one sees only the kept weights."""
        is_other_known = self.other.status == "diverged" or self.cost_of(self.other) is not None
        return is_other_known and self.cost_of(self.best) is not None

    @property
    def is_measurable(self) -> bool:
        """Whether that is more than other seeds and pictures would be likely to explain."""
        return self.size > _STANDARD_ERRORS * self.best.noise


def searched_keys(results: Results) -> list[str]:
    """The keys for which the space offers more than one value."""
    return [key for key, values in extremes(results.manifest.search_space).items() if len(set(map(shown, values))) > 1]


def untried_keys(results: Results) -> list[str]:
    """The searched keys that had one value in all the trials that can be compared."""
    values = {
        key: {_value(attempt.recipe, key) for attempt in _comparable(results, key)} for key in searched_keys(results)
    }
    return [key for key, seen in values.items() if len(seen) < 2]


def effects(results: Results) -> Iterator[Effect]:
    """The largest effect of each key that was varied alone, or with the rate scaled to suit it."""
    keys = searched_keys(results)
    for key in keys:
        follows = {_RATE, key, *(_BETAS if key == "optimizer" or _are_paired(results, key) else ())}
        held = [name for name in keys if name not in follows]
        groups: dict[tuple[str, ...], list[Attempt]] = {}
        for attempt in _comparable(results, key):
            if attempt.cost is not None or attempt.status == "diverged":
                groups.setdefault(tuple(_value(attempt.recipe, name) for name in held), []).append(attempt)
        if found := [effect for group in groups.values() for effect in _against_the_best(key, group)]:
            best = best_of(effect.best for effect in found)
            yield max((effect for effect in found if effect.best is best), key=_telling)


def _are_paired(results: Results, key: str) -> bool:
    return key in _BETAS and "betas" in results.manifest.search_space


def _telling(effect: Effect) -> tuple[bool, float]:
    """A measured difference says more than a divergence, which any rate has if it is high enough."""
    return effect.is_measurable and effect.other.cost is not None, effect.size


def _against_the_best(key: str, group: list[Attempt]) -> Iterator[Effect]:
    """Each other value of the key, at its own best, against the best of the group."""
    if (best := best_of(group)) is None:
        return
    by_value: dict[str, list[Attempt]] = {}
    for attempt in group:
        by_value.setdefault(_value(attempt.recipe, key), []).append(attempt)
    for attempts in by_value.values():
        fair = [attempt for attempt in attempts if key == _RATE or _has_a_like_rate(attempt.recipe, best.recipe)]
        if fair and best not in attempts:
            effect = Effect(
                key, best, min(fair, key=lambda attempt: math.inf if attempt.cost is None else attempt.cost)
            )
            if effect.is_known:
                yield effect


def _has_a_like_rate(recipe: Recipe, other: Recipe) -> bool:
    """Whether the rate can't be what sets two recipes apart. Each optimizer has its own."""
    if recipe.optimizer != other.optimizer or recipe.learning_rate == other.learning_rate:
        return True
    slower, faster = sorted(map(effective_rate, (recipe, other)))
    return faster <= _LIKE_RATES * slower


def _comparable(results: Results, key: str) -> list[Attempt]:
    """The trials that can show what a key does. The baseline can't, if its untuned rate would be blamed on that."""
    space = results.manifest.search_space
    is_a_walk = any(key_of(name) == _RATE and isinstance(dimension, Range) for name, dimension in dimensions(space))
    rates_are_tuned = is_a_walk and key != _RATE
    attempts = []
    for record in results.searched:
        is_left_out = record.trial == 0 and rates_are_tuned
        if record.status != "failed" and not is_left_out:
            attempts.append(Attempt.of(record))
    return attempts


def _value(recipe: Recipe, key: str) -> str:
    return shown(getattr(recipe, key))
