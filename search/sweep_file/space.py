"""A search space: which `train` keys vary, and over what."""

import json
import math
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

Values = dict[str, Any]


@dataclass(frozen=True)
class Range:
    """A key that is searched between two numbers."""

    low: float
    high: float  # included
    log: bool = False
    step: float | None = None
    whole: bool = False

    @property
    def size(self) -> float:
        return round((self.high - self.low) / (self.step or 1)) + 1 if self.step or self.whole else math.inf

    def at(self, quantile: float) -> float:
        if self.step:
            steps = round((self.high - self.low) / self.step)
            return self.tidy(self.low + self.step * min(steps, int(quantile * (steps + 1))))
        return self.tidy(
            self.low * (self.high / self.low) ** quantile if self.log else self.low + (self.high - self.low) * quantile
        )

    def tidy(self, value: float) -> float:
        """Rounded to a number that a person would type, and still inside."""
        if self.whole:
            return int(min(max(round(value), self.low), self.high))
        if self.step:
            return min(max(float(f"{value:.12g}"), self.low), self.high)
        scale = min(value, self.high - self.low) if self.log else self.high - self.low
        return min(max(round(value, 2 - math.floor(math.log10(scale))), self.low), self.high)

    def quantile_of(self, value: float) -> float:
        if self.log:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)

    def holds(self, value: Any) -> bool:
        if not isinstance(value, int | float) or not self.low <= value <= self.high:
            return False
        steps = (value - self.low) / self.step if self.step else 0
        return abs(steps - round(steps)) < 1e-9

    def __str__(self) -> str:
        return (
            f"{self.low:g} to {self.high:g}"
            + (", log scale" if self.log else "")
            + (f", in steps of {self.step:g}" if self.step else "")
        )


@dataclass(frozen=True)
class Option:
    """One alternative of a choice."""

    values: Values  # one key, or both betas
    space: "Space"  # what varies in this branch alone


@dataclass(frozen=True)
class Choice:
    """A key that is searched among listed alternatives."""

    options: tuple[Option, ...]

    def at(self, quantile: float) -> int:
        return min(len(self.options) - 1, int(quantile * len(self.options)))

    def __str__(self) -> str:
        return ", ".join(_label(option) for option in self.options)


Space = dict[str, Range | Choice]
Picks = dict[str, tuple[Range | Choice, Any]]  # each dimension on the way, with its value or the index of its option


def draw(space: Space, pick: Callable[[str, Range | Choice], Any], branch: str = "") -> Values:
    """Walks the space, asking `pick` for each dimension on the way. Branches give theirs names of their own."""
    values: Values = {}
    for key, dimension in space.items():
        picked = pick(branch + key, dimension)
        if isinstance(dimension, Range):
            values[key] = dimension.tidy(picked)
        else:
            option = dimension.options[picked]
            values |= option.values | draw(option.space, pick, f"{branch}{key}={_label(option)}/")
    return values


def key_of(name: str) -> str:
    """The `train` key of a dimension, without its branch."""
    return name.rpartition("/")[2]


def as_key(name: str) -> str:
    """A dimension as messages and `--set` name it."""
    return f"space.{name.replace('=', '.choice.').replace('/', '.')}"


def pick_for(name: str, dimension: Range | Choice, values: Values) -> Any:
    """The pick that gives these values in one dimension, or None."""
    if isinstance(dimension, Range):
        return value if dimension.holds(value := values.get(key_of(name))) else None
    return next((n for n, option in enumerate(dimension.options) if option.values.items() <= values.items()), None)


def values_at(space: Space, picks: Picks) -> Values:
    return draw(space, lambda name, _: picks[name][1])


def locate(space: Space, values: Values) -> Picks | None:
    """The picks that `draw` would need to give these values, or None if they lie outside the space."""
    picks: Picks = {}

    def pick(name: str, dimension: Range | Choice) -> Any:
        if (picked := pick_for(name, dimension, values)) is None:
            raise LookupError(name)
        picks[name] = dimension, picked
        return picked

    try:
        draw(space, pick)
    except LookupError:
        return None
    return picks


def dimensions(space: Space, branch: str = "") -> Iterator[tuple[str, Range | Choice]]:
    for key, dimension in space.items():
        yield branch + key, dimension
        if isinstance(dimension, Choice):
            for option in dimension.options:
                yield from dimensions(option.space, f"{branch}{key}={_label(option)}/")


def extremes(space: Space) -> dict[str, list[Any]]:
    """For each key that varies in any branch: every choice, and both ends of every range."""
    found: dict[str, list[Any]] = {}
    for name, dimension in dimensions(space):
        if isinstance(dimension, Range):
            found.setdefault(key_of(name), []).extend(map(dimension.tidy, (dimension.low, dimension.high)))
            continue
        for key, value in (item for option in dimension.options for item in option.values.items()):
            found.setdefault(key, []).append(value)
    return found


def combinations(space: Space, keys: Collection[str]) -> list[Values]:
    """The values that these keys can have together, in any branch. A range gives both its ends."""
    rows: list[Values] = [{}]
    for key, dimension in space.items():
        if isinstance(dimension, Range):
            options = [{key: dimension.tidy(end)} for end in (dimension.low, dimension.high)]
        else:
            options = [each.values | inner for each in dimension.options for inner in combinations(each.space, keys)]
        kept = ({name: value for name, value in option.items() if name in keys} for option in options)
        rows = [row | option for option in {repr(each): each for each in kept}.values() for row in rows]
    return rows


def size(space: Space) -> float:
    """How many different recipes it holds."""
    return math.prod(
        sum(size(option.space) for option in each.options) if isinstance(each, Choice) else each.size
        for each in space.values()
    )


def shown(value: Any) -> str:
    """A key's value as messages and tables give it. Names of layers are joined by +, and other lists have brackets."""
    if isinstance(value, list):
        are_names = all(isinstance(each, str) and not re.search(r"\s", each) and each.isascii() for each in value)
        return "+".join(value) if value and are_names else json.dumps(value, ensure_ascii=False)
    if isinstance(value, bool) or value is None:
        return {True: "true", False: "false", None: "none"}[value]
    return f"{value:g}" if isinstance(value, float) else str(value)


def _label(option: Option) -> str:
    label = " ".join(map(shown, option.values.values()))
    return f"({label})" if len(option.values) > 1 else label
