"""The files of an adapter for a model with two denoisers. Every tool keeps one for each, and tells them by name."""

import re
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import TypeVar

P = TypeVar("P", bound=PurePath)
T = TypeVar("T")

MARKS = ("high", "low")  # of the noise levels that each denoiser takes, in their order

_MARK_BEFORE_NOISE = re.compile(r"(high|low)(?=[-_ ]?noise)", re.IGNORECASE)
_MARK_AS_A_WORD = re.compile(r"(?<![a-z])(high|low)(?![a-z])", re.IGNORECASE)
_BOTH = re.compile(r"(?<![a-z])both(?![a-z])", re.IGNORECASE)
_DATE = re.compile(r"\d{8}_\d\d-\d\d-\d\d")


def files_for(path: P, denoisers: int) -> list[P]:
    """The files that an adapter is saved in: this one, or for two denoisers, one named after it for each."""
    return [path] if denoisers == 1 else [path.with_stem(f"{path.stem}_{mark}_noise") for mark in MARKS]


def of_each_denoiser(tensors: Mapping[str, T], parts: tuple[str, ...]) -> list[dict[str, T]]:
    """An adapter's tensors for each of those files. Loaders want them all under the first denoiser's name."""
    if len(parts) == 1:
        return [dict(tensors)]
    files: dict[str, dict[str, T]] = {part: {} for part in parts}
    for name, tensor in tensors.items():
        part, _, layer = name.partition(".")
        if part in files:
            files[part][f"{parts[0]}.{layer}"] = tensor
    return list(files.values())


def denoiser_of(path: PurePath) -> int | None:
    """Which of the two a file's name, or else its folder's, says that it is for."""
    for name in (path.name, _run_folder(path).name):
        marks = {mark.lower() for mark in _spelling_in(name).findall(name)}
        if len(marks) == 1:
            return MARKS.index(marks.pop())
    return None


def is_for_both(path: PurePath) -> bool:
    """Whether a file's name says that its one LoRA was trained on both denoisers, as musubi-tuner can."""
    return bool(_BOTH.search(path.name)) and not _spelling_in(path.name).search(path.name)


def in_pairs(paths: Sequence[P]) -> list[list[P]]:
    """Groups files into adapters: two whose paths differ only in that mark, high noise first, or else one alone.

    A partner in the same folder goes first, or folders named `lr_high` and `lr_low` would be mixed.
    """
    pair_of = _pairs_among(paths, across_folders=False)
    unpaired = [path for path in paths if path not in pair_of]
    pair_of |= _pairs_among(unpaired, across_folders=True)
    adapters = []
    for path in paths:
        files = pair_of.get(path, [path])
        if files[0] == path:  # so that a pair comes once
            adapters.append(files)
    return adapters


def _pairs_among(paths: Sequence[P], across_folders: bool) -> dict[P, list[P]]:
    """The pair that each file belongs to, for those that have a partner."""
    alike: dict[PurePath, list[P]] = {}
    for path in paths:
        run = _run_folder(path)
        run_name = _unmarked(run.name) if across_folders else run.name
        checkpoint = "" if run == path.parent else path.parent.name
        alike.setdefault(run.parent / run_name / checkpoint / _unmarked(path.name), []).append(path)
    pair_of = {}
    for group in alike.values():
        by_denoiser = {denoiser_of(path): path for path in group}
        if len(group) == 2 and by_denoiser.keys() == {0, 1}:
            high, low = by_denoiser[0], by_denoiser[1]
            pair_of[high] = pair_of[low] = [high, low]
    return pair_of


def _run_folder(path: PurePath) -> PurePath:
    """The folder that a user named for a file's run. diffusion-pipe puts a date and an epoch in between."""
    return path.parent.parent.parent if _DATE.fullmatch(path.parent.parent.name) else path.parent


def _spelling_in(name: str) -> re.Pattern[str]:
    """The pattern that finds a name's mark. One before `noise` goes first, since `low_poly_high_noise` has both."""
    return _MARK_BEFORE_NOISE if _MARK_BEFORE_NOISE.search(name) else _MARK_AS_A_WORD


def _unmarked(name: str) -> str:
    return _spelling_in(name).sub("*", name)
