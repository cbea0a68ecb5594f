"""A user's own config with some values changed, and all else as it was, down to its comments.

In a mapping of changes, None removes a key.
"""

import io
import json
import re
import shlex
import warnings
from collections.abc import Callable, Mapping, MutableMapping
from pathlib import Path
from typing import Any

import tomlkit
from ruamel.yaml import YAML
from ruamel.yaml.error import MantissaNoDotYAML1_1Warning

from search.trainers.settings import Settings
from search.trainers.source_files import SourceFile
from search.trainers.windows_scripts import WINDOWS_COMMENT, WINDOWS_SUFFIXES
from trainable.formats.text_files import read_text

Edit = Callable[[Any], None]

_CONTINUATION = r"[\\^`][ \t]*\n"
_GAP = rf"(?:[ \t]|{_CONTINUATION})+"
# One of a flag's values: a word or a quoted text, but no other flag, comment, script or redirection.
_VALUE = rf"""(?![\\^]?--|{_CONTINUATION}|#|\S*\.py\b|\d[<>])(?:"[^"]*"|'[^']*'|[^\s"';&|<>()])+"""


def differing(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, Any]:
    """The changes that turn one set of values into the other."""
    return {key: after.get(key) for key in {**before, **after} if before.get(key) != after.get(key)}


def apply(changes: Mapping[str, Any], table: MutableMapping[str, Any]) -> None:
    """Makes these changes to a table. A mapping among them holds changes to the table under its key."""
    for key, value in changes.items():
        if value is None:
            table.pop(key, None)
        elif isinstance(value, Mapping) and isinstance(table.get(key), MutableMapping):
            apply(value, table[key])
        elif table.get(key) != value:
            table[key] = value


def edited_document(path: Path, edit: Edit) -> str:
    """The text of a TOML, JSON or YAML file, once `edit` has changed its parsed form."""
    text, suffix = read_text(path), path.suffix.lower()
    if suffix == ".toml":
        edit(toml := tomlkit.parse(text))
        return tomlkit.dumps(toml)
    if suffix == ".json":
        edit(values := json.loads(text))
        return json.dumps(values, indent=2, ensure_ascii=False) + "\n"
    yaml, written = YAML(), io.StringIO()
    yaml.version, yaml.width, yaml.preserve_quotes = (1, 1), 4096, True  # as PyYAML reads it
    yaml.indent(sequence=4, offset=2)
    with warnings.catch_warnings(action="ignore", category=MantissaNoDotYAML1_1Warning):  # for a rate like 1e-4
        document = yaml.load(text)
    edit(document)
    yaml.dump(document, written)
    return written.getvalue()


def edited_toml_keys(path: Path, changes: Mapping[str, Any]) -> str:
    """The text of a TOML whose sections mean nothing, with each key changed wherever it stands."""

    def edit(document: Any) -> None:
        tables = [document, *(table for table in document.values() if isinstance(table, MutableMapping))]
        for key, value in changes.items():
            for table in [table for table in tables if key in table] or tables[:1]:
                apply({key: value}, table)

    return edited_document(path, edit)


def edited_command(source: SourceFile, changes: Mapping[str, Any], as_read: Settings) -> str:
    """The text of a shell file with its script's flags changed. A new one goes straight after the script's name."""
    text, is_for_windows = read_text(source.path), source.path.suffix.lower() in WINDOWS_SUFFIXES
    abbreviations = source.values.keys() - as_read.values.keys()
    for name, value in changes.items():
        spellings = [
            typed for typed in source.values if typed == name or (typed in abbreviations and name.startswith(typed))
        ]
        written = _flag(name, value, is_for_windows)
        if spellings:
            names = "|".join(typed.replace("_", "[-_]") for typed in spellings)
            flag = rf"(?<![\w-])--(?:{names})(?![\w-])(?:={_VALUE})?(?:{_GAP}{_VALUE})*"
            text = re.sub(flag, written.replace("\\", r"\\"), text)
        elif written:
            text = _with_a_new_flag(text, source.script, written, is_for_windows)
    return text.replace("\n", "\r\n") if is_for_windows else text


def _with_a_new_flag(text: str, script: str, flag: str, is_for_windows: bool) -> str:
    """Puts a flag straight after the script's name, in the first line that names it and is no comment."""
    code = text
    if is_for_windows:  # blanked and not removed, so that the positions still hold
        code = WINDOWS_COMMENT.sub(lambda comment: "\n" * len(comment[0]), text)
    found = re.search(rf"""^(?![ \t]*#).*\b{script}\.py["']?""", code, re.IGNORECASE | re.MULTILINE)
    if not found:
        return text
    return f"{text[: found.end()]} {flag}{text[found.end() :]}"


def _flag(name: str, value: Any, is_for_windows: bool) -> str:
    if value is None or value is False or value == []:
        return ""
    words = [] if value is True else map(str, value if isinstance(value, list) else [value])
    quoted = (f'"{word}"' if is_for_windows and shlex.quote(word) != word else shlex.quote(word) for word in words)
    return " ".join([f"--{name}", *quoted])
