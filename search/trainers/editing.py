"""A user's own config with some values changed, and all else as it was, down to its comments.

In a mapping of changes, None removes a key.
"""

import io
import json
import re
import shlex
import warnings
from collections.abc import Callable, Mapping, MutableMapping
from pathlib import Path
from typing import Any, NamedTuple

import tomlkit
from ruamel.yaml import YAML
from ruamel.yaml.error import MantissaNoDotYAML1_1Warning

from search.trainers.job import TrainingJob
from search.trainers.settings import Settings
from search.trainers.source_files import SourceFile
from search.trainers.windows_scripts import WINDOWS_COMMENT, WINDOWS_SUFFIXES
from trainable.config import Recipe
from trainable.formats.text_files import read_text
from trainable.messages import Sampling

_CONTINUATION = r"[\\^`][ \t]*\n"
_GAP = rf"(?:[ \t]|{_CONTINUATION})+"
# One of a flag's values: a word or a quoted text, but no other flag, comment, script or redirection.
_VALUE = rf"""(?![\\^]?--|{_CONTINUATION}|#|\S*\.py\b|\d[<>])(?:"[^"]*"|'[^']*'|[^\s"';&|<>()])+"""


class ImportedRecipe(NamedTuple):
    """What a sweep was imported from, read anew. An edit changes only the values in which another recipe differs."""

    job: TrainingJob
    recipe: Recipe  # the job's, as a writer takes it

    @property
    def source(self) -> SourceFile:
        assert self.job.source
        return self.job.source

    @property
    def settings(self) -> Settings:
        assert self.job.settings
        return self.job.settings


class TrialOutput(NamedTuple):
    """What a trial of `trainer.command` is to save and to draw, and where."""

    folder: Path
    checkpoints: int  # evenly spaced, each with its weights and its samples
    prompts_file: Path
    prompts: list[tuple[str, int]]  # each with its seed, which is the same in every trial
    sampling: Sampling
    resolution: int


def name_for_the_new_run(job: TrainingJob, key: str, name: str) -> str | None:
    """Returns an output name under which a run neither replaces nor resumes that of the user's own file.

    It returns None for a name that holds a variable, which is best left alone. Either way, the job gets a note.
    """
    if "$" in name:
        job.notes.append(f"change its {key} if you have run the original, or this run replaces that one's files.")
        return None
    job.notes.append(f"its {key} ends in -tuned, so that it leaves your earlier run alone.")
    return f"{name.rstrip('/')}-tuned"


def changes_between(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the changes that turn one set of values into the other."""
    return {key: after.get(key) for key in {**before, **after} if before.get(key) != after.get(key)}


def apply_changes(changes: Mapping[str, Any], table: MutableMapping[str, Any]) -> None:
    """Changes a table in place. A mapping among the changes holds changes to the table under its key."""
    for key, value in changes.items():
        if value is None:
            table.pop(key, None)
        elif isinstance(value, Mapping) and isinstance(table.get(key), MutableMapping):
            apply_changes(value, table[key])
        elif table.get(key) != value:  # an equal value keeps its spelling
            table[key] = value


def yaml_for_pyyaml() -> YAML:
    """Returns a reader and writer of YAML 1.1, which is what ai-toolkit's PyYAML takes."""
    yaml = YAML()
    yaml.version = (1, 1)
    yaml.width = 4096  # so that no line is folded
    return yaml


def edited_document(path: Path, edit: Callable[[Any], None]) -> str:
    """Returns the text of a TOML, JSON or YAML file, once `edit` has changed its parsed form."""
    text, suffix = read_text(path), path.suffix.lower()
    if suffix == ".toml":
        document = tomlkit.parse(text)
        edit(document)
        return tomlkit.dumps(document)
    if suffix == ".json":
        document = json.loads(text)
        edit(document)
        return json.dumps(document, indent=2, ensure_ascii=False) + "\n"

    yaml = yaml_for_pyyaml()
    yaml.preserve_quotes = True
    yaml.indent(sequence=4, offset=2)
    with warnings.catch_warnings(action="ignore", category=MantissaNoDotYAML1_1Warning):  # for a rate like 1e-4
        document = yaml.load(text)
    edit(document)
    written = io.StringIO()
    yaml.dump(document, written)
    return written.getvalue()


def edited_toml_keys(path: Path, changes: Mapping[str, Any]) -> str:
    """Returns the text of a TOML whose sections mean nothing, with each key changed wherever it stands."""

    def edit(document: Any) -> None:
        sections = [value for value in document.values() if isinstance(value, MutableMapping)]
        for key, value in changes.items():
            tables_with_the_key = [table for table in (document, *sections) if key in table]
            for table in tables_with_the_key or [document]:
                apply_changes({key: value}, table)

    return edited_document(path, edit)


def edited_command(source: SourceFile, changes: Mapping[str, Any], as_read: Settings) -> str:
    """Returns the text of a shell file with its script's flags changed.

    `as_read` has the flags as the reader took them, with any abbreviation spelled out.
    """
    text = read_text(source.path)
    is_for_windows = source.path.suffix.lower() in WINDOWS_SUFFIXES
    abbreviations = source.values.keys() - as_read.values.keys()
    for name, value in changes.items():
        flag = _flag_text(name, value, is_for_windows)
        spellings = [typed for typed in abbreviations if name.startswith(typed)]
        if name in source.values:
            spellings.append(name)
        if spellings:
            text = _with_a_flag_replaced(text, spellings, flag)
        elif flag:
            text = _with_a_new_flag(text, source.script, flag, is_for_windows)
    return text.replace("\n", "\r\n") if is_for_windows else text


def _with_a_flag_replaced(text: str, spellings: list[str], flag: str) -> str:
    names = "|".join(spelling.replace("_", "[-_]") for spelling in spellings)
    flag_and_its_values = rf"(?<![\w-])--(?:{names})(?![\w-])(?:={_VALUE})?(?:{_GAP}{_VALUE})*"
    return re.sub(flag_and_its_values, lambda _: flag, text)


def _with_a_new_flag(text: str, script: str, flag: str, is_for_windows: bool) -> str:
    """Puts a flag straight after the script's name, in the first line that names it and is no comment."""
    code = text
    if is_for_windows:  # blanked and not removed, so that the positions still hold
        code = WINDOWS_COMMENT.sub(lambda comment: "\n" * len(comment[0]), text)
    found = re.search(rf"""^(?![ \t]*#).*\b{script}\.py["']?""", code, re.IGNORECASE | re.MULTILINE)
    if not found:
        return text
    return f"{text[: found.end()]} {flag}{text[found.end() :]}"


def _flag_text(name: str, value: Any, is_for_windows: bool) -> str:
    """Returns a flag as it is typed, or "" for one that is unset."""
    if value is None or value is False or value == []:
        return ""
    if value is True:
        return f"--{name}"
    values = value if isinstance(value, list) else [value]
    return " ".join([f"--{name}", *(_quoted(str(word), is_for_windows) for word in values)])


def _quoted(word: str, is_for_windows: bool) -> str:
    for_sh = shlex.quote(word)
    needs_quotes = for_sh != word
    return f'"{word}"' if is_for_windows and needs_quotes else for_sh
