"""Field types that read a value as the person who typed it meant it."""

import re
from collections.abc import Collection
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict

from trainable.phrases import listed


class Section(BaseModel):
    """A part of a sweep file, which refuses unknown keys and can't be changed."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def _number(value: Any) -> Any:
    """Reads text such as `1e-4` or `10%` as a number."""
    if isinstance(value, bool):
        raise ValueError("should be a number")
    if not isinstance(value, str):
        return value
    text = value.strip().replace("\N{MINUS SIGN}", "-")
    # YAML splits [0,001, 0,01] at every comma, which leaves pieces with leading zeros.
    if re.fullmatch(r"-?\d+(,\d+)+([eE].*)?|0\d+", text):
        raise ValueError("is ambiguous: write numbers with a decimal point, and no comma or leading zero")
    try:
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        raise ValueError("should be a number, such as 4, 0.9 or 1e-4") from None


def _as_a_name(text: str) -> str:
    return re.sub(r"[-\s]", "_", text.strip().lower())


def _says_off(value: Any) -> bool:
    return isinstance(value, str) and _as_a_name(value) in ("none", "off", "no", "false")


def aliases(**names: str) -> BeforeValidator:
    """Accepts a named option in any letter case, and under other tools' names for it."""

    def our_name(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        name = _as_a_name(value)
        return names.get(name, name)

    return BeforeValidator(our_name)


def one_of(registry: Collection[str]) -> AfterValidator:
    """Accepts only the names that a registry has at the time."""

    def check(name: str) -> str:
        if name not in registry:
            raise ValueError(f"should be {listed(map(repr, registry), 'or')}")
        return name

    return AfterValidator(check)


Number = Annotated[float, BeforeValidator(_number)]
Whole = Annotated[int, BeforeValidator(_number)]
CanBeOff = BeforeValidator(lambda value: None if _says_off(value) else value)
OffIsZero = BeforeValidator(lambda value: 0 if _says_off(value) else value)
