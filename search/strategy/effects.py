"""What each searched key did to the result, as far as trials that differ in that key alone can show it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from search.config.space import extremes, locate, shown
from search.store.results import Results
from search.strategy.attempts import Attempt, best_of
from trainable.config import Recipe

_RATE = "learning_rate"
_BETAS = {"beta1", "beta2"}
_STANDARD_ERRORS = 2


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
    def is_measurable(self) -> bool:
        """Whether that is more than other seeds and pictures would be likely to explain."""
        return self.size > _STANDARD_ERRORS * self.best.noise


def searched_keys(results: Results) -> list[str]:
    """The keys for which the space offers more than one value."""
    return [key for key, values in extremes(results.manifest.search_space).items() if len(set(map(shown, values))) > 1]


def untried_keys(results: Results) -> list[str]:
    """The searched keys that had one value in all the trials that can be compared."""
    attempts = _comparable(results)
    return [key for key in searched_keys(results) if len({_value(attempt.recipe, key) for attempt in attempts}) < 2]


def effects(results: Results) -> Iterator[Effect]:
    """The largest effect of each key that was varied alone, or with the rate scaled to suit it."""
    attempts = [attempt for attempt in _comparable(results) if attempt.cost is not None or attempt.status == "diverged"]
    keys = searched_keys(results)
    for key in keys:
        follows = {_RATE, key, *(_BETAS if key in (*_BETAS, "optimizer") else ())}
        held = [name for name in keys if name not in follows]
        groups: dict[tuple[str, ...], list[Attempt]] = {}
        for attempt in attempts:
            groups.setdefault(tuple(_value(attempt.recipe, name) for name in held), []).append(attempt)
        found = [effect for group in groups.values() for effect in _against_the_best(key, group)]
        if found:
            nearest_the_winner = min(found, key=lambda effect: effect.best.cost or 0).best
            yield max((effect for effect in found if effect.best is nearest_the_winner), key=_telling)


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
        if best not in attempts:
            yield Effect(key, best, min(attempts, key=lambda attempt: 2 if attempt.cost is None else attempt.cost))


def _comparable(results: Results) -> list[Attempt]:
    """The trials that ran. The baseline is left out where its untuned rate would be blamed on another key."""
    space = results.manifest.search_space
    has_tuned_rates = _RATE in searched_keys(results) and len(searched_keys(results)) > 1
    attempts = []
    for record in results.searched:
        is_left_out = record.trial == 0 and (has_tuned_rates or not locate(space, dict(record.recipe)))
        if record.status != "failed" and not is_left_out:
            attempts.append(Attempt.of(record))
    return attempts


def _value(recipe: Recipe, key: str) -> str:
    value: Any = getattr(recipe, key)
    return shown(value)
