"""Another trainer's keys and their values. They remember which were read, so that the rest can be listed."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, overload

from search.sweep_file.document import key_name
from search.trainers.source_files import BACKSLASH_REMEDY
from search.trainers.vocabulary import Vocabulary
from trainable.errors import InputError

_LARGEST_NUMBER = 1e12
_SECRET_NAME = re.compile(r"token$|key$|secret|passw|credential|auth", re.IGNORECASE)
_SHORT_WORD = re.compile(r"[\w.+-]{1,16}")
_CONTROL_CHARACTER = re.compile(r"[\a\b\t\n\v\f\r\x1b]")
_WORDS = {
    "true": True,
    "yes": True,
    "on": True,
    "false": False,
    "no": False,
    "off": False,
    "none": None,
    "null": None,
    "": None,
}


def typed_value(value: Any) -> Any:
    """Turns a text into the number, flag or None that it spells, since these files write them either way."""
    if not isinstance(value, str):
        return value
    try:
        return float(value)
    except ValueError:
        return _WORDS.get(value.strip().lower(), value)


def as_list(value: Any) -> list[Any]:
    """Returns the values of a key that may hold one or several."""
    if not value:
        return []
    return value if isinstance(value, list) else [value]


class UnreadKey(NamedTuple):
    """A key that is set and may matter, but that no reader asked for."""

    name: str
    text: str  # as messages show it: with its sections, and with its value unless that could be a token
    meant: str | None  # the key that was asked for, if this is only another spelling of it


class Settings:
    """One table of a trainer's file. A key that isn't set here is looked for in `outer`.

    A method that takes several names reads the first of them that is set.
    """

    def __init__(self, values: Any, origin: str, prefix: str = "", outer: "Settings | None" = None) -> None:
        if not isinstance(values, Mapping):
            raise InputError(f"{origin}: {prefix.rstrip('.') or 'it'} should hold keys and their values.")
        self.values = dict(values)
        self.origin = origin  # the file, as messages name it
        self.prefix = prefix  # what messages put before a key, such as "train." or "--"
        self.outer = outer
        self._read_names: set[str] = set()
        self._inner: list[Settings] = []

    def get(self, *names: str) -> Any:
        """Returns a value as it is written, or None."""
        self.mark_as_read(*names)
        for name in names:
            if typed_value(self.values.get(name)) is not None:
                return self.values[name]
        return self.outer.get(*names) if self.outer else None

    def text(self, *names: str, default: str = "") -> str:
        value = self.get(*names)
        if isinstance(value, dict | list):
            raise self._wrong_kind(names[0], "one piece of text")
        return default if value is None else str(value).strip()

    def choice(self, *names: str, default: str = "") -> str:
        """Returns a word that picks one of several things, such as a schedule, in small letters."""
        return self.text(*names, default=default).lower()

    def path(self, *names: str) -> str:
        """Returns a path, without the quotes that Windows' "Copy as path" puts around it."""
        path = self.text(*names).strip('"')
        if _CONTROL_CHARACTER.search(path):
            cause = "has a tab or a line break in it, since in double quotes \\t and \\n stand for those"
            raise InputError(f"{self.origin}: {self.prefix}{self._first_present(names)} {cause}. {BACKSLASH_REMEDY}")
        return path

    @overload
    def number(self, *names: str) -> float | None: ...

    @overload
    def number(self, *names: str, default: float) -> float: ...

    def number(self, *names: str, default: float | None = None) -> float | None:
        value = typed_value(self.get(*names))
        if value is None:
            return default
        if isinstance(value, int | float) and abs(value) < _LARGEST_NUMBER:  # which NaN isn't
            return value
        raise self._wrong_kind(self._first_present(names), "a number")

    def count(self, *names: str, default: int = 1) -> int:
        """Returns a whole number above 0, or else the default."""
        count = round(self.number(*names, default=0))
        return count if count > 0 else default

    def flag(self, *names: str, default: bool = False) -> bool:
        value = typed_value(self.get(*names))
        return default if value is None else bool(value)

    def section(self, name: str, outer: "Settings | None" = None) -> "Settings":
        """Returns the table under a key. A missing one is empty."""
        self._read_names.add(name)
        return self.add_inner(self.values.get(name) or {}, f"{self.prefix}{name}.", outer)

    def quiet_section(self, name: str) -> "Settings":
        """Returns the table under a key, whose unread keys aren't worth listing."""
        return Settings(self.get(name) or {}, self.origin, f"{self.prefix}{name}.")

    def sections(self, name: str, outer: "Settings | None" = None) -> list["Settings"]:
        """Returns the list of tables under a key."""
        self._read_names.add(name)
        tables = self.values.get(name) or []
        if not isinstance(tables, list):
            raise self._wrong_kind(name, "a list")
        return [self.add_inner(table, f"{self.prefix}{name}.", outer) for table in tables]

    def pairs(self, name: str) -> "Settings":
        """Returns the `name=value` texts under a key, such as kohya's optimizer_args, as a table."""
        return self.add_inner(parse_pairs(self.get(name)), f"{name} ")

    def add_inner(self, values: Any, prefix: str, outer: "Settings | None" = None) -> "Settings":
        """Makes a table whose unread keys are listed with this one's."""
        inner = Settings(values, self.origin, prefix, outer)
        self._inner.append(inner)
        return inner

    def mark_as_read(self, *names: str) -> None:
        """Keeps these keys from being listed as unread, here and in the outer tables."""
        self._read_names.update(names)
        if self.outer:
            self.outer.mark_as_read(*names)

    def unread(self, known: Vocabulary) -> Iterator[UnreadKey]:
        """Yields the unread keys of this table and those inside it, except harmless ones and those at their default."""
        harmless = set(known.harmless.split())
        for name, written in self.values.items():
            value = typed_value(written)
            if name in self._read_names or name in harmless or _is_default(value, known.defaults.get(name)):
                continue
            text = f"{self.prefix}{name}"
            shown = f"{value:g}" if isinstance(value, float) else str(value).lower()
            if _SHORT_WORD.fullmatch(shown) and not _SECRET_NAME.search(name):
                text += f": {shown}"
            respelled = key_name(name)
            yield UnreadKey(name, text, respelled if respelled in self._read_names else None)
        for inner in self._inner:
            yield from inner.unread(known)

    def abbreviations(self, known: Vocabulary) -> dict[str, str]:
        """Maps each unknown key that starts just one known name to that name, which argparse takes it for."""
        known_names = {*self._read_names, *known.harmless.split(), *known.defaults, *known.elsewhere}
        whole_names = {}
        for key in self.values.keys() - known_names:
            completions = [name for name in known_names if name.startswith(key)]
            if len(completions) == 1:
                whole_names[key] = completions[0]
        return whole_names

    def spelled_out(self, known: Vocabulary) -> dict[str, Any]:
        """Returns the values, with each abbreviated key under its whole name."""
        whole_names = self.abbreviations(known)
        return {whole_names.get(key, key): value for key, value in self.values.items()}

    def _first_present(self, names: tuple[str, ...]) -> str:
        return next((name for name in names if name in self.values), names[0])

    def _wrong_kind(self, name: str, expected: str) -> InputError:
        message = f"{self.origin}: {self.prefix}{name} should be {expected}."
        written = self.values.get(name)
        unset_variable = re.search(r"\$\{?(\w+)", str(written))
        if unset_variable:
            message += f" It holds ${unset_variable[1][:30]}, which the file doesn't set: write its value there."
        elif isinstance(written, list) and expected != "a list":
            message += f" It has {len(written)} values."
        elif re.fullmatch(r"\d+,[\d,eE-]+", str(written)):
            message += " Write it without commas, like 0.0001 or 2000."
        return InputError(message)


def parse_pairs(written: Any) -> dict[str, str]:
    """Parses `name=value` texts, which may be in a list, in one line or already in a table."""
    if isinstance(written, dict):
        written = [f"{name}={value}" for name, value in written.items()]
    line = " ".join(map(str, written)) if isinstance(written, list) else str(written)
    # A value may hold spaces, so it runs up to the next name.
    _, *names_and_values = re.split(r"(?<!\w)(\w+)\s*=", line)
    names, values = names_and_values[::2], names_and_values[1::2]
    return {name: value.strip(" \t\n\"',") for name, value in zip(names, values, strict=True)}


def _is_default(value: Any, default: Any) -> bool:
    if value is None or value == default:
        return True
    if value is False:  # which turns off what is on by default
        return not default
    return not value  # to these trainers, 0 and an empty list mean unset
