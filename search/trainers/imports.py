"""`import`: reading another trainer's recipe, and writing a sweep file with that as its baseline."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from pydantic import BaseModel

from search.planning.clashes import clashes
from search.planning.rules import recipe_problems
from search.sweep_file.editor_schema import write_with_schema
from search.sweep_file.reader import SweepFile, read_sweep_dict
from search.trainers import onetrainer
from search.trainers.ai_toolkit import reader as ai_toolkit_reader
from search.trainers.diffusers_command import reader as diffusers_reader
from search.trainers.job import TrainingJob
from search.trainers.kohya import gui as kohya_gui
from search.trainers.kohya import reader as kohya_reader
from search.trainers.source_files import SourceFile, read_source
from search.trainers.sweep_text import printable, sweep_text
from trainable.config import DataSettings, Recipe
from trainable.data.reading import TRIGGER_SLOT
from trainable.data.words import SMALL_WORDS, has_the_phrase
from trainable.errors import InputError, redact
from trainable.phrases import listed

# Each has `recognises(source)` and `read(source, others)`.
_READERS = (ai_toolkit_reader, onetrainer, kohya_gui, diffusers_reader, kohya_reader)
_READABLE_FILES = (
    "kohya's or musubi-tuner's training TOML, kohya_ss's or OneTrainer's JSON, ai-toolkit's YAML, "
    "or a shell file that runs a script of kohya's or diffusers'"
)
_ALWAYS_WRITTEN = ("learning_rate", "batch_size", "lora_rank")  # even at our defaults
_NEVER_LEFT_OUT = ("model", "path", "folders")  # even if they are wrong, since a sweep file needs them
_PATH_KEYS = ("model", "vae", "path", "class_path", "start_from")


class _RefusedValue(NamedTuple):
    """A value of a job that a sweep file doesn't take."""

    section: dict[str, Any]
    key: str
    reason: str


def import_recipe(paths: Sequence[Path], output: Path) -> TrainingJob:
    """Writes a sweep file around the recipe in these files, and returns the job that was read."""
    if output.exists():
        raise InputError(f"{output} exists already. Name another file with --output.")
    job = read_job(paths)
    _relocate_paths(job, paths[0].parent, output.parent)
    job.header["imported_from"] = [os.path.relpath(path, output.parent) for path in paths]
    text = sweep_text(job, as_sweep(job).train, paths, differences(job))
    write_with_schema(output, redact(text))
    return job


def read_job(paths: Sequence[Path]) -> TrainingJob:
    """Reads the one recipe in these files. Every value in the job is one that a sweep file takes."""
    files = [read_source(path) for path in paths]
    files.sort(key=lambda file: not file.script)  # a command comes first, since it may name a config among the others
    source, reader = _find_the_recipe(files, paths)

    has_uncounted_gpus = False
    if source.script:
        has_several_gpus = source.values.pop("multi_gpu", None)
        has_uncounted_gpus = bool(has_several_gpus) and not source.has("num_processes")
    job: TrainingJob = reader.read(source, [file for file in files if file is not source])
    job.source = source
    if has_uncounted_gpus:
        job.notes.append("--multi_gpu: one GPU is counted. Add --num_processes to the command, and import it again.")

    job.header = {key: value for key, value in job.header.items() if value}
    job.data = _without_defaults(job.data, DataSettings)
    job.train = _without_defaults(job.train, Recipe)
    _check_the_prompts(job)
    _leave_out_refused_values(job)
    return job


def as_sweep(job: TrainingJob) -> SweepFile:
    """Parses an imported job as the sweep file that it would be."""
    return read_sweep_dict(job.header | _sections_of(job))


def differences(job: TrainingJob) -> list[str]:
    """Returns the lines that say what didn't carry over, for the terminal and the sweep file alike."""
    lines = []
    # A family that diffsweep lacks is trained only by its own trainer, which keeps all of its settings.
    if job.left_out and job.family.can_be_loaded:
        lines.append("Not carried over, since diffsweep has nothing of the kind:")
        lines += [f"- {key}" for key in dict.fromkeys(job.left_out)]
    if job.notes:
        lines.append("Different here:")
        lines += [f"- {note}" for note in dict.fromkeys(job.notes)]
    return [redact(printable(line)) for line in lines]


def _sections_of(job: TrainingJob) -> dict[str, dict[str, Any]]:
    return {"data": job.data, "train": job.train, "search": job.length, "samples": job.samples}


def _find_the_recipe(files: list[SourceFile], paths: Sequence[Path]) -> tuple[SourceFile, ModuleType]:
    """Returns the file that holds the recipe, and its reader."""
    recipes = [(file, reader) for file in files for reader in _READERS if reader.recognises(file)]
    if not recipes:
        is_a_dataset_file = files[0].has("datasets")
        remedy = "Give the training file with it." if is_a_dataset_file else f"import reads {_READABLE_FILES}."
        raise InputError(f"{listed(map(str, paths))}: holds no training recipe. {remedy}")
    first_file, last_file = recipes[0][0], recipes[-1][0]
    is_a_command_and_its_config = len(recipes) == 2 and first_file.has("config_file")
    if len(recipes) > 1 and not is_a_command_and_its_config:
        raise InputError(f"{first_file.path} and {last_file.path} each hold a recipe. Import them one at a time.")
    return recipes[0]


def _without_defaults(values: dict[str, Any], section: type[BaseModel]) -> dict[str, Any]:
    """Drops the values that are unset or at our default, and puts the rest in the order of the docs."""
    kept = {}
    for key, field in section.model_fields.items():
        value = values.get(key)
        is_unset = value is None or value is False or value == ""
        if not is_unset and (key in _ALWAYS_WRITTEN or value != field.default):
            kept[key] = value
    return kept


def _check_the_prompts(job: TrainingJob) -> None:
    """Notes if a prompt doesn't name the subject. A trainer's prompts are only looked at, but here they decide."""
    prompts = job.samples.get("prompts", [])
    if not job.data.get("trigger_word"):  # a trainer then puts nothing in the place of [trigger]
        prompts[:] = [" ".join(TRIGGER_SLOT.sub("", prompt).split()) for prompt in prompts]
    subject_words = [word for word in re.findall(r"\w+", job.subject.casefold()) if word not in SMALL_WORDS]
    for prompt in prompts:
        names_the_subject = any(has_the_phrase(prompt.casefold(), word) for word in subject_words)
        if not names_the_subject and not TRIGGER_SLOT.search(prompt):
            job.notes.append("samples.prompts: here they decide the winner, so see that each asks for your subject.")
            return


def _leave_out_refused_values(job: TrainingJob) -> None:
    """Removes them one at a time, since a value may be wrong only beside another."""
    while refused := _first_refused_value(job):
        note = f"{refused.key} is left out: {refused.reason}"
        if refused.section is job.train:
            job.note_a_stand_in(note)
        else:
            job.notes.append(note)
        del refused.section[refused.key]


def _first_refused_value(job: TrainingJob) -> _RefusedValue | None:
    file, sections = as_sweep(job), _sections_of(job)
    for problem in (*file.document.problems, *clashes(file), *recipe_problems(file)):
        if "pip install" in problem.message:  # the value is fine, and `check` will name the package
            continue
        first_name, _, later_names = problem.key.partition(".")
        if first_name in sections:
            section, key = sections[first_name], later_names.partition(".")[0]
        else:
            section, key = job.header, first_name
        if key in section and key not in _NEVER_LEFT_OUT:
            return _RefusedValue(section, key, problem.message)
    return None


def _relocate_paths(job: TrainingJob, source_folder: Path, sweep_folder: Path) -> None:
    for section in (job.header, job.data, job.train, *job.data.get("folders", [])):
        for key in _PATH_KEYS:
            if key in section:
                section[key] = _relocated(section[key], source_folder, sweep_folder)
                if "$" in section[key]:
                    job.notes.append(f"{key}: holds a variable that the file doesn't set. Write its value there.")


def _relocated(name: str, source_folder: Path, sweep_folder: Path) -> str:
    """Rewrites a relative path to start from the sweep file's folder, if it is found on this machine."""
    if Path(name).is_absolute():
        return name
    with suppress(OSError, ValueError):
        for place in (Path(name), source_folder / name):
            if place.exists():
                return os.path.relpath(place, sweep_folder)
    return name
