"""From a folder, or what unpacks to one, to checked examples with their captions."""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from trainable.config import DataFolder, DataSettings
from trainable.data.clip_reading import USUAL_FRAMES, ClipTally
from trainable.data.example import Example, in_order_of_content
from trainable.data.flaws import flaws_in
from trainable.data.folder import Entry, Listing, list_folder, subjects_of
from trainable.data.hub_datasets import is_address
from trainable.data.images import DIGITS, digits
from trainable.data.opening import EntryOpener, ImageNeeds, MaskUses, UnusableFileError
from trainable.data.unpacking import as_folder
from trainable.data.words import has_the_phrase
from trainable.errors import InputError, Problem
from trainable.phrases import counted, first_few

TRIGGER_SLOT = re.compile(r"[\[{](trigger(_word)?|name)[\]}]", re.IGNORECASE)
# Other trainers fill in these too.
_ANY_SLOT = re.compile(r"[\[{](trigger(_word)?|name|filewords|subject)[\]}]", re.IGNORECASE)
CLASS_KEY = "data.class_path"
_THREADS = 4


class FolderReader:
    """Makes examples of folders, and gathers every problem, warning and note on the way."""

    def __init__(self, settings: DataSettings, model: ImageNeeds, skip: tuple[Path, ...], mask_uses: MaskUses) -> None:
        self.settings = settings
        self.model = model
        self.skip = (*skip, *settings.folders_read_apart)
        self.wants_masks = mask_uses.for_the_loss or mask_uses.for_the_judge
        self.opener = EntryOpener(settings, model, mask_uses)
        self.problems: list[Problem] = []
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self.origins: dict[Path, str] = {}  # what each folder was unpacked or downloaded from

    def read(self, data: DataFolder, key: str) -> list[Example]:
        """Returns the sound examples of a folder. `key` names it in the sweep file, and goes with its problems."""
        if data.path == DIGITS:
            return self._examples(_listing_of_digits(), data, key, Path(DIGITS))
        try:
            folder, origin, unpacking_warnings = as_folder(data.path, self.settings, self.skip)
        except InputError as error:
            self.problems += [Problem(problem.message, problem.key or key) for problem in error.problems]
            return []
        if not folder.is_dir():
            self.problems.append(Problem(_why_it_is_no_folder(data.path, folder), key))
            return []
        if folder != Path(data.path):
            self.origins[folder] = origin
        listing = list_folder(
            folder,
            pairs=self.model.family.edits,
            skip=self.skip,
            masked=self.wants_masks,
            caption_column=self.settings.caption_column,
            clips=self.model.frames_a_second > 0,
        )
        listing.warnings += unpacking_warnings
        return self._examples(listing, data, key, folder)

    def with_their_doubts(self, examples: list[Example]) -> list[Example]:
        """Gives each example its doubts, some of which come from comparing it with the others here."""
        paths = {example.path for example in examples if not example.path.startswith(DIGITS)}
        doubts = flaws_in({path: glance for path, glance in self.opener.glances.items() if path in paths})
        return [replace(example, doubts=doubts.get(example.path, ())) for example in examples]

    def _examples(self, listing: Listing, data: DataFolder, key: str, folder: Path) -> list[Example]:
        entries = listing.entries
        if data.repeats:
            entries = [replace(entry, repeats=data.repeats) for entry in entries]
        else:
            self.notes += listing.notes

        problems = list(listing.problems)
        if not entries and key != CLASS_KEY:  # the base model draws any class images that are lacking
            problems.append(f"{data.path} holds no images.")
        problems += self._problems_with_pairs(entries, data)
        tally = ClipTally(self.settings.frames or USUAL_FRAMES, self.model.frames_a_second)
        opened = self._open_all(entries, tally, problems)
        captions = self._captions(entries, data, key, problems)
        subjects = self._subjects(entries, data)
        self.notes += tally.notes()

        def as_typed(message: str) -> str:
            """Names a file by the user's zip or address, and not by the cache that it was unpacked to."""
            return message.replace(str(folder), data.path)

        self.warnings += map(as_typed, listing.warnings)
        if problems:  # with the warnings, since what wasn't read is often the cause of what is missing
            self.problems += [Problem(as_typed(message), key) for message in problems + listing.warnings]

        examples = []
        for of_an_entry, caption, subject in zip(opened, captions, subjects, strict=True):
            examples += [replace(example, caption=caption, subject=subject) for example in of_an_entry]
        return in_order_of_content(examples)

    def _problems_with_pairs(self, entries: list[Entry], data: DataFolder) -> Iterator[str]:
        family = self.model.family
        if not family.edits:
            if any(entry.sources for entry in entries):
                yield (
                    f"{data.path} holds source and target pairs, but this model can't see a source. Use an edit model; "
                    "if it is a single file of one, name its pipeline as base_model."
                )
            return
        unpaired = [entry for entry in entries if not entry.sources]
        if unpaired:
            yield f"{unpaired[0].path} has no source image, which an edit model needs. Use source/ and target/ folders."
        with_too_many = [entry for entry in entries if len(entry.sources) > family.most_sources]
        if with_too_many:
            first = with_too_many[0]
            limit = f"{family.title} takes {family.most_sources} at most"
            yield f"{first.path} has {len(first.sources)} source images, and {limit}. Remove the others."

    def _open_all(self, entries: list[Entry], tally: ClipTally, problems: list[str]) -> list[list[Example]]:
        """Gives the examples of each entry. One that can't be used has none, and adds a problem."""

        def examples_and_problems(entry: Entry) -> tuple[list[Example], list[str]]:
            try:
                return self.opener.examples_of(entry, tally), []
            except UnusableFileError as error:
                return [], [str(error)]

        opened = []
        with ThreadPoolExecutor(_THREADS) as pool:
            for examples, its_problems in pool.map(examples_and_problems, entries):
                opened.append(examples)
                problems += its_problems
        return opened

    def _subjects(self, entries: list[Entry], data: DataFolder) -> list[str]:
        if self.model.family.reads_text:
            if data.prompt is not None:
                return [data.prompt] * len(entries)
            if not self.settings.trigger_word:
                return subjects_of(entries)
        return [""] * len(entries)

    def _captions(self, entries: list[Entry], data: DataFolder, key: str, problems: list[str]) -> list[str]:
        if not self.model.family.reads_text:
            return [""] * len(entries)
        trigger = None if key == CLASS_KEY else self.settings.trigger_word
        prompt = trigger if data.prompt is None else data.prompt

        lacking = [entry.path.name for entry in entries if _caption_of(entry, prompt) is None]
        if lacking:
            prompt_key = "data.class_prompt" if key == CLASS_KEY else "data.prompt"
            problems.append(
                f"There is no caption for {counted(len(lacking), 'image')} ({first_few(lacking)}). "
                f"Add .txt files or fill in their rows, or set {prompt_key}."
            )
        elif key in self.settings.sources:
            self.notes.append(self._note_on_captions(entries, data, prompt))

        captions = [_caption_of(entry, prompt) or "" for entry in entries]
        if trigger:
            captions = [_with_trigger(caption, trigger) for caption in captions]
        self.warnings += _unfilled_slot_warnings(captions)
        return captions

    def _note_on_captions(self, entries: list[Entry], data: DataFolder, prompt: str | None) -> str:
        uncaptioned = len([entry for entry in entries if not entry.caption])
        note = f"{len(entries) - uncaptioned} with a caption"
        if uncaptioned:
            stand_in = "their folder's name" if prompt is None else repr(prompt)
            note += f", {uncaptioned} without, which use {stand_in}"
        if self.settings.folders:
            repeats = f", repeated {data.repeats} times" if data.repeats else ""
            note = f"{Path(data.path).name}{repeats}: {note}"
        return note


def holds_pairs(settings: DataSettings, skip: tuple[Path, ...] = ()) -> bool:
    """Whether any of the data has source images. Its problems are left for `FolderReader` to name."""
    skip = (*skip, *settings.folders_read_apart)
    for data in settings.sources.values():
        with suppress(InputError):
            folder = as_folder(data.path, settings, skip).folder
            if folder.is_dir() and any(entry.sources for entry in list_folder(folder, skip=skip).entries):
                return True
    return False


def _listing_of_digits() -> Listing:
    paths = [Path(DIGITS, str(number)) for number in range(len(digits()))]
    return Listing([Entry(path, folder_caption="a handwritten digit") for path in paths])


def _caption_of(entry: Entry, prompt: str | None) -> str | None:
    """An image's own caption, or else the prompt, even an empty one, or else its kohya folder's name."""
    if entry.caption:
        return entry.caption
    return entry.folder_caption if prompt is None else prompt


def _with_trigger(caption: str, trigger: str) -> str:
    caption = TRIGGER_SLOT.sub(lambda _: trigger, caption)  # a function, so that a backslash in it is no escape
    return caption if has_the_phrase(caption, trigger) else f"{trigger} {caption}".strip()


def _unfilled_slot_warnings(captions: list[str]) -> Iterator[str]:
    slots = [found[0] for found in map(_ANY_SLOT.search, captions) if found]
    if slots:
        yield (
            f"{slots[0]} is trained as it is written, in {counted(len(slots), 'caption')}: nothing is put in its "
            "place. Set data.trigger_word, or replace it."
        )


def _why_it_is_no_folder(name: str, path: Path) -> str:
    if path.exists():
        return f"{name} is a file, and neither a zip nor parquet. Name a folder of images."
    if is_address(name):
        return f"{name} doesn't exist in that data set."
    hub = "A data set on the Hub is written hf://datasets/OWNER/NAME."
    return f"{name} doesn't exist. Relative paths start at the sweep file's folder. {hub}"
