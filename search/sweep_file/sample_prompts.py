"""Turning `samples.prompts`, as it is written, into the words that are drawn."""

from pathlib import Path
from typing import Any

from search.sweep_file import prompt_files
from search.sweep_file.document import Document
from search.sweep_file.prompt_syntax import plain_words, syntax_notes
from trainable.data.reading import TRIGGER_SLOT
from trainable.errors import InputError, Problem
from trainable.formats.buckets import fetch, mirror_of
from trainable.windows import typed_path

_KEY = "samples.prompts"


def with_plain_prompts(samples: dict[str, Any], data: dict[str, Any], document: Document) -> dict[str, Any]:
    """Reads any file of prompts, turns their options into keys that aren't set, and fills in the trigger word.

    It takes and returns the untyped `samples` section, and adds its problems and warnings to the document's.
    """
    written = samples.get("prompts")
    if isinstance(written, str):
        written = [written]
    if not isinstance(written, list) or not all(isinstance(entry, str) for entry in written):
        return samples  # the schema reports a wrong type
    entries = _with_files_read(written, document)

    negative = samples.get("negative_prompt")
    if isinstance(negative, str):
        samples = samples | {"negative_prompt": plain_words(negative)}
        document.warnings += [f"samples.negative_prompt: {note}" for note in syntax_notes([negative])]

    prompts = prompt_files.without_options(entries)
    document.warnings += [f"{_KEY}: {note}" for note in prompts.notes]
    texts = _with_the_trigger_word(prompts.texts, data.get("trigger_word"), document)
    return prompts.settings | samples | {"prompts": texts}


def _with_files_read(written: list[str], document: Document) -> list[Any]:
    """Puts each prompt file's entries in the place of its name."""
    entries = []
    try:
        for entry in written:
            if entry.lower().endswith(prompt_files.SUFFIXES):
                entries += _entries_in(document.folder_for(_KEY), entry)
            else:
                entries.append(entry)
    except InputError as error:
        document.problems.append(Problem(str(error), _KEY))
    return entries


def _entries_in(start: Path, name: str) -> list[Any]:
    path = mirror_of(name) or start / typed_path(name)
    entries = prompt_files.read_prompt_file(fetch(path))
    if not entries:
        raise InputError(f"{path}: holds no prompt.")
    return entries


def _with_the_trigger_word(texts: list[str], trigger: object, document: Document) -> list[str]:
    if trigger:
        return [TRIGGER_SLOT.sub(lambda _: str(trigger), text) for text in texts]
    for text in texts:
        slot = TRIGGER_SLOT.search(text)
        if slot:
            message = f"nothing is put in the place of {slot[0]}. Set data.trigger_word, or replace it."
            document.problems.append(Problem(message, _KEY))
            break
    return texts
