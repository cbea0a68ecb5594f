"""The files of an adapter for a model with two denoisers. Every tool keeps one for each, and tells them by name."""

import re
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import TypeVar

P = TypeVar("P", bound=PurePath)
T = TypeVar("T")

MARKS = ("high", "low")  # of the noise levels that each denoiser takes, in their order

_MARK = re.compile(r"(?<![a-z])(high|low)(?![a-z])|(high|low)(?=noise)", re.IGNORECASE)


def files_for(path: P, denoisers: int) -> list[P]:
    """The files that take the place of this one."""
    return [path] if denoisers == 1 else [path.with_stem(f"{path.stem}_{mark}_noise") for mark in MARKS]


def of_each_denoiser(tensors: Mapping[str, T], parts: tuple[str, ...]) -> list[dict[str, T]]:
    """An adapter's tensors for each of those files. Loaders want them all under the first denoiser's name."""
    if len(parts) == 1:
        return [dict(tensors)]
    by_part = [[name for name in tensors if name.startswith(f"{part}.")] for part in parts]
    return [{f"{parts[0]}.{name.partition('.')[2]}": tensors[name] for name in names} for names in by_part]


def denoiser_of(path: PurePath) -> int | None:
    """Which of the two a file's name, or else its folder's, says that it is for."""
    for name in (path.name, path.parent.name):
        if len(marks := {found[0].lower() for found in _MARK.finditer(name)}) == 1:
            return MARKS.index(marks.pop())
    return None


def in_pairs(paths: Iterable[P]) -> list[list[P]]:
    """The files, with those together whose names differ only in that mark. The one for high noise comes first."""
    groups: dict[PurePath, list[P]] = {}
    for path in paths:
        unmarked = path.parent.parent / _MARK.sub("*", path.parent.name) / _MARK.sub("*", path.name)
        groups.setdefault(path if denoiser_of(path) is None else unmarked, []).append(path)
    return [sorted(group, key=lambda path: denoiser_of(path) or 0) for group in groups.values()]
