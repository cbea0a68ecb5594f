"""A search space: which `train` keys vary, and over what.

A dimension is one key's range or choice. Inside a branch, its name starts with that: `optimizer=lion/learning_rate`.
A pick is what is taken in one dimension: a number of a range, or the index of a choice's option.
"""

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
        """How many values it holds, which may be infinite."""
        if not (self.step or self.whole):
            return math.inf
        return round((self.high - self.low) / (self.step or 1)) + 1

    @property
    def ends(self) -> tuple[float, float]:
        """Its lowest and highest values, as a recipe would have them."""
        return self.tidy(self.low), self.tidy(self.high)

    def at(self, quantile: float) -> float:
        """The value that lies this share of the way from `low` to `high`."""
        if self.step:
            steps = round((self.high - self.low) / self.step)
            value = self.low + self.step * min(steps, int(quantile * (steps + 1)))
        elif self.log:
            value = self.low * (self.high / self.low) ** quantile
        else:
            value = self.low + (self.high - self.low) * quantile
        return self.tidy(value)

    def tidy(self, value: float) -> float:
        """Rounds a value to one that a person would type, and keeps it inside the range."""
        if self.whole:
            return int(self._clamped(round(value)))
        if self.step:
            return self._clamped(float(f"{value:.12g}"))  # 0.3, and not 0.30000000000000004
        width = self.high - self.low
        scale = min(value, width) if self.log else width
        decimals = 2 - math.floor(math.log10(scale))  # three significant digits of that scale
        return self._clamped(round(value, decimals))

    def _clamped(self, value: float) -> float:
        return min(max(value, self.low), self.high)

    def quantile_of(self, value: float) -> float:
        """The share of the way from `low` to `high` at which a value lies."""
        if self.log:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)

    def holds(self, value: Any) -> bool:
        if not isinstance(value, int | float) or not self.low <= value <= self.high:
            return False
        steps = (value - self.low) / self.step if self.step else 0
        return abs(steps - round(steps)) < 1e-9

    def __str__(self) -> str:
        text = f"{self.low:g} to {self.high:g}"
        if self.log:
            text += ", log scale"
        if self.step:
            text += f", in steps of {self.step:g}"
        return text


@dataclass(frozen=True)
class Option:
    """One alternative of a choice."""

    values: Values  # one key, or both betas
    space: "Space"  # what varies in this branch alone


@dataclass(frozen=True)
class Choice:
    """A key that is searched among listed alternatives."""

    options: tuple[Option, ...]

    @property
    def size(self) -> float:
        """How many different recipes its options hold, with their branches."""
        return sum(size(option.space) for option in self.options)

    def at(self, quantile: float) -> int:
        """The index of the option that lies this share of the way through them."""
        return min(len(self.options) - 1, int(quantile * len(self.options)))

    def __str__(self) -> str:
        return ", ".join(_label(option) for option in self.options)


Space = dict[str, Range | Choice]
Picks = dict[str, tuple[Range | Choice, Any]]  # each dimension on the way, with its value or the index of its option


def draw(space: Space, pick: Callable[[str, Range | Choice], Any], branch: str = "") -> Values:
    """Makes one recipe's values, by asking `pick` for each dimension on the way. It is given that one's name."""
    values: Values = {}
    for key, dimension in space.items():
        picked = pick(branch + key, dimension)
        if isinstance(dimension, Range):
            values[key] = dimension.tidy(picked)
        else:
            option = dimension.options[picked]
            values |= option.values | draw(option.space, pick, _branch_of(branch + key, option))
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
        value = values.get(key_of(name))
        return value if dimension.holds(value) else None
    for index, option in enumerate(dimension.options):
        if option.values.items() <= values.items():
            return index
    return None


def values_at(space: Space, picks: Picks) -> Values:
    """The values that these picks give. It is the inverse of `locate`."""
    return draw(space, lambda name, _: picks[name][1])


def locate(space: Space, values: Values) -> Picks | None:
    """The picks that `draw` would need to give these values, or None if they lie outside the space."""
    picks: Picks = {}

    def pick(name: str, dimension: Range | Choice) -> Any:
        picked = pick_for(name, dimension, values)
        if picked is None:
            raise LookupError(name)
        picks[name] = dimension, picked
        return picked

    try:
        draw(space, pick)
    except LookupError:
        return None
    return picks


def dimensions(space: Space, branch: str = "") -> Iterator[tuple[str, Range | Choice]]:
    """Yields every dimension with its name, including those inside branches."""
    for key, dimension in space.items():
        yield branch + key, dimension
        if isinstance(dimension, Choice):
            for option in dimension.options:
                yield from dimensions(option.space, _branch_of(branch + key, option))


def extremes(space: Space) -> dict[str, list[Any]]:
    """For each key that varies in any branch: every choice, and both ends of every range."""
    found: dict[str, list[Any]] = {}
    for name, dimension in dimensions(space):
        if isinstance(dimension, Range):
            found.setdefault(key_of(name), []).extend(dimension.ends)
            continue
        for option in dimension.options:
            for key, value in option.values.items():
                found.setdefault(key, []).append(value)
    return found


def combinations(space: Space, keys: Collection[str]) -> list[Values]:
    """The values that these keys can have together, in any branch. A range gives both its ends."""
    rows: list[Values] = [{}]
    for key, dimension in space.items():
        distinct: dict[str, Values] = {}  # by their text, since a dict can't be hashed
        for alternative in _alternatives(key, dimension, keys):
            of_these_keys = {name: value for name, value in alternative.items() if name in keys}
            distinct[repr(of_these_keys)] = of_these_keys
        rows = [row | values for values in distinct.values() for row in rows]
    return rows


def _alternatives(key: str, dimension: Range | Choice, keys: Collection[str]) -> Iterator[Values]:
    """Yields a range's ends, or each option of a choice with every combination of these keys in its branch."""
    if isinstance(dimension, Range):
        for end in dimension.ends:
            yield {key: end}
        return
    for option in dimension.options:
        for in_the_branch in combinations(option.space, keys):
            yield option.values | in_the_branch


def size(space: Space) -> float:
    """How many different recipes a space holds, which may be infinite."""
    return math.prod(dimension.size for dimension in space.values())


def shown(value: Any) -> str:
    """A key's value as messages and tables give it. Names of layers are joined by +, and other lists have brackets."""
    if isinstance(value, list):
        are_names = all(isinstance(each, str) and not re.search(r"\s", each) and each.isascii() for each in value)
        return "+".join(value) if value and are_names else json.dumps(value, ensure_ascii=False)
    if isinstance(value, bool) or value is None:
        return {True: "true", False: "false", None: "none"}[value]
    return f"{value:g}" if isinstance(value, float) else str(value)


def _branch_of(name: str, option: Option) -> str:
    """What the names of the dimensions under this option of a choice start with."""
    return f"{name}={_label(option)}/"


def _label(option: Option) -> str:
    label = " ".join(map(shown, option.values.values()))
    return f"({label})" if len(option.values) > 1 else label
