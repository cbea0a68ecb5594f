"""A sweep's space as the flat `param_space` that every Tune searcher takes, and points in it.

A key inside a branch gets a name of its own, such as `optimizer=lion.learning_rate`. The searcher draws all of them,
and those of the branch that it chose are used.
"""

from collections.abc import Callable
from typing import Any

from ray import tune

from search.sweep_file.space import Choice, Option, Picks, Range, Space, Values, dimensions, draw
from trainable.errors import InputError

Point = dict[str, Any]


def param_space(space: Space, choose: Callable[[list[Any]], Any] = tune.choice) -> dict[str, Any]:
    """The space in Tune's terms. `choose` makes a list of choices into Tune's domain for them."""
    flat = {}
    for name, dimension in dimensions(space):
        if isinstance(dimension, Choice):
            flat[_flat(name)] = choose([_value(option) for option in dimension.options])
        else:
            flat[_flat(name)] = _domain(dimension)
    return flat


def point_of(space: Space, picks: Picks) -> Point:
    """These picks as a searcher would have suggested them. Branches that weren't taken are filled in mid-range."""
    point = {}
    for name, dimension in dimensions(space):
        picked: Any = picks[name][1] if name in picks else dimension.at(0.5)
        point[_flat(name)] = _value(dimension.options[picked]) if isinstance(dimension, Choice) else picked
    return point


def values_of(space: Space, point: Point) -> Values:
    """The values that a searcher's point stands for. One outside the space is refused, as it wasn't checked."""
    if unknown := point.keys() - {_flat(name) for name, _ in dimensions(space)}:
        raise InputError.at("space", f"the searcher suggested {min(unknown)}, which isn't here. Add it.")

    def pick(name: str, dimension: Range | Choice) -> Any:
        value = point.get(_flat(name))
        if isinstance(dimension, Choice) and value in (options := list(map(_value, dimension.options))):
            return options.index(value)
        if isinstance(dimension, Range) and value is not None:
            if dimension.step:
                value = dimension.low + round((value - dimension.low) / dimension.step) * dimension.step
            if dimension.low - 1e-9 * abs(dimension.low) <= value <= dimension.high + 1e-9 * abs(dimension.high):
                return value
        message = f"the searcher suggested {value}, which isn't within {dimension}. Give it no space of its own."
        raise InputError.at(f"space.{name}", message)

    return draw(space, pick)


def _flat(name: str) -> str:
    return name.replace("/", ".")  # to Tune, a slash means nesting


def _value(option: Option) -> Any:
    first, *others = option.values.values()
    return (first, *others) if others else first


def _domain(dimension: Range) -> Any:
    low, high, step = dimension.low, dimension.high, dimension.step
    if dimension.whole and step in (None, 1):
        return (tune.lograndint if dimension.log else tune.randint)(int(low), int(high) + 1)
    if step:  # Tune's own steps count from zero
        return tune.uniform(low - 0.499 * step, high + 0.499 * step)
    return (tune.loguniform if dimension.log else tune.uniform)(low, high)
