"""Editing a sweep file that `init` writes, so that its comments and its order stay."""

import json
import re
from collections.abc import Sequence
from typing import Any

from ruamel.yaml import YAML

_INDENT = "  "
_BEFORE_A_COMMENT = "  # "
# JSON leaves these as they are. YAML refuses them or takes them for line breaks, and our reader drops a no-break space.
_NEEDS_AN_ESCAPE = re.compile(r"[\x7f-\xa0\u2028\u2029\ufffe\uffff]")


class CommentedFile:
    """A sweep file's text, with one key a line. Keys are named like `model` or `train.quantize`.

    ruamel finds a key's line, and only that line is rewritten. Its own writer would drop the comments
    below a key that is removed, among which are the keys that are switched off.
    """

    def __init__(self, text: str) -> None:
        self._lines = text.splitlines()

    @property
    def text(self) -> str:
        return "\n".join(self._lines) + "\n"

    def get(self, key: str) -> Any:
        """A key's value, or None if the file doesn't set it."""
        section, name = self._section_of(key)
        return section.get(name)

    def set(self, key: str, written: str, comment: str | None = None) -> None:
        """Gives a key a value, which is `written` as YAML. It keeps its comment, unless it is given another."""
        self.switch_on(key)
        number = self._line_of(key)
        if number is None:
            number = self._line_for_a_new(key)
            self._lines.insert(number, "")
        comment = comment or self._lines[number].partition(_BEFORE_A_COMMENT)[2]
        line = f"{_start_of(key)} {written}"
        self._lines[number] = line + _BEFORE_A_COMMENT + comment if comment else line

    def set_texts(self, key: str, texts: Sequence[str]) -> None:
        """Replaces the items of a list that has one a line."""
        items = self.get(key)
        for index, text in enumerate(texts):
            number, _column = items.lc.item(index)
            self._lines[number] = f"{_INDENT * 2}- {quoted(text)}"

    def remove(self, key: str) -> None:
        """Deletes a key's line, if the file sets it."""
        number = self._line_of(key)
        if number is not None:
            del self._lines[number]

    def switch_off(self, key: str) -> None:
        """Turns a key's line into a comment, if the file sets it."""
        number = self._line_of(key)
        if number is not None:
            self._lines[number] = f"{_INDENT}# {self._lines[number].lstrip()}"

    def switch_on(self, key: str) -> bool:
        """Undoes `switch_off`, and returns whether the key was switched off."""
        section, _, name = key.rpartition(".")
        if not section:
            return False
        for number in self._lines_of_the_section(section):
            if self._lines[number].startswith(f"{_INDENT}# {name}:"):
                self._lines[number] = self._lines[number].replace("# ", "", 1)
                return True
        return False

    def _section_of(self, key: str) -> tuple[Any, str]:
        """The parsed mapping that holds a key, and the key's name there."""
        section, _, name = key.rpartition(".")
        document = YAML().load(self.text)
        if not section:
            return document, name
        return document.get(section) or {}, name

    def _line_of(self, key: str) -> int | None:
        section, name = self._section_of(key)
        return section.lc.key(name)[0] if name in section else None

    def _lines_of_the_section(self, section: str) -> range:
        heading = self._line_of(section)
        if heading is None:
            return range(0)
        end = heading + 1
        while end < len(self._lines) and self._lines[end].startswith(_INDENT):
            end += 1
        return range(heading + 1, end)

    def _line_for_a_new(self, key: str) -> int:
        """Where a key that the file lacks is put: at the end of its section, or if it has none, before `data:`."""
        section = key.rpartition(".")[0]
        if section:
            return self._lines_of_the_section(section).stop
        return self._lines_of_the_section("data").start - 1


def quoted(text: str) -> str:
    """A text as YAML that can't be read as anything else."""
    as_json = json.dumps(text, ensure_ascii=False)
    return _NEEDS_AN_ESCAPE.sub(lambda found: f"\\u{ord(found[0]):04x}", as_json)


def _start_of(key: str) -> str:
    section, _, name = key.rpartition(".")
    return f"{_INDENT if section else ''}{name}:"
