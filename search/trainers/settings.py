"""Another trainer's keys. It remembers which were read, so that the rest can be listed as not carried over."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, overload

from search.trainers.vocabulary import Vocabulary
from trainable.errors import InputError

_SECRET = re.compile(r"token$|key$|secret|passw|credential|auth", re.IGNORECASE)
_WORDS = {
    "true": True,
    "yes": True,
    "false": False,
    "no": False,
    "on": True,
    "off": False,
    "none": None,
    "null": None,
    "": None,
}


def plain(value: Any) -> Any:
    """What a text means, since these files write numbers and flags either way."""
    if not isinstance(value, str):
        return value
    try:
        return float(value)
    except ValueError:
        return _WORDS.get(value.strip().lower(), value)


class Settings:
    """A key that isn't set here is looked for in `outer`."""

    def __init__(self, values: Any, origin: str, prefix: str = "", outer: "Settings | None" = None) -> None:
        if not isinstance(values, Mapping):
            raise InputError(f"{origin}: {prefix.rstrip('.') or 'it'} should hold keys and their values.")
        self.values, self.origin, self.prefix, self.outer = dict(values), origin, prefix, outer
        self.used: set[str] = set()
        self.inner: list[Settings] = []

    def get(self, *names: str) -> Any:
        """The first of these that is set."""
        self.used.update(names)
        fallback = self.outer.get(*names) if self.outer else None
        return next((self.values[name] for name in names if plain(self.values.get(name)) is not None), fallback)

    def text(self, *names: str, default: str = "") -> str:
        if isinstance(value := self.get(*names), dict | list):
            raise self.wrong(names[0], "one piece of text")
        return default if value is None else str(value).strip()

    @overload
    def number(self, *names: str) -> float | None: ...

    @overload
    def number(self, *names: str, default: float) -> float: ...

    def number(self, *names: str, default: float | None = None) -> float | None:
        if (value := plain(self.get(*names))) is None:
            return default
        if not isinstance(value, int | float) or not abs(value) < 1e12 or not math.isfinite(value):
            raise self.wrong(next((name for name in names if name in self.values), names[0]), "a number")
        return value

    def count(self, *names: str, default: int = 1) -> int:
        """0 is taken as unset."""
        return max(0, round(self.number(*names, default=0))) or default

    def flag(self, *names: str, default: bool = False) -> bool:
        return default if (value := plain(self.get(*names))) is None else bool(value)

    def section(self, name: str, outer: "Settings | None" = None) -> "Settings":
        return self.adopt(self._own(name) or {}, f"{self.prefix}{name}.", outer)

    def sections(self, name: str, outer: "Settings | None" = None) -> list["Settings"]:
        if not isinstance(values := self._own(name) or [], list):
            raise self.wrong(name, "a list")
        return [self.adopt(each, f"{self.prefix}{name}.", outer) for each in values]

    def pairs(self, name: str) -> "Settings":
        """Of `name=value` texts, in a list or in one line."""
        given = self.get(name) or []
        given = [f"{key}={value}" for key, value in given.items()] if isinstance(given, dict) else given
        line = " ".join(map(str, given)) if isinstance(given, list) else str(given)
        parts = re.split(r"(?<!\w)(\w+)\s*=", line)
        values = (each.strip(" \t\n\"',") for each in parts[2::2])
        return self.adopt(dict(zip(parts[1::2], values, strict=True)), f"{name} ")

    def adopt(self, values: Any, prefix: str, outer: "Settings | None" = None) -> "Settings":
        self.inner.append(Settings(values, self.origin, prefix, outer))
        return self.inner[-1]

    def pass_over(self) -> None:
        self.used.update(self.values)

    def unread(self, known: Vocabulary) -> Iterator[tuple[str, str]]:
        """Each key that is set and may matter, with its text as `name: value`. No token's value can be shown."""
        harmless = set(known.harmless.split())
        for name, written in self.values.items():
            value, default = plain(written), known.defaults.get(name)
            is_default = value is None or value == default or (not value and (not default or value is not False))
            if not (name in self.used or is_default or name in harmless):
                shown = f"{value:g}" if isinstance(value, float) else str(value).lower()
                is_shown = re.fullmatch(r"[\w.+-]{1,16}", shown) and not _SECRET.search(str(name))
                yield name, f"{self.prefix}{name}: {shown}" if is_shown else f"{self.prefix}{name}"
        for inner in self.inner:
            yield from inner.unread(known)

    def abbreviations(self, known: Vocabulary) -> dict[str, str]:
        """Each unknown key that starts just one known name, with that name, which argparse takes it for."""
        names = {*self.used, *known.harmless.split(), *known.defaults, *known.elsewhere}
        completions = {key: [name for name in names if name.startswith(key)] for key in self.values if key not in names}
        return {key: whole[0] for key, whole in completions.items() if len(whole) == 1}

    def wrong(self, name: str, expected: str) -> InputError:
        unset = re.search(r"\$\{?(\w+)", str(self.values.get(name)))
        cause = f" It holds ${unset[1][:30]}, which the file doesn't set: write its value there." if unset else ""
        return InputError(f"{self.origin}: {self.prefix}{name} should be {expected}.{cause}")

    def _own(self, name: str) -> Any:
        self.used.add(name)
        return self.values.get(name)
