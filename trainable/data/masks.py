"""Telling the masks in a folder from its pictures: by other trainers' names for them, or else by what they are."""

import math
import re
from collections import defaultdict
from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from trainable.data.images import UNREADABLE, open_image

_NAMED_MASK = re.compile(r"(.*)[-_.](?:(masklabel|(condlabel))|mask)", re.IGNORECASE)
_MASK_FOLDERS = ("mask", "masks")
_PAIR_FOLDERS = ("source", "target")  # whose pictures are meant to share their names
_WITHOUT_AN_AFFIX = (re.compile(r"(.+)[-_. ][^-_. ]+"), re.compile(r"[^-_. ]+[-_. ](.+)"))
_LOOKED_AT = 64  # pixels a side
_TOLERANCE = 24  # of 255, for what JPEG does to black and white
_BLACK_OR_WHITE = 0.8  # of a mask's pixels, at least; the rest is its soft edge


class _Look(NamedTuple):
    """What a glance tells of an image."""

    aspect: float
    is_black_and_white: bool


def named_masks(root: Path, images: Collection[Path]) -> dict[Path, Path | None]:
    """The masks that are named as other trainers name them, each with its picture, if that is there."""
    outside = [path for path in images if not _is_under(_MASK_FOLDERS, root, path)]
    by_stem, by_name = {path.with_suffix(""): path for path in outside}, {path.stem: path for path in outside}
    masks: dict[Path, Path | None] = {}
    for path in images:
        if _is_under(_MASK_FOLDERS, root, path) and path.stem in by_name:
            twin = Path(*(part for part in path.with_suffix("").parts if part.lower() not in _MASK_FOLDERS))
            masks[path] = by_stem.get(twin) or by_name[path.stem]
        elif (found := _NAMED_MASK.fullmatch(path.stem)) and (found[2] or path.parent / found[1] in by_stem):
            masks[path] = None if found[3] else by_stem.get(path.parent / found[1])
    return masks


def unnamed_masks(root: Path, images: Collection[Path], uncaptioned: Collection[Path]) -> dict[Path, Path]:
    """The black-and-white images with no caption that are named and shaped like another, which isn't so."""
    by_name: dict[str, list[Path]] = defaultdict(list)
    for path in images:
        by_name[path.stem.casefold()].append(path)
    look, masks = cache(_look_at), {}
    for path in uncaptioned:
        stem = path.stem.casefold()
        names = [stem, *(found[1] for pattern in _WITHOUT_AN_AFFIX if (found := pattern.fullmatch(stem)))]
        has_a_namesake = len(by_name[stem]) > 1 or any(name in by_name for name in names[1:])
        if not has_a_namesake or _is_under(_PAIR_FOLDERS, root, path):
            continue
        if (own := look(path)) and own.is_black_and_white:
            namesakes = [other for name in names for other in by_name.get(name, []) if other != path]
            namesakes.sort(key=lambda other: -len({*other.parts[:-1]} & {*path.parts[:-1]}))  # the nearest first
            if picture := next((other for other in namesakes if _could_be_its_picture(look(other), own)), None):
                masks[path] = picture
    return masks


def _could_be_its_picture(picture: _Look | None, mask: _Look) -> bool:
    return bool(picture and not picture.is_black_and_white and math.isclose(picture.aspect, mask.aspect, rel_tol=0.02))


def _look_at(path: Path) -> _Look | None:
    try:
        image = open_image(str(path))
    except UNREADABLE:  # which is reported when it is read as a picture
        return None
    values = np.asarray(image.resize((_LOOKED_AT, _LOOKED_AT), Image.Resampling.NEAREST))
    is_grey = np.ptp(values, axis=2).max() <= _TOLERANCE
    is_extreme = (values <= _TOLERANCE) | (values >= 255 - _TOLERANCE)
    return _Look(image.width / image.height, bool(is_grey and is_extreme.mean() >= _BLACK_OR_WHITE))


def _is_under(names: tuple[str, ...], root: Path, path: Path) -> bool:
    return any(folder.lower() in names for folder in path.parts[len(root.parts) : -1])
