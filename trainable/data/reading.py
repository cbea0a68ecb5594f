"""From a folder, or what unpacks to one, to checked examples."""

import math
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from trainable.config import DataFolder, DataSettings
from trainable.data.clip_reading import USUAL_FRAMES, ClipAccount, ClipTooShortError, is_a_clip, open_clip
from trainable.data.clips import ClipLimitError
from trainable.data.example import Example, LaterSource, content_digest
from trainable.data.flaws import Glance, flaws_in, glance_at
from trainable.data.folder import Entry, Listing, list_folder, subjects_of
from trainable.data.hub_datasets import is_address
from trainable.data.images import (
    DIGITS,
    UNREADABLE,
    bucket,
    digits,
    read_bytes,
    thumbnail_of,
)
from trainable.data.unpacking import as_folder
from trainable.data.words import has_the_phrase
from trainable.errors import InputError, Problem
from trainable.phrases import counted, first_few
from trainable.registry.families import Family

TRIGGER_SLOT = re.compile(r"[\[{](trigger(_word)?|name)[\]}]", re.IGNORECASE)
_TEMPLATE_SLOT = re.compile(r"[\[{](trigger(_word)?|name|filewords|subject)[\]}]", re.IGNORECASE)  # other trainers'


class ImageNeeds(Protocol):
    """What a model asks of its data."""

    @property
    def family(self) -> Family: ...

    @property
    def native_resolution(self) -> int: ...

    @property
    def size_multiple(self) -> int: ...

    @property
    def frames_a_second(self) -> int: ...


class MaskUses(NamedTuple):
    """What a sweep wants the data's masks for."""

    for_the_loss: bool = False
    for_the_judge: bool = False


class FolderReader:
    """Makes examples of folders, and gathers every problem and warning on the way."""

    def __init__(self, settings: DataSettings, model: ImageNeeds, skip: tuple[Path, ...], masks: MaskUses) -> None:
        self.settings, self.model, self.masks = settings, model, masks
        self.resolution = settings.resolution or model.native_resolution
        self.frames = settings.frames or USUAL_FRAMES  # of each piece of a clip
        self.skip = (*skip, *settings.folders_read_apart)
        self.problems: list[Problem] = []
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self.thumbnails: dict[str, np.ndarray] = {}  # by the digest of their pixels
        self.origins: dict[Path, str] = {}
        self._glances: dict[str, Glance] = {}  # by path

    def read(self, source: DataFolder, key: str) -> list[Example]:
        """Its faults go to `problems`."""
        if source.path == DIGITS:
            entries = [Entry(Path(DIGITS, str(n)), folder_caption="a handwritten digit") for n in range(len(digits()))]
            return self._examples(Listing(entries), source, key)
        try:
            folder, origin, warnings = as_folder(source.path, self.settings, self.skip)
        except InputError as error:
            self.problems += [Problem(message, own_key or key) for message, own_key in error.problems]
            return []
        if not folder.is_dir():
            self.problems.append(Problem(_not_a_folder(source.path, folder), key))
            return []
        edits, column, clips = self.model.family.edits, self.settings.caption_column, self.model.frames_a_second > 0
        listing = list_folder(folder, edits, self.skip, any(self.masks), column, clips)
        listing.warnings += warnings
        if folder != Path(source.path):
            self.origins[folder] = origin
        return self._examples(listing, source, key, folder)

    def with_their_doubts(self, examples: list[Example]) -> list[Example]:
        """These examples, each with what seems wrong with it as one photo of this set."""
        paths = {example.path for example in examples if not example.path.startswith(DIGITS)}
        flaws = flaws_in({path: glance for path, glance in self._glances.items() if path in paths})
        return [replace(example, doubts=flaws.get(example.path, ())) for example in examples]

    def _examples(self, listing: Listing, source: DataFolder, key: str, folder: Path | None = None) -> list[Example]:
        path, edits, faults = source.path, self.model.family.edits, listing.problems
        entries = [replace(each, repeats=source.repeats or each.repeats) for each in listing.entries]
        self.notes += [] if source.repeats else listing.notes

        def as_named(message: str) -> str:
            return message.replace(str(folder), path) if folder else message

        warnings = list(map(as_named, listing.warnings))
        if not entries and key != "data.class_path":
            faults.append(f"{path} holds no images.")
        if edits and (lonely := [entry for entry in entries if not entry.sources]):
            faults.append(
                f"{lonely[0].path} has no source image, which an edit model needs. Use source/ and target/ folders."
            )
        if not edits and any(entry.sources for entry in entries):
            faults.append(
                f"{path} holds source and target pairs, but this model can't see a source. Use an edit model; "
                "if it is a single file of one, name its pipeline as base_model."
            )
        most = self.model.family.most_sources
        if edits and (crowded := next((entry for entry in entries if len(entry.sources) > most), None)):
            takes = f"{self.model.family.title} takes {most} at most"
            faults.append(f"{crowded.path} has {len(crowded.sources)} source images, and {takes}. Remove the others.")

        account = ClipAccount(self.frames, self.model.frames_a_second)
        with ThreadPoolExecutor(4) as pool:
            opened = list(pool.map(lambda entry: self._open_any(entry, account), entries))
        faults += [result for result in opened if isinstance(result, str)]
        captions = self._captions(entries, source, key, faults)
        self.notes += account.notes()
        self.warnings += warnings
        # What wasn't read is often the cause of what is missing.
        self.problems += [Problem(fault, key) for fault in (faults and [*map(as_named, faults), *warnings])]
        examples = [
            replace(example, caption=caption, subject=subject)
            for pieces, caption, subject in zip(opened, captions, self._subjects(entries, source), strict=True)
            if not isinstance(pieces, str)
            for example in pieces
        ]
        return sorted(examples, key=lambda each: (each.content, each.caption))

    def _subjects(self, entries: list[Entry], source: DataFolder) -> list[str]:
        if self.model.family.reads_text and source.prompt is not None:
            return [source.prompt] * len(entries)
        if self.model.family.reads_text and not self.settings.trigger_word:
            return subjects_of(entries)
        return [""] * len(entries)

    def _captions(self, entries: list[Entry], source: DataFolder, key: str, faults: list[str]) -> list[str]:
        if not self.model.family.reads_text:
            return [""] * len(entries)
        trigger = None if key == "data.class_path" else self.settings.trigger_word
        bare, prompt = (
            [entry for entry in entries if not entry.caption],
            trigger if source.prompt is None else source.prompt,
        )
        if lacking := [entry.path.name for entry in bare if prompt is None and not entry.folder_caption]:
            prompt_key = "data.class_prompt" if key == "data.class_path" else "data.prompt"
            faults.append(
                f"There is no caption for {counted(len(lacking), 'image')} ({first_few(lacking)}). "
                f"Add .txt files or fill in their rows, or set {prompt_key}."
            )
        elif key in self.settings.sources:
            stand_in = repr(prompt) if prompt is not None else "their folder's name"
            repeats = f", repeated {source.repeats} times" if source.repeats else ""
            self.notes.append(
                (f"{Path(source.path).name}{repeats}: " if self.settings.folders else "")
                + f"{len(entries) - len(bare)} with a caption"
                + (f", {len(bare)} without, which use {stand_in}" if bare else "")
            )
        captions = [entry.caption or (entry.folder_caption or "" if prompt is None else prompt) for entry in entries]
        captions = [_with_trigger(each, trigger) for each in captions] if trigger else captions
        if slots := [found[0] for found in map(_TEMPLATE_SLOT.search, captions) if found]:
            self.warnings.append(
                f"{slots[0]} is trained as it is written, in {counted(len(slots), 'caption')}: nothing is put in its "
                "place. Set data.trigger_word, or replace it."
            )
        return captions

    def _open_any(self, entry: Entry, account: ClipAccount) -> list[Example] | str:
        """A file's examples, or what is wrong with it."""
        if account.rate and is_a_clip(entry.path):
            return self._open_clip(entry, account)
        opened = self._open(entry)
        return opened if isinstance(opened, str) else [opened]

    def _open_clip(self, entry: Entry, account: ClipAccount) -> list[Example] | str:
        """All pieces of a clip count as one image in the split, so that none of a held-out clip is trained on."""
        try:
            clip = open_clip(entry.path, account.rate)
            pieces = clip.pieces(self.frames)
        except ClipTooShortError as error:
            return str(error)
        except ClipLimitError as error:
            return f"{entry.path} {error}"
        except (ValueError, OSError) as error:
            return f"{entry.path} can't be read as a clip ({error}). Remove it, or save it again as MP4."
        account.add(clip, len(pieces))
        content, shape = content_digest([clip.content]), clip.timeline.first_frame.size
        if (thumbnail := thumbnail_of(clip.timeline.first_frame)) is not None:
            self.thumbnails[content] = thumbnail
        whole = Example(str(entry.path), content, "", self._size_for(shape), entry.repeats, pixels=content)
        whole = replace(whole, smaller_sizes=self._smaller_sizes_for(shape))
        if isinstance(masked := self._with_its_mask(whole, entry, shape), str):
            return masked
        return [replace(masked, frame_numbers=piece, rate=account.rate) for piece in pieces]

    def _size_for(self, shape: tuple[int, int], resolution: int | None = None) -> tuple[int, int]:
        side = resolution or self.resolution
        return bucket(*shape, side, self.model.size_multiple) if self.settings.aspect_buckets else (side, side)

    def _smaller_sizes_for(self, shape: tuple[int, int]) -> tuple[tuple[int, int], ...]:
        return tuple(self._size_for(shape, side) for side in self.settings.lower_resolutions)

    def _open(self, entry: Entry) -> Example | str:
        contents, looks = [], []
        for path in map(str, (entry.path, *entry.sources)):
            try:
                contents.append(read_bytes(path))
                looks.append(glance_at(path, contents[-1], self._size_for))
            except UNREADABLE as error:
                return f"{path} can't be read as an image ({error}). Remove it, or save it again as PNG or JPEG."
        size = self._size_for(looks[0].size)
        source = str(entry.sources[0]) if entry.sources else None
        pixels = content_digest(look.pixels for look in looks)
        if looks[0].thumbnail is not None:
            self.thumbnails[pixels] = looks[0].thumbnail
        example = Example(str(entry.path), content_digest(contents), "", size, entry.repeats, source, pixels)
        example = replace(example, smaller_sizes=self._smaller_sizes_for(looks[0].size))
        # Pairs may well share a target, with other sources.
        self._glances[example.path] = looks[0]._replace(pixels=pixels.encode(), thumbnail=None) if source else looks[0]
        if source:
            sizes = (bucket(*look.size, self.resolution, self.model.size_multiple) for look in looks[2:])
            later_sources = tuple(map(LaterSource, map(str, entry.sources[1:]), sizes))
            example = replace(example, source_content=content_digest(contents[1:]), later_sources=later_sources)
        return self._with_its_mask(example, entry, looks[0].size)

    def _with_its_mask(self, example: Example, entry: Entry, shape: tuple[int, int]) -> Example | str:
        if entry.mask is None:
            return example
        if isinstance(mask := self._open_mask(example, entry.mask, shape), str):
            return mask
        return replace(example, mask=mask if self.masks.for_the_loss else None, subject_mask=mask)

    def _open_mask(self, example: Example, path: Path, shape: tuple[int, int]) -> Example | str:
        if isinstance(mask := self._open(Entry(path)), str):
            return mask
        seen = (mask := replace(mask, size=example.size)).picture()
        height, width = seen.original_size
        if not math.isclose(width / height, shape[0] / shape[1], rel_tol=0.02):
            return f"{path} is {width} × {height}, and its picture {shape[0]} × {shape[1]}. Give it the same shape."
        if not seen.image.convert("L").getbbox():
            return f"{path} is black wherever its picture is trained on. Paint what should be learned white."
        return mask


def holds_pairs(settings: DataSettings, skip: tuple[Path, ...] = ()) -> bool:
    """Whether any of the data has source images. Its faults are left for `FolderReader` to name."""
    skip = (*skip, *settings.folders_read_apart)
    for source in settings.sources.values():
        with suppress(InputError):
            folder = as_folder(source.path, settings, skip).folder
            if folder.is_dir() and any(entry.sources for entry in list_folder(folder, skip=skip).entries):
                return True
    return False


def _with_trigger(caption: str, trigger: str) -> str:
    caption = TRIGGER_SLOT.sub(lambda _: trigger, caption)
    return caption if has_the_phrase(caption, trigger) else f"{trigger} {caption}".strip()


def _not_a_folder(name: str, path: Path) -> str:
    if path.exists():
        return f"{name} is a file, and neither a zip nor parquet. Name a folder of images."
    if is_address(name):
        return f"{name} doesn't exist in that data set."
    hub = "A data set on the Hub is written hf://datasets/OWNER/NAME."
    return f"{name} doesn't exist. Relative paths start at the sweep file's folder. {hub}"
