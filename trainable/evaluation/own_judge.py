"""A user's function as the judge. It needs no torch, so that `check` can find the function."""

import importlib
import math
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from PIL.Image import Image

from trainable.errors import InputError, redact
from trainable.messages import Judging, Quality

_KEY = "search.objective"


def find_function(name: str, folders: Sequence[Path]) -> Callable[..., Any]:
    module, _, attribute = name.partition(":")
    sys.path += [str(folder) for folder in folders if str(folder) not in sys.path]
    importlib.invalidate_caches()
    try:
        function = getattr(importlib.import_module(module), attribute, None)
    except Exception as error:
        is_missing = isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}.")
        remedy = f" Put {module.replace('.', '/')}.py beside the sweep file, or install it." if is_missing else ""
        raise InputError.at(_KEY, redact(f"can't import {module} ({type(error).__name__}: {error}).{remedy}")) from None
    if not callable(function):
        raise InputError.at(_KEY, f"{module} has no function {attribute}.")
    return function


class OwnJudge:
    def __init__(self, judging: Judging, training_images: list[Image]) -> None:
        self.name, self.prompts, self.training_images = str(judging.function), judging.prompts, training_images
        self.function = find_function(self.name, judging.function_folders)

    def __call__(self, pictures: Sequence[Image]) -> Quality:
        try:
            returned = self.function([each.copy() for each in pictures], list(self.prompts), self.training_images)
        except Exception as error:
            raise InputError.at(_KEY, redact(f"{self.name} raised {type(error).__name__}: {error}")) from None
        try:
            numbers = [float(number) for number in returned]
        except (TypeError, ValueError):
            numbers = []
        if len(numbers) != len(pictures) or not all(map(math.isfinite, numbers)):
            wanted = f"a finite number for each of the {len(pictures)} pictures"
            raise InputError.at(_KEY, f"{self.name} should return {wanted}, and returned {repr(returned)[:100]}.")
        return Quality(pictures=numbers)
