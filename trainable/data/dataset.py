"""The checked examples of a sweep, split into training and validation. Everything here follows content, not paths."""

import hashlib
import math
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Protocol

from trainable.config import DataSettings
from trainable.data.folder import Entry, list_folder
from trainable.data.images import (
    DIGITS,
    UNREADABLE,
    Picture,
    bucket,
    digits,
    fit,
    open_image,
    read_bytes,
    size_and_pixels,
)
from trainable.errors import InputError, Problem, counted, first_few
from trainable.formats.buckets import fetch
from trainable.formats.files import digest
from trainable.registry.families import Family

FEWEST_HELD_OUT = 3  # that can show one recipe to be clearly better than another
_DEFAULT_MOST_HELD_OUT = 16
_TEMPLATE_SLOT = re.compile(r"[\[{](trigger(_word)?|name|filewords|subject)[\]}]", re.IGNORECASE)  # other trainers'


class ImageNeeds(Protocol):
    """What a model asks of its data."""

    @property
    def family(self) -> Family: ...

    @property
    def native_resolution(self) -> int: ...

    @property
    def size_multiple(self) -> int: ...


@dataclass(frozen=True, slots=True)
class Example:
    path: str
    content: str  # a digest of the image, and of its source if it has one
    caption: str
    size: tuple[int, int]  # width and height, as trained
    repeats: int = 1
    source: str | None = None
    pixels: str = ""  # a digest that copies in other formats share
    source_content: str = ""
    mask: "Example | None" = None  # white where the loss counts

    def picture(self, flip: bool = False, size: tuple[int, int] | None = None) -> Picture:
        """From the very bytes that `content` names, since what is made of them is cached under it."""
        paths = list(filter(None, (self.path, self.source)))
        if (contents := self._unchanged(paths) or self._unchanged([str(fetch(each)) for each in paths])) is None:
            message = (
                f"{self.path} has changed or gone since the sweep was planned. Once the folder is settled, run again."
            )
            raise InputError.at("data.path", message)
        image, *source = map(open_image, paths, contents)
        return fit(image, source[0] if source else None, size or self.size, flip)

    def _unchanged(self, paths: list[str]) -> list[bytes] | None:
        with suppress(FileNotFoundError):
            if content_digest(contents := list(map(read_bytes, paths))) == self.content:
                return contents
        return None


def content_digest(contents: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(contents)).hexdigest()[:32]


@dataclass(frozen=True)
class Dataset:
    training: list[Example]
    validation: list[Example]
    class_examples: list[Example]  # those that the user brought
    settings: DataSettings
    resolution: int
    notes: list[str]
    warnings: list[str]

    @cached_property
    def fingerprint(self) -> str:
        groups = (self.training, self.validation, self.class_examples)
        masks = [each.mask.content for group in groups for each in group if each.mask]
        return digest(
            [[(each.content, each.caption, each.size, each.repeats) for each in group] for group in groups], *masks
        )


def read_dataset(
    settings: DataSettings, model: ImageNeeds, seed: int, skip: tuple[Path, ...] = (), masked: bool = False
) -> Dataset:
    """Opens every image, and raises one error that names all the files with a fault. Paths are absolute."""
    reader = _Reader(settings, model, skip, masked)
    if reader.resolution % model.size_multiple:
        message = f"this model needs a multiple of {model.size_multiple}, and {reader.resolution} isn't one."
        raise InputError(Problem(message, "data.resolution"))
    examples = reader.read(settings.path, "data.path", settings.prompt)
    folder = (
        reader.read(settings.validation, "data.validation", settings.prompt)
        if isinstance(settings.validation, str)
        else []
    )
    has_class_folder = settings.class_path and Path(settings.class_path).exists()
    class_examples = (
        reader.read(str(settings.class_path), "data.class_path", settings.class_prompt) if has_class_folder else []
    )
    if reader.problems:
        raise InputError(*reader.problems)
    if masked:
        reader.warnings += _mask_warnings(examples + folder)

    held_out = {each.pixels for each in folder} or _choose_held_out(examples, settings.validation, seed)
    training = [each for each in examples if each.pixels not in held_out]
    validation = folder or list({each.pixels: each for each in examples if each.pixels in held_out}.values())
    if not training:
        message = "leaves no image to train on. Hold out fewer, or set it to 0 to score on the training images."
        raise InputError(Problem(message, "data.validation"))
    if folder and len(training) < len(examples):
        reader.warnings.append(
            f"{len(examples) - len(training)} images are also in the validation folder, and aren't trained on."
        )
    if not validation:
        validation = training[:_DEFAULT_MOST_HELD_OUT]
        reader.warnings.append(
            "validation is 0, so trials are scored on their training images: this rewards memorising."
        )
    return Dataset(training, validation, class_examples, settings, reader.resolution, reader.notes, reader.warnings)


def _mask_warnings(examples: list[Example]) -> list[str]:
    bare = [Path(each.path).name for each in examples if not each.mask]
    if len(bare) == len(examples):
        remedy = "Name the mask of a.jpg a-masklabel.png, a_mask.png or masks/a.png."
        raise InputError.at("data.path", f"holds no masks, which masked_loss needs. {remedy}")
    return [f"With no mask, the loss covers the whole of {first_few(bare)}."] if bare else []


def enough_to_hold_out(images: int) -> int | None:
    """A count that a verdict can rest on, or None if it would take over a third of the images."""
    return max(FEWEST_HELD_OUT, min(4, images // 4), _a_tenth(images)) if images >= 3 * FEWEST_HELD_OUT else None


def _a_tenth(images: int) -> int:
    return min(max(1, round(images / 10)), _DEFAULT_MOST_HELD_OUT)


def _choose_held_out(examples: list[Example], wanted: float | str | None, seed: int) -> set[str]:
    shuffled = sorted(examples, key=lambda each: digest(seed, each.content))
    contents = list(dict.fromkeys(each.pixels for each in shuffled))
    if not isinstance(wanted, float):
        count = _a_tenth(len(contents))
    elif 0 < wanted < 1:
        count = max(1, round(len(contents) * wanted))
    elif wanted >= 0 and wanted.is_integer():
        count = int(wanted)
    else:
        raise InputError(Problem(f"{wanted} is neither a share under 1, a count, nor a folder.", "data.validation"))
    return set(contents[:count])


class _Reader:
    def __init__(self, settings: DataSettings, model: ImageNeeds, skip: tuple[Path, ...], masked: bool) -> None:
        self.settings, self.model, self.masked = settings, model, masked
        self.resolution = settings.resolution or model.native_resolution
        self.skip = (
            *skip,
            *(Path(name) for name in (settings.validation, settings.class_path) if isinstance(name, str)),
        )
        self.problems: list[Problem] = []
        self.notes: list[str] = []
        self.warnings: list[str] = []

    def read(self, path: str, key: str, prompt: str | None) -> list[Example]:
        edits = self.model.family.edits
        if path == DIGITS:
            entries = [Entry(Path(DIGITS, str(n)), folder_caption="a handwritten digit") for n in range(len(digits()))]
            faults, strays = [], []
        elif Path(path).is_dir():
            listing = list_folder(Path(path), edits, self.skip, self.masked)
            entries, faults = listing.entries, listing.problems
            self.notes += listing.notes
            strays = listing.warnings
        else:
            kind = "is a file, not a folder of images" if Path(path).exists() else "doesn't exist"
            self.problems.append(Problem(f"{path} {kind}. Relative paths start at the sweep file's folder.", key))
            return []
        if not entries and key != "data.class_path":
            faults.append(f"{path} holds no images.")
        if edits and (lonely := [entry for entry in entries if not entry.source]):
            faults.append(
                f"{lonely[0].path} has no source image, which an edit model needs. Use source/ and target/ folders."
            )
        if not edits and any(entry.source for entry in entries):
            faults.append(
                f"{path} holds source and target pairs, but this model can't see a source. Use an edit model; "
                "if it is a single file of one, name its pipeline as base_model."
            )

        with ThreadPoolExecutor(4) as pool:
            opened = list(pool.map(self._open, entries))
        faults += [result for result in opened if isinstance(result, str)]
        captions = self._captions(entries, key, prompt, faults)
        self.warnings += strays
        # What wasn't read is often the cause of what is missing.
        self.problems += [Problem(fault, key) for fault in (faults and [*faults, *strays])]
        examples = [
            replace(each, caption=caption)
            for each, caption in zip(opened, captions, strict=True)
            if isinstance(each, Example)
        ]
        return sorted(examples, key=lambda each: (each.content, each.caption))

    def _captions(self, entries: list[Entry], key: str, prompt: str | None, faults: list[str]) -> list[str]:
        if not self.model.family.reads_text:
            return [""] * len(entries)
        bare = [entry for entry in entries if not entry.caption]
        if lacking := [entry.path.name for entry in bare if prompt is None and not entry.folder_caption]:
            prompt_key = "data.class_prompt" if key == "data.class_path" else "data.prompt"
            faults.append(
                f"{len(lacking)} images have no caption ({', '.join(lacking[:5])}). "
                f"Add .txt files, or set {prompt_key}."
            )
        elif key == "data.path":
            stand_in = repr(prompt) if prompt is not None else "their folder's name"
            self.notes.append(
                f"{len(entries) - len(bare)} with a caption"
                + (f", {len(bare)} without, which use {stand_in}" if bare else "")
            )
        captions = [entry.caption or (entry.folder_caption or "" if prompt is None else prompt) for entry in entries]
        if slots := [found[0] for found in map(_TEMPLATE_SLOT.search, captions) if found]:
            self.warnings.append(
                f"{slots[0]} is trained as it is written, in {counted(len(slots), 'caption')}: nothing is put in its "
                "place. Replace it with your trigger word."
            )
        return captions

    def _open(self, entry: Entry) -> Example | str:
        contents, sizes, pixels = [], [], []
        for path in map(str, filter(None, (entry.path, entry.source))):
            try:
                contents.append(read_bytes(path))
                size, seen = size_and_pixels(path, contents[-1])
            except UNREADABLE as error:
                return f"{path} can't be read as an image ({error}). Remove it, or save it again as PNG or JPEG."
            sizes.append(size)
            pixels.append(seen)
        size = (self.resolution, self.resolution)
        if self.settings.aspect_buckets:
            size = bucket(*sizes[0], self.resolution, self.model.size_multiple)
        source = str(entry.source) if entry.source else None
        example = Example(
            str(entry.path), content_digest(contents), "", size, entry.repeats, source, content_digest(pixels)
        )
        example = replace(example, source_content=content_digest(contents[1:])) if source else example
        return self._with_mask(example, entry.mask, sizes[0]) if entry.mask else example

    def _with_mask(self, example: Example, path: Path, shape: tuple[int, int]) -> Example | str:
        if isinstance(mask := self._open(Entry(path)), str):
            return mask
        seen = (mask := replace(mask, size=example.size)).picture()
        height, width = seen.original_size
        if not math.isclose(width / height, shape[0] / shape[1], rel_tol=0.02):
            return f"{path} is {width} × {height}, and its picture {shape[0]} × {shape[1]}. Give it the same shape."
        if not seen.image.convert("L").getbbox():
            return f"{path} is black wherever its picture is trained on. Paint what should be learned white."
        return replace(example, mask=mask)
