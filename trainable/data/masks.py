"""Telling the masks in a folder from its pictures: by other trainers' names for them, or else by what they are."""

import math
import re
from collections import defaultdict
from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from trainable.data.images import UNREADABLE, is_a_cut_out, open_image
from trainable.phrases import first_few

_NAMED_MASK = re.compile(r"(?P<picture>.*)[-_.](?:(?P<label>masklabel|condlabel)|mask)", re.IGNORECASE)
_MASK_FOLDERS = ("mask", "masks")
_PAIR_FOLDERS = ("source", "target")  # whose pictures are meant to share their names
_WITHOUT_AN_AFFIX = (re.compile(r"(.+)[-_. ][^-_. ]+"), re.compile(r"[^-_. ]+[-_. ](.+)"))
_LOOKED_AT = 64  # pixels a side
_TOLERANCE = 24  # of 255, for what JPEG does to black and white
_BLACK_OR_WHITE = 0.8  # of a mask's pixels, at least; the rest is its soft edge
_FEATHERED = 0.5  # the same, for one whose name says that it is a mask
_ONE_COLOUR = 16  # of 255
_FEW_COLOURS, _FLAT = 4, 0.9  # the share of a painted mask that so many colours cover, at least

_Kind = Literal["mask", "likely mask", "cut-out", "photo"]
_WARNINGS: dict[_Kind, str] = {
    "likely mask": "These are grey and named like masks, so they are taken for masks: {}. Rename any that is a photo.",
    "cut-out": "These are cut-outs, and are left out: {}. To use one as a mask, save its shape in white on black.",
    "photo": "These are named like masks, but look like photos, so they are trained on: {}. Remove any that is a mask.",
}


class _Look(NamedTuple):
    """What a glance tells of an image."""

    aspect: float
    is_grey: bool
    share_of_extremes: float  # black and white
    is_flat: bool  # whether nearly all of it is in a few colours

    @property
    def is_black_and_white(self) -> bool:
        """Whether it has next to nothing between those two."""
        return self.is_grey and self.share_of_extremes >= _BLACK_OR_WHITE


class NamedMasks(NamedTuple):
    """What became of the images that are named as other trainers name their masks."""

    masks: dict[Path, Path | None]  # each with its picture, if that is there
    cut_outs: list[Path]  # which are of no use, as masks or as photos
    warnings: list[str]


def named_masks(root: Path, images: Collection[Path]) -> NamedMasks:
    """Finds the masks that have other trainers' names.

    A name with a plain "mask" in it isn't enough: bob_mask.jpg may be a photo of Bob in a mask.
    """
    outside = [path for path in images if not _is_under(_MASK_FOLDERS, root, path)]
    by_stem, by_name = {path.with_suffix(""): path for path in outside}, {path.stem: path for path in outside}
    masks: dict[Path, Path | None] = {}
    by_kind: dict[_Kind, list[Path]] = defaultdict(list)
    for path in images:
        found = _NAMED_MASK.fullmatch(path.stem)
        picture = by_stem.get(path.parent / found["picture"]) if found else None
        if found and found["label"]:
            masks[path] = picture if found["label"].lower() == "masklabel" else None
            continue
        is_among_masks = _is_under(_MASK_FOLDERS, root, path)
        if is_among_masks and path.stem in by_name:
            twin = Path(*(part for part in path.with_suffix("").parts if part.lower() not in _MASK_FOLDERS))
            picture = by_stem.get(twin) or by_name[path.stem]
        if picture:
            kind = _kind_of(path, picture, is_among_masks)
            by_kind[kind].append(path)
            if kind in ("mask", "likely mask"):
                masks[path] = picture
    names = {kind: [path.relative_to(root) for path in paths] for kind, paths in by_kind.items()}
    warnings = [warning.format(first_few(names[kind])) for kind, warning in _WARNINGS.items() if kind in names]
    return NamedMasks(masks, by_kind["cut-out"], warnings)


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


def _kind_of(path: Path, picture: Path, is_among_masks: bool) -> _Kind:
    """What an image is, whose name says that it is the mask of this picture."""
    own = _look_at(path)
    if own is None:
        return "mask"
    if not own.is_grey and is_a_cut_out(path):
        return "cut-out"
    if own.is_flat or (own.is_grey and (is_among_masks or own.share_of_extremes >= _FEATHERED)):
        return "mask"
    if not own.is_grey:
        return "photo"
    other = _look_at(picture)
    return "photo" if other and other.is_grey else "likely mask"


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
    _, counts = np.unique(values.reshape(-1, 3) // _ONE_COLOUR, axis=0, return_counts=True)
    is_flat = np.sort(counts)[-_FEW_COLOURS:].sum() >= _FLAT * counts.sum()
    return _Look(image.width / image.height, bool(is_grey), float(is_extreme.mean()), bool(is_flat))


def _is_under(names: tuple[str, ...], root: Path, path: Path) -> bool:
    return any(folder.lower() in names for folder in path.parts[len(root.parts) : -1])
