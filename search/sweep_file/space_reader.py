"""The `space` section."""

import math
import re
from typing import Any

from pydantic import TypeAdapter, ValidationError

from search.sweep_file.mistakes import unknown_key, wrong_value
from search.sweep_file.space import Choice, Option, Range, Space, Values, extremes
from trainable.config import FIXED_KEYS, Recipe
from trainable.errors import InputError, Problem
from trainable.fields import Number

_ARITY = {"uniform": 2, "loguniform": 2, "quniform": 3, "randint": 2}
_FORMS = "Write a list of choices, or one of {loguniform: [low, high]}, uniform, quniform, randint and choice."


def read_space(section: Any, problems: list[Problem], where: str = "space") -> Space:
    if section is None:
        return {}
    if not isinstance(section, dict):
        problems.append(Problem("should hold keys of `train`, each with its range or choices.", where))
        return {}
    space: Space = {}
    for key, written in section.items():
        try:
            dimension = _dimension(key, written, f"{where}.{key}", problems)
            if twice := extremes(space).keys() & extremes({key: dimension}).keys():
                raise InputError.at(
                    f"{where}.{key}", f"varies {min(twice)}, which another key here varies too. Keep one."
                )
            space[key] = dimension
        except InputError as error:
            problems += error.problems
    return space


def beta_pair(written: Any, where: str) -> Values:
    if not isinstance(written, list) or len(written) != 2:
        raise InputError.at(where, "takes pairs, like [0.9, 0.999].")
    return {key: _value(key, value, where) for key, value in zip(("beta1", "beta2"), written, strict=True)}


def _dimension(key: str, written: Any, where: str, problems: list[Problem]) -> Range | Choice:
    if key in FIXED_KEYS:
        raise InputError.at(
            where,
            "can't be searched, since it changes the loaded model or the losses that scores are relative to. "
            "Set it under `train`, and run a sweep for each value.",
        )
    if key != "betas" and key not in Recipe.model_fields:
        raise InputError.at(
            where,
            unknown_key(key, [*Recipe.model_fields, "betas"], "train").replace(
                ": check the indentation", ", and only keys of `train` can vary"
            ),
        )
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
    if kind not in _ARITY:
        raise InputError.at(where, f"{typed} isn't a distribution. {_FORMS}")
    return _range(key, kind, arguments, where)


def _choice(key: str, written: Any, where: str, problems: list[Problem]) -> Choice:
    if isinstance(written, dict):
        branches = [(value, read_space(inner, problems, f"{where}.{value}")) for value, inner in written.items()]
    else:
        one_pair = key == "betas" and isinstance(written, list) and not any(isinstance(item, list) for item in written)
        branches = [(value, {}) for value in (written if isinstance(written, list) and not one_pair else [written])]
    if not branches:
        raise InputError.at(where, "has no choices.")
    if len(branches) > 1000:
        raise InputError.at(where, "has over 1,000 choices, which is the limit. Use a range.")
    options: list[Option] = []
    for value, inner in branches:
        values = beta_pair(value, where) if key == "betas" else {key: _value(key, value, where)}
        if any(option.values == values for option in options):
            raise InputError.at(where, f"lists {value} twice.")
        if key in extremes(inner):
            raise InputError.at(where, f"varies {key} again inside its own branch.")
        options.append(Option(values, inner))
    return Choice(tuple(options))


def _value(key: str, written: Any, where: str) -> Any:
    try:
        return getattr(Recipe.model_validate({key: written}), key)
    except ValidationError as error:
        raise InputError.at(
            where,
            wrong_value(error.errors()[0]) if not isinstance(written, dict | list) else f"has a nested value. {_FORMS}",
        ) from None


def _range(key: str, kind: str, arguments: Any, where: str) -> Range:
    if (
        not isinstance(arguments, list)
        or len(arguments) != _ARITY[kind]
        or not all(isinstance(each, str) for each in arguments)
    ):
        raise InputError.at(
            where,
            f"{kind} takes {'[low, high, step]' if kind == 'quniform' else '[low, high]'}, with a point for decimals.",
        )
    try:
        low, high, *steps = numbers = TypeAdapter(list[Number]).validate_python(arguments)
    except ValidationError as error:
        raise InputError.at(where, wrong_value(error.errors()[0])) from None
    if not all(abs(number) < 1e15 and (number == 0 or abs(number) > 1e-30) for number in numbers):
        raise InputError.at(where, "has a bound that is infinite, or too large or small to mean anything.")
    if kind == "loguniform" and min(low, high) <= 0:
        raise InputError.at(where, f"loguniform needs bounds above 0.{_as_values(*sorted((low, high)))}")
    if low >= high:
        raise InputError.at(
            where,
            f"its bounds are reversed. Write [{high:g}, {low:g}]."
            if low > high
            else "its bounds are equal. Set it under `train`.",
        )
    step = steps[0] if steps else None
    if kind == "randint":
        if not (low.is_integer() and high.is_integer()) or high - low < 2:
            raise InputError.at(
                where, "randint takes whole numbers, at least 2 apart: as in Ray Tune, the upper one is left out."
            )
        high, step = high - 1, 1.0
    elif step is not None and (
        step <= 0 or not math.isclose((high - low) / step, max(1, round((high - low) / step)), abs_tol=1e-9)
    ):
        raise InputError.at(where, f"a step of {step:g} doesn't lead from {low:g} to {high:g}.")
    if key == "betas":
        raise InputError.at(where, "takes pairs, like [[0.9, 0.999], [0.95, 0.98]]. For ranges, use beta1 and beta2.")
    example, _ = _value(key, repr(low), where), _value(key, repr(high), where)
    if isinstance(example, bool) or not isinstance(example, int | float):
        raise InputError.at(where, "isn't a number, so it takes a list of choices.")
    if isinstance(example, int) and step and not step.is_integer():
        raise InputError.at(where, "is a whole number, so its step must be one too.")
    return Range(low, high, kind == "loguniform", step, isinstance(example, int))


def _as_values(low: float, high: float) -> str:
    """For bounds that are exponents: of 10 where they are small and whole, or else of e, as in W&B and Hyperopt."""
    if not -30 < low < 0 or high >= 10:
        return ""
    base = 10 if low >= -8 and low.is_integer() and high.is_integer() else math.e
    bounds = ", ".join(re.sub(r"e([+-])0", r"e\1", f"{base**each:.0e}") for each in (low, high))
    return f" They are values, not exponents: did you mean [{bounds}]?"
