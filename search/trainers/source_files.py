"""The files that are imported, and those that they name."""

import json
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

from search.sweep_file.document import read_document
from search.trainers.command_line import read_command
from trainable.errors import InputError
from trainable.formats.text_files import read_text

_MAX_BYTES = 2**20
_WEIGHT_SUFFIXES = (".safetensors", ".sft", ".ckpt", ".pt", ".pth", ".bin", ".gguf")
_YAML_SUFFIXES = (".yaml", ".yml")
_CONFIG_SUFFIXES = (".toml", ".json", *_YAML_SUFFIXES)

BACKSLASH_REMEDY = "Write the path with / in the place of each \\."
# What people type or paste that neither TOML nor JSON takes, as a pattern for the line at fault, and the remedy.
_SYNTAX_REMEDIES = {
    r"^\s*```": "Delete the lines of ``` that were pasted with it.",
    "\N{NO-BREAK SPACE}": "That line has a no-break space, as web pages do. Type its spaces again.",
    "(?:^|[=:\\[,])\\s*[\u2018-\u201e]": 'That line has curly quotes. Replace them with straight ones (").',
    r'"[^"]*(?<!\\)\\(?![\\"])': BACKSLASH_REMEDY,
    r"[=:]\s*(?:True|False|TRUE|FALSE)\b": "Write true and false in small letters.",
    r"[=:]\s*\d+,\d": "Write decimals with a point, and put a size like 512,768 in quotes.",
}


@dataclass(frozen=True)
class SourceFile:
    """A config or a command line of another trainer's, parsed."""

    path: Path
    first_line: str  # whose comment may name its script
    values: Any
    script: str = ""  # that it runs, if it is a command line

    def has(self, *keys: str) -> bool:
        """Whether any of these keys is at its top level."""
        return isinstance(self.values, dict) and any(key in self.values for key in keys)

    def find(self, name: str) -> Path | None:
        """Looks for a file that this one names.

        A trainer starts relative paths wherever it is run, which is most likely beside this file or in the current
        folder. A file that was copied from another machine is looked for by its last name alone.
        """
        if not name:
            return None
        folder = self.path.parent
        try:
            for place in (folder / name, Path(name), folder / PureWindowsPath(name).name):
                if place.is_file():
                    return place
        except (OSError, ValueError):  # a name that is too long, or has a character that no path can
            pass
        return None


def read_source(path: Path, may_be_empty: bool = False) -> SourceFile:
    """Parses a file by its ending. One with no known ending is taken for a shell file."""
    suffix = path.suffix.lower()
    if suffix in _WEIGHT_SUFFIXES:
        remedy = "Give the config or the shell file that it was trained with."
        raise InputError(f"{path}: holds weights, and import reads a recipe. {remedy}")
    text = read_text(path, _MAX_BYTES)
    if not text.strip() and not may_be_empty:
        raise InputError(f"{path}: is empty.")
    if suffix == ".txt" and path.stem.lower().endswith(_CONFIG_SUFFIXES):
        raise InputError(f"{path}: ends in .txt, which Notepad adds. Rename it to {path.stem}.")

    first_line = text.partition("\n")[0]
    if suffix == ".toml":
        return SourceFile(path, first_line, _parse_toml(path, text))
    if suffix == ".json":
        return SourceFile(path, first_line, _parse_json(path, text))
    if suffix in _YAML_SUFFIXES:
        return SourceFile(path, first_line, _parse_yaml(path))
    call = read_command(text, str(path))
    return SourceFile(path, first_line, call.flags, call.script)


def _parse_toml(path: Path, text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        line_number = re.search(r"at line (\d+)", str(error))  # which the error has no attribute for
        if "overwrite" in str(error):
            remedy = "A key is there twice. Keep one."
        else:
            remedy = _remedy_for(_line_of(text, int(line_number[1]) if line_number else 0))
        raise InputError(f"{path}: isn't valid TOML: {error}. {remedy}".strip()) from None


def _parse_json(path: Path, text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        before, after = text[: error.pos].rstrip(), text[error.pos :]
        if after.startswith(("//", "/*", "#")):
            remedy = "JSON takes no comments. Delete that one."
        elif before.endswith(",") and after.startswith(("}", "]")):
            remedy = "Delete the comma after the last value."
        else:
            remedy = _remedy_for(_line_of(text, error.lineno))
        raise InputError(f"{path}:{error.lineno}: isn't valid JSON: {error.msg}. {remedy}".strip()) from None
    except (ValueError, RecursionError) as error:  # a huge number, or brackets nested too deep
        raise InputError(f"{path}: isn't valid JSON: {error}.") from None


def _parse_yaml(path: Path) -> dict[str, Any]:
    document = read_document(path)
    if document.problems:  # a key that is there twice, of which our reader keeps the first and ai-toolkit the last
        raise InputError(*document.problems)
    return document.values


def _line_of(text: str, number: int) -> str:
    """Returns the line with this number, counted from 1, or the last line for 0."""
    return text.split("\n")[number - 1]


def _remedy_for(line: str) -> str:
    for pattern, remedy in _SYNTAX_REMEDIES.items():
        if re.search(pattern, line[:1000]):
            return remedy
    return ""
