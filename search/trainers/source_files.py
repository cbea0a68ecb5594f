"""The files that are imported, and those that they name."""

import json
import tomllib
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

from search.sweep_file.document import read_document
from search.trainers.command_line import read_command
from trainable.errors import InputError
from trainable.formats.text_files import read_text

MAX_BYTES = 2**20
_WEIGHTS = (".safetensors", ".sft", ".ckpt", ".pt", ".pth", ".bin", ".gguf")


@dataclass(frozen=True)
class SourceFile:
    """A config or a command line of another trainer's, parsed."""

    path: Path
    first_line: str  # whose comment may name its script
    values: Any
    script: str = ""  # that it runs, if it is a command line

    def has(self, *keys: str) -> bool:
        return isinstance(self.values, dict) and any(key in self.values for key in keys)

    def find(self, name: str) -> Path | None:
        """Its trainer starts relative paths wherever it is run, which is most likely here or beside this file."""
        places = (self.path.parent / name, Path(name), self.path.parent / PureWindowsPath(name).name)
        try:
            return next((each for each in places if name and each.is_file()), None)
        except (OSError, ValueError):
            return None


def read_source(path: Path) -> SourceFile:
    """Parses a file by its ending. One with no known ending is taken for a shell file."""
    if (suffix := path.suffix.lower()) in _WEIGHTS:
        remedy = "Give the config or the shell file that it was trained with."
        raise InputError(f"{path}: holds weights, and import reads a recipe. {remedy}")
    text = read_text(path, MAX_BYTES)
    first_line = text.partition("\n")[0]
    if suffix in (".yaml", ".yml"):
        return SourceFile(path, first_line, read_document(path).values)
    if suffix not in (".toml", ".json"):
        script, flags = read_command(text, str(path))
        return SourceFile(path, first_line, flags, script)
    try:
        return SourceFile(path, first_line, tomllib.loads(text) if suffix == ".toml" else json.loads(text))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: isn't valid {suffix[1:].upper()}: {error}.") from None
