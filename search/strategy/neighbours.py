"""Points in a space: where the search starts, and the recipes that are one key away from another."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from search.sweep_file.space import Choice, Range, Space, Values, draw, key_of, locate, pick_for
from trainable.config import TARGET_SETS

_STRIDE = 1 / 3  # of a range's width
_MUCH_SMALLER = 4  # times
_LIKELIEST_BACKGROUNDS = ("tinted", "ignored", "learned")  # to draw best, by benchmarks/hard/ideas.py
_MAX_UNORDERED = 6  # of choices that have no order; TPE gets to any others


class Change(NamedTuple):
    """A step from one point of a space to another that differs in one key."""

    key: str
    own_values: Values  # of that key alone, or of both betas
    values: Values  # of the whole new point


def starting_point(space: Space, baseline: Values, by_pictures: bool) -> Values:
    """The baseline's values, but for the space's largest rank and its widest named set of targets.

    Where pictures decide, it also learns least of the background. Held-out photos would count that against it.
    """

    def pick(name: str, dimension: Range | Choice) -> Any:
        if by_pictures and key_of(name) == "background":
            offered = (pick_for(name, dimension, {"background": value}) for value in _LIKELIEST_BACKGROUNDS)
            return next(picked for picked in offered if picked is not None)
        if isinstance(dimension, Range) and key_of(name) == "lora_rank":
            return dimension.high
        if isinstance(dimension, Choice) and key_of(name) in ("lora_rank", "lora_targets"):
            sizes = [size_of(option.values) or 0 for option in dimension.options]
            if any(sizes):
                return sizes.index(max(sizes))
        return _nearest(name, dimension, baseline)

    return draw(space, pick)


def nearest(space: Space, values: Values) -> Values:
    """The point of the space that has these values, and the middle of any range that they lie outside."""
    return draw(space, lambda name, dimension: _nearest(name, dimension, values))


def neighbours(space: Space, values: Values) -> Iterator[Change]:
    """The points that differ in one key beside the rate, by one choice or a third of a range, key by key."""
    for changed, (dimension, picked) in (locate(space, values) or {}).items():
        is_a_range_of_rates = key_of(changed) == "learning_rate" and isinstance(dimension, Range) and dimension.log
        if not is_a_range_of_rates:
            key = key_of(changed)
            for other in _next_to(key, dimension, picked):
                own_values = {key: other} if isinstance(dimension, Range) else dimension.options[other].values
                yield Change(key, own_values, _with(space, values, changed, other))


def rate_range(space: Space, values: Values) -> Range | None:
    """The rates of the branch that these values lie in, if they are on a log scale."""
    for name, (dimension, _) in (locate(space, values) or {}).items():
        if key_of(name) == "learning_rate" and isinstance(dimension, Range) and dimension.log:
            return dimension
    return None


def _with(space: Space, values: Values, changed: str, picked: Any) -> Values:
    return draw(space, lambda name, dimension: picked if name == changed else _nearest(name, dimension, values))


def _nearest(name: str, dimension: Range | Choice, values: Values) -> Any:
    """The pick that gives this value, or the middle one where it lies outside."""
    picked = pick_for(name, dimension, values)
    return dimension.at(0.5) if picked is None else picked


def _next_to(key: str, dimension: Range | Choice, picked: Any) -> list[Any]:
    if isinstance(dimension, Range):
        quantiles = (dimension.quantile_of(picked) + stride for stride in (-_STRIDE, _STRIDE))
        return [value for quantile in quantiles if 0 <= quantile <= 1 and (value := dimension.at(quantile)) != picked]
    sizes = [size_of(option.values) for option in dimension.options]
    if None in sizes:
        return [index for index in range(len(sizes)) if index != picked][:_MAX_UNORDERED]
    order = sorted(range(len(sizes)), key=lambda index: sizes[index] or 0)
    adjacent = [index for index in order if abs(order.index(index) - order.index(picked)) == 1]
    if key == "lora_rank":  # of which a small step shows nothing
        much_smaller = [index for index in order if (sizes[index] or 0) * _MUCH_SMALLER <= (sizes[picked] or 0)]
        return list(dict.fromkeys([*much_smaller[-1:], *adjacent]))
    return adjacent


def size_of(values: Values) -> float | None:
    """Where a choice stands among its like: its number, or the place of a named set of targets. None has no order."""
    first = next(iter(values.values()))
    if isinstance(first, int | float):
        return first
    return 1 + list(TARGET_SETS).index(first) if str(first) in TARGET_SETS else None
