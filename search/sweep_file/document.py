"""A sweep file or a dict, with any `--set` applied, before its values are typed."""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from search.sweep_file.yaml_reader import COMMAND_LINE, DICT, YamlReader, key_name, place_of
from trainable.errors import InputError, Problem
from trainable.formats.text_files import read_text

MAX_BYTES = 256 * 2**10

_GOES_ON_AFTER_ITS_QUOTES = re.compile(r"""("(\\.|[^"\\])*"|'(''|[^'])*')\s+[^\s#]""")


@dataclass
class Document:
    """A sweep file as plain values, with the line that each key was on."""

    origin: str  # as messages name it
    text: str
    folder: Path  # where its relative paths start
    values: dict[str, Any]
    places: dict[str, str]  # "train.batch_size" to "sweep.yaml:12"
    problems: list[Problem]
    warnings: list[str]

    def folder_for(self, key: str) -> Path:
        """Where this key's path starts, if it is relative. One from the command line starts at the current folder."""
        return Path.cwd() if self.places.get(key) == COMMAND_LINE else self.folder

    def located(self, problems: Iterable[Problem]) -> InputError:
        """Makes one error of these problems, each with its line, in the file's order."""
        messages = dict.fromkeys(self._with_its_place(problem) for problem in problems)
        return InputError(*sorted(messages, key=_line_named_in))

    def _with_its_place(self, problem: Problem) -> str:
        """Puts a problem at its key's line, or if the file lacks that key, at the nearest one that would hold it."""
        if not problem.key:
            return problem.message
        enclosing = [key for key in self.places if f"{problem.key}.".startswith(f"{key}.")]
        place = self.places[max(enclosing, key=len)] if enclosing else place_of(self.origin, 1)
        without_an_index = re.sub(r"\.\d+$", "", problem.key)
        return f"{place}: {without_an_index}: {problem.message}"


def read_document(path: Path, overrides: Sequence[str] = ()) -> Document:
    """Reads a file. Each override is a `key=value`, as `--set` takes it."""
    return _document_of(read_text(path, MAX_BYTES), str(path), path.parent, overrides)


def dict_as_document(values: Mapping[str, Any]) -> Document:
    """Reads a dict as if it were a file, which works since JSON is YAML."""
    text = json.dumps(dict(values), indent=1, ensure_ascii=False, default=_as_json)
    return _document_of(text, DICT, Path.cwd())


def _as_json(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays
        return value.tolist()
    raise InputError(
        f"The sweep holds a {type(value).__name__}, and takes only what YAML does. "
        'Write a range as {"loguniform": [1e-5, 1e-2]}, and choices as a list.'
    )


def _document_of(text: str, origin: str, folder: Path, overrides: Sequence[str] = ()) -> Document:
    reader = YamlReader()
    values = reader.read(text.replace("\N{NO-BREAK SPACE}", " "), origin)  # as pasted from a web page
    if not isinstance(values, dict):
        raise InputError(
            f"{place_of(origin, 1)}: should hold keys such as `model:` and `data:`. "
            "`diffsweep init` writes a file to start from."
        )
    for override in overrides:
        _apply(override, values, reader)
    return Document(origin, text, folder, values, reader.places, reader.problems, reader.warnings)


def _apply(override: str, values: dict[str, Any], reader: YamlReader) -> None:
    """Makes the change that one `--set` asks for. With no value, it takes the key out."""
    typed_key, equals, text = override.partition("=")
    if not equals or not typed_key.strip():
        raise InputError(f"--set {override}: should look like --set train.learning_rate=1e-4")
    names = [key_name(name) for name in typed_key.split(".")]
    *parents, last = names
    section = values
    for name in parents:
        if not isinstance(section.get(name), dict):
            section[name] = {}
        section = section[name]

    key = ".".join(names)
    reader.places = {name: place for name, place in reader.places.items() if not name.startswith(f"{key}.")}
    reader.places[key] = COMMAND_LINE
    section[last] = reader.read(text, COMMAND_LINE, key) if _is_yaml(text) else text.strip()
    if not text.strip() or (section[last] is None and parents == ["space"]):
        del section[last]


def _is_yaml(text: str) -> bool:
    """Whether a value of `--set` is to be parsed.

    Any other is taken as typed: a prompt may hold ": " or " #", and a command may quote its program.
    """
    value = text.strip()
    if value in ("", "null", "~"):
        return True
    return value[0] in "[{\"'" and not _GOES_ON_AFTER_ITS_QUOTES.match(value)


def _line_named_in(message: str) -> int:
    found = re.search(r":(\d+): ", message)
    return int(found[1]) if found else 0
