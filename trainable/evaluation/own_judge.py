"""A user's function as the judge. It needs no torch, so that `check` can find the function."""

import ast
import importlib
import math
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from PIL.Image import Image

from trainable.data.media import Medium, frames_of
from trainable.errors import InputError, redact
from trainable.formats.files import digest
from trainable.messages import JudgeSettings

_KEY = "search.objective"


def find_function(name: str, folders: Sequence[Path]) -> Callable[..., Any]:
    """Imports `module:function`, from the first of these folders that has it, or else from Python's path."""
    module, _, attribute = name.partition(":")
    usual_path = [*sys.path, *(str(folder) for folder in folders if str(folder) not in sys.path)]
    sys.path[:0] = map(str, folders)  # for this import alone, or a user's file could stand in for a library's
    importlib.invalidate_caches()
    try:
        function = getattr(importlib.import_module(module), attribute, None)
    except Exception as error:
        is_missing = isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}.")
        remedy = f" Put {module.replace('.', '/')}.py beside the sweep file, or install it." if is_missing else ""
        raise InputError.at(_KEY, redact(f"can't import {module} ({type(error).__name__}: {error}).{remedy}")) from None
    finally:
        sys.path[:] = [*usual_path, *(entry for entry in sys.path if entry not in usual_path)]
    if not callable(function):
        raise InputError.at(_KEY, f"{module} has no function {attribute}.")
    return function


def source_fingerprint(name: str, folders: Sequence[Path]) -> str:
    """A digest of a judge's source: its module, and those in these folders that it imports, however indirectly."""
    find_function(name, folders)
    module = sys.modules[name.partition(":")[0]]
    sources: dict[Path, bytes] = {}
    unread = [Path(module.__file__)] if getattr(module, "__file__", None) else []  # type: ignore[arg-type]
    while unread:
        path = unread.pop()
        if path not in sources:
            sources[path] = path.read_bytes()
            if path.suffix == ".py":
                unread += _imported_files(path, sources[path], folders)
    return digest(name, sorted(source.hex() for source in sources.values()))


def _imported_files(path: Path, source: bytes, folders: Sequence[Path]) -> list[Path]:
    """The files that a module's import statements name, in these folders or relative to itself."""
    stems: list[Path] = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            stems += [folder.joinpath(*alias.name.split(".")) for folder in folders for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            for root in [path.parents[node.level - 1]] if node.level else folders:
                package = root.joinpath(*(node.module or "").split("."))
                stems += [package, *(package / alias.name for alias in node.names)]
    return [file for stem in stems for file in (Path(f"{stem}.py"), stem / "__init__.py") if file.is_file()]


class OwnJudge:
    """Calls a user's function on pictures, and checks what it returns."""

    def __init__(self, judging: JudgeSettings, training_images: list[Image]) -> None:
        self.name, self.prompts, self.training_images = judging.objective.name, judging.prompts, training_images
        self.function = find_function(self.name, judging.function_folders)

    def qualities(self, pictures: Sequence[Medium]) -> list[float]:
        """The function's number for each picture. It is given a clip as a list of its frames."""
        frames = [[frame.copy() for frame in frames_of(picture)] for picture in pictures]  # it may draw on them
        copies = [of_one if len(of_one) > 1 else of_one[0] for of_one in frames]
        try:
            returned = self.function(copies, list(self.prompts), self.training_images)
        except Exception as error:
            raise InputError.at(_KEY, redact(f"{self.name} raised {type(error).__name__}: {error}")) from None
        try:
            numbers = [float(number) for number in returned]
        except (TypeError, ValueError):
            numbers = []
        if len(numbers) != len(pictures) or not all(map(math.isfinite, numbers)):
            wanted = f"a finite number for each of the {len(pictures)} pictures"
            raise InputError.at(_KEY, f"{self.name} should return {wanted}, and returned {repr(returned)[:100]}.")
        return numbers
