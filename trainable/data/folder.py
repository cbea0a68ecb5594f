"""Finding the images in a folder, with their captions, masks, repeats and edit sources. It checks no image."""

import os
import re
import shutil
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from PIL import Image

from trainable.data import metadata
from trainable.data.clip_companions import companion_warnings
from trainable.data.clip_reading import is_a_clip
from trainable.data.clips import VIDEO_SUFFIXES
from trainable.data.masks import (
    moving_mask_warnings,
    named_masks,
    unnamed_mask_warnings,
    unnamed_masks,
    unused_mask_warnings,
)
from trainable.data.own_output import own_output_in
from trainable.data.unused_files import unread_file_warnings, without_class_images
from trainable.data.words import invented_words
from trainable.errors import InputError
from trainable.formats.text_files import read_text
from trainable.phrases import counted, first_few

MAX_FILES = 1_000_000
MAX_UNPACKED_BYTES = 100 * 2**30
_MAX_CAPTION_BYTES = 2**16

_PILLOW_FORMATS = ("JPEG", "JPEG2000", "PNG", "WEBP", "AVIF", "BMP", "GIF", "TIFF", "TGA", "PPM", "QOI")
_PILLOW_SUFFIXES = {suffix for suffix, format in Image.registered_extensions().items() if format in _PILLOW_FORMATS}
# Formats that Pillow can't read are listed too, so that they are reported instead of passed over.
IMAGE_SUFFIXES = _PILLOW_SUFFIXES | {".heic", ".heif", ".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw"}
_CAPTION_SUFFIXES = (".txt", ".caption")

_HIDDEN_FOLDERS = (".", "__MACOSX", "@eaDir")  # how their names begin; the last holds a Synology's thumbnails
_PAIR_FOLDER = re.compile(r"target|source([ _-]?\d)?")
_KOHYA_FOLDER = re.compile(r"(?P<repeats>[1-9]\d{0,2})_(?P<name>.+)")  # three digits at most: 2024_holiday is a date


@dataclass
class Entry:
    """An image file, with what its folder and its neighbours say of it."""

    path: Path
    caption: str | None = None
    folder_caption: str | None = None  # `cat`, in a kohya folder named 10_cat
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
    caption_files: dict[Path, int] = field(default_factory=dict)  # those that were read, each with its count of lines


def list_folder(
    root: Path,
    pairs: bool = False,
    skip: tuple[Path, ...] = (),
    masked: bool = False,
    caption_column: str | None = None,
    clips: bool = False,
) -> Listing:
    """Lists what a folder has to train on, outside the subfolders in `skip`.

    `pairs` says that the model edits, so that a `source` column names images and not, say, websites. `masked` says that
    masks are wanted, and `clips` that the model makes video, so that video files are listed too.
    """
    lister = _FolderLister(root, files_under(root, skip), pairs, masked, clips)
    lister.find_pictures_and_named_masks()
    lister.pair_sources_with_targets()
    lister.read_metadata_files(caption_column)
    lister.read_caption_files()
    if not pairs:
        lister.set_unnamed_masks_apart()
    lister.read_kohya_folder_names()
    return lister.finish()


def subjects_of(entries: Sequence[Entry]) -> list[str]:
    """Gives each picture's subject, which is the name of its kohya folder, or "".

    A folder's name counts where it is the caption, or where the folders have different trigger words. `10_closeups`,
    with a caption for each picture, is no subject.
    """
    names = {entry.folder_caption or "" for entry in entries}
    trigger_words = {frozenset(invented_words(name)) for name in names}
    folders_are_subjects = len(trigger_words) > 1 and all(trigger_words)

    def subject_of(entry: Entry) -> str:
        if entry.caption and not folders_are_subjects:
            return ""
        return entry.folder_caption or ""

    return [subject_of(entry) for entry in entries]


def files_under(root: Path, skip: tuple[Path, ...]) -> list[Path]:
    """Lists the files in a folder and its subfolders, but for hidden ones and diffsweep's own."""
    files: list[Path] = []
    passed_over = {path.resolve() for path in skip} - {root.resolve()}
    for folder, subfolders, names in os.walk(root, onerror=_refuse_unlistable, followlinks=True):
        real_folder = Path(folder).resolve()
        if real_folder in passed_over:
            subfolders.clear()
            continue
        passed_over.add(real_folder)  # a link may lead back to it
        ours = own_output_in(Path(folder), subfolders)
        subfolders[:] = sorted(name for name in set(subfolders) - ours if not name.startswith(_HIDDEN_FOLDERS))
        files += [Path(folder, name) for name in sorted(set(names) - ours) if not name.startswith(".")]
        if len(files) > MAX_FILES:
            raise InputError(f"{root}: holds over {MAX_FILES:,} files, which is the limit. Name a smaller folder.")
    return files


def check_size(packed: Path | str, files: int, size: int, into: Path | None = None) -> None:
    """Refuses to unpack or download data that is past the limits, or that the disk of `into` has no room for."""
    if files > MAX_FILES or size > MAX_UNPACKED_BYTES:
        limits = f"{MAX_FILES:,} files or {MAX_UNPACKED_BYTES // 2**30} GiB"
        raise InputError(f"{packed} holds over {limits}, which is the limit. Name a smaller part of it.")
    if into and size > shutil.disk_usage(into).free:
        remedy = "Free some space, or set XDG_CACHE_HOME to a folder on a larger disk."
        raise InputError(f"{packed} takes {size / 2**30:.1f} GiB unpacked, more than is free. {remedy}")


class _FolderLister:
    """The steps of `list_folder`. Each adds to what is known of the folder's pictures."""

    def __init__(self, root: Path, files: list[Path], pairs: bool, masked: bool, clips: bool) -> None:
        self.root = root
        self.files = files
        self.pairs = pairs
        self.masked = masked
        self.suffixes = IMAGE_SUFFIXES | VIDEO_SUFFIXES if clips else IMAGE_SUFFIXES
        self.images = [path for path in files if path.suffix.lower() in self.suffixes]
        # For a model that makes no video, an animated image is just its first frame.
        self.clips = set(filter(is_a_clip, self.images)) if clips else set()
        self.entries: dict[Path, Entry] = {}
        self.listing = Listing()
        self._by_name = {_loose_name(path): path for path in files} | {str(path): path for path in files}

    def find_pictures_and_named_masks(self) -> None:
        masks, cut_outs, warnings = named_masks(self.root, self.images)
        moving = [mask for mask in masks if mask in self.clips]
        still = {mask: picture for mask, picture in masks.items() if mask not in moving}
        mask_of = {picture: mask for mask, picture in still.items() if picture} if self.masked else {}
        warnings += moving_mask_warnings(self.root, moving)
        warnings += unused_mask_warnings(self.root, still.keys() - mask_of.values(), self.masked)

        set_apart = {*masks, *cut_outs}
        pictures = [path for path in self.images if path not in set_apart]
        for path in without_class_images(self.root, pictures, warnings):
            self.entries[path] = Entry(path, mask=mask_of.get(path))
        self.listing.warnings += warnings

    def pair_sources_with_targets(self) -> None:
        """Gives each picture in `target/` its namesakes in `source/`, `source2/` and so on."""
        folders: dict[str, dict[str, Path]] = defaultdict(dict)
        for path in self.entries:
            folder, *inside = path.relative_to(self.root).parts
            if inside and _PAIR_FOLDER.fullmatch(folder.lower()):
                name = _loose_name(Path(*inside).with_suffix(""))
                folders[folder.lower()][name] = path
        targets = folders.pop("target", None)
        if not targets:
            return
        for folder in sorted(folders, key=lambda folder: re.sub(r"\D", "", folder)):  # by number, and `source` first
            sources = folders[folder]
            self._report_unpaired(sources, targets, "target")
            self._report_unpaired(targets, sources, folder)
            for name, target in targets.items():
                if name in sources:
                    self.entries[target].sources += (sources[name],)

    def read_metadata_files(self, caption_column: str | None) -> None:
        for path in filter(metadata.is_metadata, self.files):
            try:
                self._read_metadata_file(path, caption_column)
            except InputError as error:
                self.listing.problems.append(str(error))

    def read_caption_files(self) -> None:
        for entry in self.entries.values():
            if not entry.caption and (path := self._caption_file_of(entry)):
                entry.caption = self._read_caption_file(path)

    def set_unnamed_masks_apart(self) -> None:
        uncaptioned = [path for path, entry in self.entries.items() if not entry.caption]
        stills = [path for path in uncaptioned if path not in self.clips]  # a clip may just fade in from black
        masks = unnamed_masks(self.root, self.entries, stills)
        for mask, picture in masks.items():
            del self.entries[mask]
            if self.masked and self.entries[picture].mask is None:
                self.entries[picture].mask = mask
        self.listing.warnings += unnamed_mask_warnings(self.root, masks)

    def read_kohya_folder_names(self) -> None:
        """Gives each picture the repeats and the caption of the innermost folder that is named like 10_cat."""
        counts: Counter[tuple[str, int]] = Counter()
        for entry in self.entries.values():
            folders = entry.path.relative_to(self.root.parent).parts[:-1]  # the root's own name counts too
            for folder in reversed(folders):
                if found := _KOHYA_FOLDER.fullmatch(folder):
                    entry.repeats = int(found["repeats"])
                    entry.folder_caption = found["name"]
                    counts[folder, entry.repeats] += 1
                    break
        for (folder, repeats), images in counts.items():
            self.listing.notes.append(f"{folder}: {counted(images, 'image')}, repeated {counted(repeats, 'time')}")

    def finish(self) -> Listing:
        """Drops the pictures that are only others' sources, and warns of the files that went unread."""
        listing = self.listing
        sources = {source for entry in self.entries.values() for source in entry.sources}
        listing.entries = [entry for entry in self.entries.values() if entry.sources or entry.path not in sources]
        listing.warnings += unread_file_warnings(self.root, self._unread_files())
        trained_on = [entry.path for entry in listing.entries]
        listing.warnings += companion_warnings(self.root, trained_on, self.clips.intersection(trained_on))
        joined = [path.name for path, lines in listing.caption_files.items() if lines > 1]
        if joined:
            listing.warnings.append(
                f"Several lines in a caption file are joined into one caption: {first_few(joined)}."
            )
        return listing

    def _find(self, typed: Path) -> Path | None:
        return self._by_name.get(str(typed)) or self._by_name.get(_loose_name(typed))

    def _report_unpaired(self, pictures: dict[str, Path], partners: dict[str, Path], partners_folder: str) -> None:
        for name, path in pictures.items():
            if name not in partners:
                self.listing.problems.append(f"{path}: has no image of the same name in {partners_folder}/.")

    def _read_metadata_file(self, path: Path, caption_column: str | None) -> None:
        problems, warnings = self.listing.problems, self.listing.warnings
        problems_before = len(problems)
        rows = metadata.read_metadata(path, problems, caption_column)
        if not rows and len(problems) == problems_before:
            warnings.append(f"{path} gives no captions: it has no rows.")
        if rows and not any(row.caption or row.sources for row in rows):
            warnings.append(f"{path} gives no captions: the caption of every row is empty.")
        for row in rows:
            self._apply_row(row, path.parent)

    def _apply_row(self, row: metadata.MetadataRow, folder: Path) -> None:
        image = self._picture_named(row.file, folder, row.where)
        if image is None:
            return
        entry = self.entries[image]
        if entry.caption and entry.caption != row.caption:
            self.listing.problems.append(f"{row.where}: gives {row.file} a second, different caption. Keep one.")
        entry.caption = row.caption or None
        if row.sources and (self.pairs or _names_an_image(row.sources[0])):
            sources = [self._picture_named(name, folder, row.where) for name in row.sources]
            entry.sources = tuple(source for source in sources if source)

    def _picture_named(self, name: str, folder: Path, where: str) -> Path | None:
        """The picture that a row of metadata names. An image that was left out, such as a mask, is no mistake."""
        found = self._find(folder / name)
        if found in self.entries:
            return found
        if found is None or found.suffix.lower() not in self.suffixes:
            self.listing.problems.append(f"{where}: names {name!r}, which isn't an image in {folder}.")
        return None

    def _caption_file_of(self, entry: Entry) -> Path | None:
        """Looks for a.txt, a.caption, a.png.txt or a.png.caption: beside the picture, then beside its first source."""
        for image in (entry.path, *entry.sources[:1]):
            for stem in (image.with_suffix(""), image):
                for suffix in _CAPTION_SUFFIXES:
                    if found := self._find(Path(f"{stem}{suffix}")):
                        return found
        return None

    def _read_caption_file(self, path: Path) -> str | None:
        try:
            text = read_text(path, _MAX_CAPTION_BYTES)
        except InputError as error:
            self.listing.problems.append(str(error))
            text = ""
        self.listing.caption_files[path] = len([line for line in text.splitlines() if line.strip()])
        return " ".join(text.split()) or None

    def _unread_files(self) -> list[Path]:
        captions_of_the_left_out = [path.with_suffix(".txt") for path in self.images if path not in self.entries]
        accounted_for = {*self.images, *self.listing.caption_files, *captions_of_the_left_out}
        return [path for path in self.files if path not in accounted_for and not metadata.is_metadata(path)]


def _refuse_unlistable(error: OSError) -> None:
    raise InputError(f"{error.filename}: can't be listed ({error.strerror}).")


def _loose_name(path: Path) -> str:
    """A path in a form that ignores letter case, as Windows does, and how an accent is encoded, as macOS does."""
    with_slashes = os.path.normpath(str(path).replace("\\", "/"))
    return unicodedata.normalize("NFC", with_slashes).casefold()


def _names_an_image(cell: str) -> bool:
    return Path(cell).suffix.lower() in IMAGE_SUFFIXES and "://" not in cell
