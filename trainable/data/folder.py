"""Finding the images in a folder, with their captions, repeats and edit sources."""

import os
import re
import shutil
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from PIL import Image

from trainable.data import metadata
from trainable.data.clips import CLIP_SUFFIXES
from trainable.data.masks import named_masks, unnamed_masks
from trainable.data.own_output import own_output_in
from trainable.data.unused_files import (
    companions_of_clips,
    masks_that_move,
    taken_for_masks,
    unused_files,
    unused_masks,
    without_class_images,
)
from trainable.data.words import invented_words
from trainable.errors import InputError
from trainable.formats.text_files import read_text
from trainable.phrases import first_few

MAX_FILES = 1_000_000
MAX_UNPACKED_BYTES = 100 * 2**30
_MAX_CAPTION_BYTES = 2**16
# Formats that Pillow can't read are listed too, so that they are reported instead of passed over.
IMAGE_SUFFIXES = {".heic", ".heif", ".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw"} | {
    suffix
    for suffix, format in Image.registered_extensions().items()
    if format in ("JPEG", "JPEG2000", "PNG", "WEBP", "AVIF", "BMP", "GIF", "TIFF", "TGA", "PPM", "QOI")
}
_SIDE_OF_A_PAIR = re.compile(r"target|source([ _-]?\d)?")
_KOHYA_FOLDER = re.compile(r"([1-9]\d{0,2})_(.+)")  # three digits at most: 2024_holiday is a date


@dataclass
class Entry:
    """An image file, with what its folder and its neighbours say of it."""

    path: Path
    caption: str | None = None
    folder_caption: str | None = None
    repeats: int = 1
    sources: tuple[Path, ...] = ()  # that an edit starts from
    mask: Path | None = None


@dataclass
class Listing:
    """The images in a folder, and what to tell the user about it."""

    entries: list[Entry] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    caption_files: dict[Path, int] = field(default_factory=dict)  # the sidecars that were read, with their lines


def subjects_of(entries: Sequence[Entry]) -> list[str]:
    """Each picture's subject: the name of its kohya folder, or nothing.

    A folder's name counts where it is the caption, or where the folders have different trigger words. `10_closeups`,
    with a caption for each picture, is no subject.
    """
    names = {entry.folder_caption or "" for entry in entries}
    triggers = {frozenset(invented_words(name)) for name in names}
    are_subjects = len(triggers) > 1 and all(triggers)
    return [(entry.folder_caption or "") if are_subjects or not entry.caption else "" for entry in entries]


def list_folder(
    root: Path,
    pairs: bool = False,
    skip: tuple[Path, ...] = (),
    masked: bool = False,
    caption_column: str | None = None,
    clips: bool = False,
) -> Listing:
    """`pairs` says that the model edits, so that a `source` column names images and not, say, websites.

    `clips` says that it makes video, so that video files are listed too.
    """
    files = files_under(root, skip)
    by_name = {_spelling(path): path for path in files} | {str(path): path for path in files}
    suffixes = IMAGE_SUFFIXES | CLIP_SUFFIXES if clips else IMAGE_SUFFIXES
    images, listing = [path for path in files if path.suffix.lower() in suffixes], Listing()
    masks, cut_outs, listing.warnings = named_masks(root, images)
    set_apart = {*masks, *cut_outs}
    moving_masks = [mask for mask in masks if mask.suffix.lower() in CLIP_SUFFIXES]
    listing.warnings += masks_that_move(root, moving_masks)
    masks = {mask: picture for mask, picture in masks.items() if mask not in moving_masks}
    applied = {picture: mask for mask, picture in masks.items() if picture and masked}
    listing.warnings += unused_masks(root, masks.keys() - applied.values(), masked)
    pictures = without_class_images(root, [path for path in images if path not in set_apart], listing.warnings)
    entries = {path: Entry(path, mask=applied.get(path)) for path in pictures}
    _pair_folders(root, entries, listing)
    for path in files:
        if path.name.lower() in metadata.NAMES:
            try:
                problems_before = len(listing.problems)
                rows = metadata.read_metadata(path, listing.problems, caption_column)
                if not rows and len(listing.problems) == problems_before:
                    listing.warnings.append(f"{path} gives no captions: it has no rows.")
                _apply_metadata(path, rows, entries, by_name, pairs, listing)
            except InputError as error:
                listing.problems.append(str(error))
    for entry in entries.values():
        entry.caption = entry.caption or _sidecar_caption(entry, by_name, listing)
    if not pairs:
        _set_unnamed_masks_apart(root, entries, masked, listing)
    _apply_repeats(root, list(entries.values()), listing)
    sources = {source for entry in entries.values() for source in entry.sources}
    listing.entries = [entry for entry in entries.values() if entry.sources or entry.path not in sources]
    known = {*images, *listing.caption_files, *(each.with_suffix(".txt") for each in {*images} - entries.keys())}
    unread = [path for path in files if path not in known and path.name.lower() not in metadata.NAMES]
    listing.warnings += unused_files(root, unread)
    listing.warnings += companions_of_clips(root, [entry.path for entry in listing.entries])
    if joined := [path.name for path, lines in listing.caption_files.items() if lines > 1]:
        listing.warnings.append(f"Several lines in a caption file are joined into one caption: {first_few(joined)}.")
    return listing


def files_under(root: Path, skip: tuple[Path, ...]) -> list[Path]:
    """The files in a folder and its subfolders, but for hidden ones and diffsweep's own."""
    files: list[Path] = []
    seen = {path.resolve() for path in skip} - {root.resolve()}
    for folder, subfolders, names in os.walk(root, onerror=_unreadable, followlinks=True):
        if Path(folder).resolve() in seen:
            subfolders.clear()
            continue
        seen.add(Path(folder).resolve())
        ours = own_output_in(Path(folder), subfolders)
        subfolders[:] = sorted(
            name for name in {*subfolders} - ours if not name.startswith((".", "__MACOSX", "@eaDir"))
        )
        files += [Path(folder, name) for name in sorted({*names} - ours) if not name.startswith(".")]
        if len(files) > MAX_FILES:
            raise InputError(f"{root}: holds over {MAX_FILES:,} files, which is the limit. Name a smaller folder.")
    return files


def check_size(packed: object, files: int, size: int, into: Path | None = None) -> None:
    """Of what is about to be unpacked or downloaded."""
    if files > MAX_FILES or size > MAX_UNPACKED_BYTES:
        limits = f"{MAX_FILES:,} files or {MAX_UNPACKED_BYTES // 2**30} GiB"
        raise InputError(f"{packed} holds over {limits}, which is the limit. Name a smaller part of it.")
    if into and size > shutil.disk_usage(into).free:
        remedy = "Free some space, or set XDG_CACHE_HOME to a folder on a larger disk."
        raise InputError(f"{packed} takes {size / 2**30:.1f} GiB unpacked, more than is free. {remedy}")


def _unreadable(error: OSError) -> None:
    raise InputError(f"{error.filename}: can't be listed ({error.strerror}).")


def _spelling(path: Path) -> str:
    """Windows ignores letter case and macOS decomposes accents, so names typed there are compared likewise."""
    return unicodedata.normalize("NFC", os.path.normpath(str(path).replace("\\", "/"))).casefold()


def _find(typed: Path, by_name: dict[str, Path]) -> Path | None:
    return by_name.get(str(typed)) or by_name.get(_spelling(typed))


def _set_unnamed_masks_apart(root: Path, entries: dict[Path, Entry], masked: bool, listing: Listing) -> None:
    masks = unnamed_masks(root, entries, [path for path, entry in entries.items() if not entry.caption])
    for mask, picture in masks.items():
        del entries[mask]
        if masked and entries[picture].mask is None:
            entries[picture].mask = mask
    if masks:
        listing.warnings.append(taken_for_masks(root, masks))


def _pair_folders(root: Path, entries: dict[Path, Entry], listing: Listing) -> None:
    """By their names in `target/`, and in `source/`, `source2/` and so on."""
    sides: dict[str, dict[str, Path]] = {}
    for path in entries:
        side, *rest = path.relative_to(root).parts
        if rest and _SIDE_OF_A_PAIR.fullmatch(side.lower()):
            sides.setdefault(side.lower(), {})[_spelling(Path(*rest).with_suffix(""))] = path
    targets, order = sides.pop("target", {}), sorted(sides, key=lambda side: re.sub(r"\D", "", side))
    if not targets:
        return
    for side in order:
        for own, others, name in ((sides[side], targets, "target"), (targets, sides[side], side)):
            lonely = [path for spelling, path in own.items() if spelling not in others]
            listing.problems += [f"{path}: has no image of the same name in {name}/." for path in lonely]
    for spelling, target in targets.items():
        entries[target].sources = tuple(sides[side][spelling] for side in order if spelling in sides[side])


def _apply_metadata(
    path: Path,
    rows: list[metadata.MetadataRow],
    entries: dict[Path, Entry],
    by_name: dict[str, Path],
    pairs: bool,
    listing: Listing,
) -> None:
    def find(name: str, where: str) -> Path | None:
        found = _find(path.parent / name, by_name)
        if found is None or (found.suffix.lower() not in IMAGE_SUFFIXES and found not in entries):
            listing.problems.append(f"{where}: names {name!r}, which isn't an image in {path.parent}.")
        return found if found in entries else None

    if rows and not any(row.caption or row.sources for row in rows):
        listing.warnings.append(f"{path} gives no captions: that of each row is empty.")
    for row in rows:
        if (image := find(row.file, row.where)) is None:
            continue
        entry = entries[image]
        if entry.caption and entry.caption != row.caption:
            listing.problems.append(f"{row.where}: gives {row.file} a second, different caption. Keep one.")
        entry.caption = row.caption or None
        if row.sources and (pairs or _names_an_image(row.sources[0])):
            entry.sources = tuple(filter(None, (find(source, row.where) for source in row.sources)))


def _names_an_image(cell: str) -> bool:
    return Path(cell).suffix.lower() in IMAGE_SUFFIXES and "://" not in cell


def _sidecar_caption(entry: Entry, by_name: dict[str, Path], listing: Listing) -> str | None:
    stems = [stem for image in (entry.path, *entry.sources[:1]) for stem in (image.with_suffix(""), image)]
    names = (Path(f"{stem}{suffix}") for stem in stems for suffix in (".txt", ".caption"))
    path = next(filter(None, (_find(name, by_name) for name in names)), None)
    if path is None:
        return None
    try:
        text = read_text(path, _MAX_CAPTION_BYTES)
    except InputError as error:
        listing.problems.append(str(error))
        text = ""
    listing.caption_files[path] = sum(bool(line.strip()) for line in text.splitlines())
    return " ".join(text.split()) or None


def _apply_repeats(root: Path, entries: list[Entry], listing: Listing) -> None:
    counts: dict[str, int] = {}
    for entry in entries:
        folders = entry.path.relative_to(root.parent).parts[:-1]
        if match := next(filter(None, map(_KOHYA_FOLDER.fullmatch, reversed(folders))), None):
            entry.repeats, entry.folder_caption = int(match[1]), match[2]
            counts[match[0]] = counts.get(match[0], 0) + 1
    listing.notes += [
        f"{name}: {count} images, repeated {name.partition('_')[0]} times" for name, count in counts.items()
    ]
