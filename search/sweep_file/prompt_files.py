"""Sample prompts as other trainers keep them: in a file, and with options such as `--n blurry` after their words."""

import json
import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from search.sweep_file.prompt_syntax import plain_words, syntax_notes
from trainable.errors import InputError
from trainable.formats.text_files import read_text
from trainable.phrases import listed

SUFFIXES = (".txt", ".toml", ".json")

_MAX_BYTES = 2**20
_OPTION = re.compile(r"(?<!\S)--([A-Za-z]\w*)(?!\S)")
# The keys of `samples`, each with the trainers' names for it. Of those that a prompt has, the first counts.
_OPTIONS = {
    "negative_prompt": ("n", "neg", "negative_prompt"),
    "guidance_scale": ("g", "guidance_scale", "l", "cfg", "scale", "cfg_scale"),
    "steps": ("s", "steps", "sample_steps", "diffusion_steps"),
}
# The letters that a line of kohya's has for the keys of its tables.
_LETTERS = {
    "width": "w",
    "height": "h",
    "scale": "l",
    "cfg_scale": "l",
    "guidance_scale": "g",
    "sample_sampler": "ss",
    "discrete_flow_shift": "fs",
    "flow_shift": "fs",
    "frame_count": "f",
}


@dataclass
class Prompts:
    """Some prompts without their options, and the settings that those options make."""

    texts: list[str] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)  # keys of `samples`
    notes: list[str] = field(default_factory=list)


def read_prompt_file(path: Path) -> list[Any]:
    """The entries of a prompt file: its lines, or the tables of kohya's TOML or JSON."""
    text, suffix = read_text(path, _MAX_BYTES), path.suffix.lower()
    if suffix not in (".toml", ".json"):
        return prompt_lines(text)
    try:
        if suffix == ".json":
            return list(json.loads(text)[:])  # the slice refuses a table
        shared = tomllib.loads(text)["prompt"]
        subsets = shared.pop("subset")
        return [shared | subset for subset in subsets]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise InputError(f"{path}: isn't a list of prompts as kohya writes one. Give a .txt with one a line.") from None


def prompt_lines(text: str) -> list[str]:
    """The lines that are neither empty nor comments."""
    return [line.strip() for line in text.splitlines() if line.strip() and not line.lstrip().startswith("#")]


def without_options(entries: Iterable[Any], shared: Mapping[str, Any] | None = None) -> Prompts:
    """Parts each entry's words from its options. `shared` has those that hold wherever an entry has none."""
    texts = []
    values: dict[str, list[str]] = {key: [] for key in _OPTIONS}  # one for each entry that gives any
    unused: dict[str, None] = {}
    for entry in entries:
        text, options = _parted(entry)
        texts.append(text)
        for key, names in _OPTIONS.items():
            given = [options.pop(name) for name in names if name in options]
            given.append(shared.get(key) if shared else None)
            first = next((value for value in given if value not in (None, "", False)), None)
            if first is not None:
                values[key].append(str(first))
        unused |= dict.fromkeys(options)

    notes = list(syntax_notes([*texts, *values["negative_prompt"]]))
    values["negative_prompt"] = [plain_words(text) for text in values["negative_prompt"]]
    for key, found in values.items():
        only_some_have_it = 0 < len(found) < len(texts)
        if len(set(found)) > 1 or only_some_have_it:
            notes.append(f"they differ in {key}, and the first that is given is used for all.")
    if unused:
        left_out = listed([name[:20] for name in unused][:10])
        notes.append(f"the options {left_out} are left out: the sweep has its own size and seeds.")
    settings = {key: found[0] for key, found in values.items() if found}
    return Prompts([plain_words(text) for text in texts], settings, notes)


def options_of(entry: Any) -> dict[str, Any]:
    """Those of an entry's options that say how a picture is drawn, by their letters in a line of kohya's."""
    _, options = _parted(entry)
    by_letter = {_LETTERS.get(name, name): value for name, value in options.items()}
    return {letter: value for letter, value in by_letter.items() if letter in _LETTERS.values()}


def prompt_line(text: str, options: Mapping[str, Any]) -> str:
    """A prompt with its options, as a line of kohya's."""
    written = (f"--{letter} {value}" for letter, value in options.items() if value is not None)
    return _on_one_line(" ".join([text, *written]))


def _parted(entry: Any) -> tuple[str, dict[str, Any]]:
    """The words and the options of an entry, which is a line, or a table whose `prompt` is such a line."""
    options = dict(entry) if isinstance(entry, Mapping) else {"prompt": entry}
    line = _on_one_line(str(options.pop("prompt", None) or ""))
    text, *names_and_values = _OPTION.split(line)
    for name, value in zip(names_and_values[::2], names_and_values[1::2], strict=True):
        options[name.lower()] = value.strip()
    return text.strip(), options


def _on_one_line(text: str) -> str:
    return " ".join(text.split())
