"""Telling the masks in a folder from its pictures: by other trainers' names for them, or else by how they look."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from trainable.data.clip_reading import read_clip_bytes
from trainable.data.clips import VIDEO_SUFFIXES, read_frames
from trainable.data.images import UNREADABLE, is_a_cut_out, open_image
from trainable.data.unused_files import named_from
from trainable.phrases import counted

# OneTrainer's names are a-masklabel.png, and a-condlabel.png for a conditioning image, which we don't use.
_MASK_NAME = re.compile(r"(?P<picture>.*)[-_.](?P<ending>masklabel|condlabel|mask)", re.IGNORECASE)
_MASK_FOLDERS = ("mask", "masks")
_PAIR_FOLDERS = ("source", "target")  # whose pictures are meant to share their names
_BEFORE_THE_LAST_WORD = re.compile(r"(.+)[-_. ][^-_. ]+")
_AFTER_THE_FIRST_WORD = re.compile(r"[^-_. ]+[-_. ](.+)")

_SAMPLED_SIDE = 64  # pixels, at which an image is looked at
_JPEG_NOISE = 24  # of 255, by which black, white or a grey may be off
_COLOUR_STEP = 16  # of 255, within which two colours count as one
_FLAT_COLOURS = 4
_FLAT_SHARE = 0.9  # of a painted mask, which that many colours cover
# The least share of a mask that is black or white. The rest is its soft edge.
_HARD_MASK_SHARE = 0.8
_FEATHERED_MASK_SHARE = 0.5  # which is enough where its name says that it is a mask
_ASPECT_TOLERANCE = 0.02

_Kind = Literal["mask", "likely mask", "cut-out", "photo"]
_WARNINGS: dict[_Kind, str] = {
    "likely mask": "These are grey and named like masks, so they are taken for masks: {}. Rename any that is a photo.",
    "cut-out": "These are cut-outs, and are left out: {}. To use one as a mask, save its shape in white on black.",
    "photo": "These are named like masks, but look like photos, so they are trained on: {}. Remove any that is a mask.",
}


class _Look(NamedTuple):
    """What tells a mask from a photo."""

    aspect: float
    is_grey: bool
    black_or_white_share: float
    is_flat: bool  # whether nearly all of it is in a few colours

    @property
    def is_black_and_white(self) -> bool:
        return self.is_grey and self.black_or_white_share >= _HARD_MASK_SHARE


class NamedMasks(NamedTuple):
    """What became of the images that are named as other trainers name their masks."""

    masks: dict[Path, Path | None]  # each with its picture, if that is there
    cut_outs: list[Path]  # which are of no use, as masks or as photos
    warnings: list[str]


def have_one_shape(aspect: float, other_aspect: float) -> bool:
    """Whether a mask of one aspect ratio fits a picture of the other."""
    return math.isclose(aspect, other_aspect, rel_tol=_ASPECT_TOLERANCE)


def named_masks(root: Path, images: Collection[Path]) -> NamedMasks:
    """Finds the masks that have other trainers' names.

    A name with a plain "mask" in it isn't enough: bob_mask.jpg may be a photo of Bob in a mask.
    """
    pictures = [path for path in images if not _is_under(_MASK_FOLDERS, root, path)]
    by_path = {path.with_suffix(""): path for path in pictures}
    by_stem = {path.stem: path for path in pictures}
    masks: dict[Path, Path | None] = {}
    by_kind: dict[_Kind, list[Path]] = defaultdict(list)
    for path in images:
        picture = None
        if name := _MASK_NAME.fullmatch(path.stem):
            picture = by_path.get(path.parent / name["picture"])
            ending = name["ending"].lower()
            if ending != "mask":  # no photo is named so
                masks[path] = picture if ending == "masklabel" else None
                continue
        is_in_a_mask_folder = _is_under(_MASK_FOLDERS, root, path)
        if is_in_a_mask_folder and path.stem in by_stem:
            picture = by_path.get(_outside_its_mask_folder(path.with_suffix(""))) or by_stem[path.stem]
        if picture is None:
            continue
        kind = _kind_of(path, picture, is_in_a_mask_folder)
        by_kind[kind].append(path)
        if kind in ("mask", "likely mask"):
            masks[path] = picture
    warnings = [text.format(named_from(root, by_kind[kind])) for kind, text in _WARNINGS.items() if by_kind[kind]]
    return NamedMasks(masks, by_kind["cut-out"], warnings)


def unnamed_masks(root: Path, images: Collection[Path], candidates: Collection[Path]) -> dict[Path, Path]:
    """Finds the masks among some images that have no caption, each with its picture.

    Such a mask is black and white, and is named and shaped like a picture that isn't black and white.
    """
    by_stem: dict[str, list[Path]] = defaultdict(list)
    for path in images:
        by_stem[path.stem.casefold()].append(path)
    look_at = cache(_look_at)
    masks = {}
    for path in candidates:
        stems = _stems_of_its_picture(path)
        has_a_namesake = any(other != path for stem in stems for other in by_stem[stem])
        if not has_a_namesake or _is_under(_PAIR_FOLDERS, root, path):
            continue
        look = look_at(path)
        if look is None or not look.is_black_and_white:
            continue
        namesakes = [other for stem in stems for other in by_stem[stem] if other != path]
        for other in _nearest_first(namesakes, path):
            if _could_be_its_picture(look_at(other), look):
                masks[path] = other
                break
    return masks


def unnamed_mask_warnings(root: Path, masks: Collection[Path]) -> Iterator[str]:
    """Yields a warning for any images that only their look shows to be masks."""
    if masks:
        yield (
            "These are black and white, and named and shaped like another picture, so they are taken for masks: "
            f"{named_from(root, sorted(masks))}. To train on one as a picture, give it a .txt caption or another name."
        )


def unused_mask_warnings(root: Path, masks: Collection[Path], masks_are_wanted: bool) -> Iterator[str]:
    """Yields a warning for any masks that aren't applied to a picture."""
    if masks:
        if masks_are_wanted:
            why = "No picture has their name, or it has another mask."
        else:
            why = "To apply them, set `masked_loss: true` under train."
        yield f"{counted(len(masks), 'mask')} won't be trained on, or applied: {named_from(root, sorted(masks))}. {why}"


def moving_mask_warnings(root: Path, masks: Collection[Path]) -> Iterator[str]:
    """Yields a warning for any masks that are clips themselves."""
    if masks:
        remedy = "A clip's mask must be one still picture, which is white wherever the subject goes."
        yield f"These masks are clips, and are left out: {named_from(root, masks)}. {remedy}"


def _kind_of(path: Path, picture: Path, is_in_a_mask_folder: bool) -> _Kind:
    """Decides what an image is, when its name says that it is the mask of this picture."""
    look = _look_at(path)
    if look is None:
        return "mask"
    is_a_video = path.suffix.lower() in VIDEO_SUFFIXES
    if not look.is_grey and not is_a_video and is_a_cut_out(path):
        return "cut-out"
    if look.is_flat:
        return "mask"
    if not look.is_grey:
        return "photo"
    if is_in_a_mask_folder or look.black_or_white_share >= _FEATHERED_MASK_SHARE:
        return "mask"
    # It is a soft mask or a grey photo. Beside another grey photo, it is most likely one too.
    pictures_look = _look_at(picture)
    return "photo" if pictures_look and pictures_look.is_grey else "likely mask"


def _stems_of_its_picture(mask: Path) -> list[str]:
    """The stems that a mask's picture may have: its own, or that without the last word or the first."""
    stem = mask.stem.casefold()
    shortened = [_BEFORE_THE_LAST_WORD.fullmatch(stem), _AFTER_THE_FIRST_WORD.fullmatch(stem)]
    return [stem, *(found[1] for found in shortened if found)]


def _nearest_first(others: list[Path], path: Path) -> list[Path]:
    """Sorts files by how many folders' names they share with this one."""
    folders = set(path.parent.parts)
    return sorted(others, key=lambda other: len(folders.intersection(other.parent.parts)), reverse=True)


def _could_be_its_picture(picture: _Look | None, mask: _Look) -> bool:
    return picture is not None and not picture.is_black_and_white and have_one_shape(picture.aspect, mask.aspect)


def _look_at(path: Path) -> _Look | None:
    try:
        image = _first_picture(path)
    except UNREADABLE:  # which is reported when it is read to be trained on
        return None
    colours = np.asarray(image.resize((_SAMPLED_SIDE, _SAMPLED_SIDE), Image.Resampling.NEAREST))
    is_black_or_white = (colours <= _JPEG_NOISE) | (colours >= 255 - _JPEG_NOISE)
    _, pixels_of_each_colour = np.unique(colours.reshape(-1, 3) // _COLOUR_STEP, axis=0, return_counts=True)
    pixels_of_the_commonest = np.sort(pixels_of_each_colour)[-_FLAT_COLOURS:].sum()
    return _Look(
        aspect=image.width / image.height,
        is_grey=bool(np.ptp(colours, axis=2).max() <= _JPEG_NOISE),
        black_or_white_share=float(is_black_or_white.mean()),
        is_flat=bool(pixels_of_the_commonest >= _FLAT_SHARE * _SAMPLED_SIDE**2),
    )


def _first_picture(path: Path) -> Image.Image:
    """Opens an image, or the first frame of a video."""
    if path.suffix.lower() not in VIDEO_SUFFIXES:
        return open_image(str(path))
    [frame] = read_frames(read_clip_bytes(path), [0])
    return frame


def _outside_its_mask_folder(path: Path) -> Path:
    return Path(*(part for part in path.parts if part.lower() not in _MASK_FOLDERS))


def _is_under(folder_names: tuple[str, ...], root: Path, path: Path) -> bool:
    folders = path.parts[len(root.parts) : -1]
    return any(folder.lower() in folder_names for folder in folders)
