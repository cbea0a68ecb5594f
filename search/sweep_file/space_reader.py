"""Reading the `space` section. Throughout, `where` is the key at which a mistake is reported."""

import math
import re
from typing import Any

from pydantic import TypeAdapter, ValidationError

from search.sweep_file.mistakes import unknown_key, wrong_value
from search.sweep_file.space import Choice, Option, Range, Space, Values, extremes
from trainable.config import FIXED_KEYS, Recipe
from trainable.errors import InputError, Problem
from trainable.fields import Number

_MAX_CHOICES = 1000
_ARGUMENTS = {
    "uniform": ("low", "high"),
    "loguniform": ("low", "high"),
    "quniform": ("low", "high", "step"),
    "randint": ("low", "high"),
}
_FORMS = "Write a list of choices, or one of {loguniform: [low, high]}, uniform, quniform, randint and choice."


def read_space(section: Any, problems: list[Problem], where: str = "space") -> Space:
    """Reads the section, or one branch of it. A key with a mistake is added to `problems`, and left out."""
    if section is None:
        return {}
    if not isinstance(section, dict):
        problems.append(Problem("should hold keys of `train`, each with its range or choices.", where))
        return {}
    space: Space = {}
    for key, written in section.items():
        try:
            dimension = _dimension(key, written, f"{where}.{key}", problems)
            varied_twice = extremes(space).keys() & extremes({key: dimension}).keys()
            if varied_twice:
                message = f"varies {min(varied_twice)}, which another key here varies too. Keep one."
                raise InputError.at(f"{where}.{key}", message)
            space[key] = dimension
        except InputError as error:
            problems += error.problems
    return space


def beta_pair(written: Any, where: str) -> Values:
    """Reads `[0.9, 0.999]` as the values of `beta1` and `beta2`."""
    if not isinstance(written, list) or len(written) != 2:
        raise InputError.at(where, "takes pairs, like [0.9, 0.999].")
    return {key: _value(key, value, where) for key, value in zip(("beta1", "beta2"), written, strict=True)}


def _dimension(key: str, written: Any, where: str, problems: list[Problem]) -> Range | Choice:
    _check_that_it_can_vary(key, where)
    if written is None:
        raise InputError.at(where, f"has no value. {_FORMS}")
    if not isinstance(written, dict):
        return _choice(key, written, where, problems)
    if len(written) != 1:
        raise InputError.at(where, f"should have one distribution, not {len(written)}. {_FORMS}")
    [(typed, arguments)] = written.items()
    kind = typed.replace("_", "")
    if kind == "choice":
        return _choice(key, arguments, f"{where}.{typed}", problems)
    if kind not in _ARGUMENTS:
        raise InputError.at(where, f"{typed} isn't a distribution. {_FORMS}")
    return _range(key, kind, arguments, where)


def _check_that_it_can_vary(key: str, where: str) -> None:
    if key in FIXED_KEYS:
        raise InputError.at(
            where,
            "can't be searched, since it changes the loaded model or the losses that scores are relative to. "
            "Set it under `train`, and run a sweep for each value.",
        )
    known = [*Recipe.model_fields, "betas"]
    if key not in known:
        message = unknown_key(key, known, "train")
        raise InputError.at(where, message.replace(": check the indentation", ", and only keys of `train` can vary"))


def _choice(key: str, written: Any, where: str, problems: list[Problem]) -> Choice:
    if isinstance(written, dict):
        branches = [(value, read_space(inner, problems, f"{where}.{value}")) for value, inner in written.items()]
    else:
        branches = [(value, {}) for value in _as_choices(key, written)]
    if not branches:
        raise InputError.at(where, "has no choices.")
    if len(branches) > _MAX_CHOICES:
        raise InputError.at(where, f"has over {_MAX_CHOICES:,} choices, which is the limit. Use a range.")
    options: list[Option] = []
    for value, inner in branches:
        values = beta_pair(value, where) if key == "betas" else {key: _value(key, value, where)}
        if any(option.values == values for option in options):
            raise InputError.at(where, f"lists {value} twice.")
        if key in extremes(inner):
            raise InputError.at(where, f"varies {key} again inside its own branch.")
        options.append(Option(values, inner))
    return Choice(tuple(options))


def _as_choices(key: str, written: Any) -> list[Any]:
    """A lone value is a list of one choice, and so is a lone pair of betas."""
    if not isinstance(written, list):
        return [written]
    is_one_pair = key == "betas" and not any(isinstance(item, list) for item in written)
    return [written] if is_one_pair else written


def _value(key: str, written: Any, where: str) -> Any:
    """Types one value of a key, as `train` would."""
    try:
        return getattr(Recipe.model_validate({key: written}), key)
    except ValidationError as error:
        if isinstance(written, dict | list):
            raise InputError.at(where, f"has a nested value. {_FORMS}") from None
        raise InputError.at(where, wrong_value(error.errors()[0])) from None


def _range(key: str, kind: str, arguments: Any, where: str) -> Range:
    low, high, *steps = _numbers(kind, arguments, where)
    _check_the_bounds(kind, low, high, where)
    step = None
    if kind == "randint":
        high, step = high - 1, 1.0
    elif kind == "quniform":
        [step] = steps
        if not _leads_from_to(step, low, high):
            raise InputError.at(where, f"a step of {step:g} doesn't lead from {low:g} to {high:g}.")

    if key == "betas":
        raise InputError.at(where, "takes pairs, like [[0.9, 0.999], [0.95, 0.98]]. For ranges, use beta1 and beta2.")
    lowest = _value(key, repr(low), where)
    _value(key, repr(high), where)  # raises if the key can't go so high
    if isinstance(lowest, bool) or not isinstance(lowest, int | float):
        raise InputError.at(where, "isn't a number, so it takes a list of choices.")
    is_whole = isinstance(lowest, int)
    if is_whole and step and not step.is_integer():
        raise InputError.at(where, "is a whole number, so its step must be one too.")
    return Range(low, high, log=kind == "loguniform", step=step, whole=is_whole)


def _numbers(kind: str, arguments: Any, where: str) -> list[float]:
    """Reads a distribution's arguments."""
    names = _ARGUMENTS[kind]
    is_a_flat_list = isinstance(arguments, list) and all(isinstance(each, str) for each in arguments)
    if not is_a_flat_list or len(arguments) != len(names):
        raise InputError.at(where, f"{kind} takes [{', '.join(names)}], with a point for decimals.")
    try:
        numbers = TypeAdapter(list[Number]).validate_python(arguments)
    except ValidationError as error:
        raise InputError.at(where, wrong_value(error.errors()[0])) from None
    if not all(number == 0 or 1e-30 < abs(number) < 1e15 for number in numbers):
        raise InputError.at(where, "has a bound that is infinite, or too large or small to mean anything.")
    return numbers


def _check_the_bounds(kind: str, low: float, high: float, where: str) -> None:
    if kind == "loguniform" and min(low, high) <= 0:
        hint = _hint_for_exponents(min(low, high), max(low, high))
        raise InputError.at(where, f"loguniform needs bounds above 0.{hint}")
    if low > high:
        raise InputError.at(where, f"its bounds are reversed. Write [{high:g}, {low:g}].")
    if low == high:
        raise InputError.at(where, "its bounds are equal. Set it under `train`.")
    if kind == "randint" and not (low.is_integer() and high.is_integer() and high - low >= 2):
        message = "randint takes whole numbers, at least 2 apart: as in Ray Tune, the upper one is left out."
        raise InputError.at(where, message)


def _leads_from_to(step: float, low: float, high: float) -> bool:
    if step <= 0:
        return False
    steps = (high - low) / step
    return math.isclose(steps, max(1, round(steps)), abs_tol=1e-9)


def _hint_for_exponents(low: float, high: float) -> str:
    """Suggests the values that were meant, if these bounds look like exponents.

    They are taken for powers of 10 where they are small and whole, or else of e, as in W&B and Hyperopt.
    """
    if not -30 < low < 0 or high >= 10:
        return ""
    base = 10 if low >= -8 and low.is_integer() and high.is_integer() else math.e
    bounds = ", ".join(re.sub(r"e([+-])0", r"e\1", f"{base**each:.0e}") for each in (low, high))
    return f" They are values, not exponents: did you mean [{bounds}]?"
