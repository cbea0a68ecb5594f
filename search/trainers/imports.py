"""`import`: a commented sweep file whose baseline is another trainer's recipe, with a space around it."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from search.planning.clashes import clashes
from search.planning.rules import recipe_problems
from search.planning.starter_file import SUBJECT
from search.sweep_file.editor_schema import write_with_schema
from search.sweep_file.reader import SweepFile, read_sweep_dict
from search.trainers import ai_toolkit, diffusers_command, kohya_config, kohya_gui, onetrainer
from search.trainers.job import TrainingJob
from search.trainers.source_files import read_source
from trainable.config import DataSettings, Recipe
from trainable.data.reading import TRIGGER_SLOT
from trainable.data.words import SMALL_WORDS, has_the_phrase
from trainable.errors import InputError, redact
from trainable.phrases import listed

_READERS = (ai_toolkit, onetrainer, kohya_gui, diffusers_command, kohya_config)
_KINDS = (
    "kohya's or musubi-tuner's training TOML, kohya_ss's or OneTrainer's JSON, ai-toolkit's YAML, "
    "or a shell file that runs a script of kohya's or diffusers'"
)
_LARGEST_RANK_TRIED = 128
_WITH_A_CONFIG = ("kohya's sd-scripts", "musubi-tuner", "ai-toolkit")


def read_job(paths: Sequence[Path]) -> TrainingJob:
    """Every value in it is one that a sweep file takes."""
    sources = sorted(map(read_source, paths), key=lambda source: not source.script)
    found = [(source, reader) for source in sources for reader in _READERS if reader.recognises(source)]
    if not found:
        remedy = "Give the training file with it." if sources[0].has("datasets") else f"import reads {_KINDS}."
        raise InputError(f"{listed(map(str, paths))}: holds no training recipe. {remedy}")
    (source, reader), *others = found
    if others and not (source.has("config_file") and len(others) == 1):
        raise InputError(f"{source.path} and {others[-1][0].path} each hold a recipe. Import them one at a time.")
    has_many_gpus = source.script and source.values.pop("multi_gpu", None) and not source.has("num_processes")
    job: TrainingJob = reader.read(source, [each for each in sources if each is not source])
    job.source = source
    if has_many_gpus:
        job.notes.append("--multi_gpu: one GPU is counted. Add --num_processes to the command, and import it again.")
    job.header = {key: value for key, value in job.header.items() if value}
    job.data, job.train = (
        _changed(job.data, DataSettings, ()),
        _changed(job.train, Recipe, ("learning_rate", "batch_size", "lora_rank")),
    )
    _check_the_prompts(job)
    while refused := next(_refused(job), None):
        section, key, why = refused
        note = job.note_a_stand_in if section is job.train else job.notes.append
        note(f"{key} is left out: {why}")
        del section[key]
    return job


def _check_the_prompts(job: TrainingJob) -> None:
    """A trainer's prompts are only looked at, and here they pick the winner, so each should ask for the subject."""
    subject, prompts = _subject(job), job.samples.get("prompts", [])
    if not job.data.get("trigger_word"):  # which a trainer takes for a blank
        prompts[:] = [" ".join(TRIGGER_SLOT.sub("", prompt).split()) for prompt in prompts]
    words = [word for word in re.findall(r"\w+", subject.casefold()) if word not in SMALL_WORDS]
    for prompt in prompts:
        if not TRIGGER_SLOT.search(prompt) and not any(has_the_phrase(prompt.casefold(), word) for word in words):
            job.notes.append("samples.prompts: here they decide the winner, so see that each asks for your subject.")


def _subject(job: TrainingJob) -> str:
    first_folder = job.data.get("folders", [{}])[0]
    return str(job.data.get("prompt") or job.data.get("trigger_word") or first_folder.get("prompt") or "")


def _changed(values: dict[str, Any], kind: Any, always: tuple[str, ...]) -> dict[str, Any]:
    """Those that aren't unset or at our default, in the order of the docs."""
    given = {
        key: values[key] for key in kind.model_fields if values.get(key) not in (None, "") and values[key] is not False
    }
    return {key: each for key, each in given.items() if key in always or each != kind.model_fields[key].default}


def as_sweep(job: TrainingJob) -> SweepFile:
    return read_sweep_dict(
        job.header | {"data": job.data, "train": job.train, "search": job.length, "samples": job.samples}
    )


def _refused(job: TrainingJob) -> Iterator[tuple[dict[str, Any], str, str]]:
    file, sections = as_sweep(job), {"train": job.train, "data": job.data, "search": job.length, "samples": job.samples}
    for message, where in (*file.document.problems, *clashes(file), *recipe_problems(file)):
        name, key = ([*where.split("."), ""])[:2]
        section, key = (sections[name], key) if name in sections else (job.header, name)
        if key in section and key not in ("model", "path", "folders") and "pip install" not in message:
            yield section, key, message


def import_recipe(paths: Sequence[Path], output: Path) -> TrainingJob:
    if output.exists():
        raise InputError(f"{output} exists already. Name another file with --output.")
    job = read_job(paths)
    for section in (job.header, job.data, job.train, *job.data.get("folders", [])):
        for key in section.keys() & {"model", "vae", "path", "class_path", "start_from"}:
            section[key] = _from(output.parent, section[key], paths[0].parent)
            if "$" in section[key]:
                job.notes.append(f"{key}: holds a variable that the file doesn't set. Write its value there.")
    job.header["imported_from"] = [os.path.relpath(path, output.parent) for path in paths]
    write_with_schema(output, redact("\n".join([*_lines(job, paths), ""])))
    return job


def _from(home: Path, name: str, beside: Path) -> str:
    """A relative path that is found on this machine is written from the sweep file's folder."""
    with suppress(OSError, ValueError):
        for place in () if Path(name).is_absolute() else (Path(name), beside / name):
            if place.exists():
                return os.path.relpath(place, home)
    return name


def _lines(job: TrainingJob, paths: Sequence[Path]) -> Iterator[str]:
    yield _comment(f"A LoRA for {job.family.title}, from {listed(path.name for path in paths)} ({job.trainer}).")
    if job.family.can_be_loaded:
        yield "# Try it with `diffsweep check`, then `diffsweep run`. Every key is in docs/sweep-file.md."
    else:
        yield "# It is ready for `diffsweep watch`. A sweep needs trainer.command. Every key is in docs/sweep-file.md."
    yield from map(_comment, differences(job))
    yield from _keys(job.header, "")
    yield "data:"
    yield from _keys({key: each for key, each in job.data.items() if key != "folders"})
    if "folders" in job.data:
        yield "  folders:"
        yield from (f"    - {_yaml(each)}" for each in job.data["folders"])
    yield "train:  # that recipe, with its trainer's defaults; it runs as trial 0, the baseline"
    yield from _keys(job.train)
    yield "space:  # what to vary: any keys of train. That trainer takes these back"
    yield from _keys(_space_around(as_sweep(job).train))
    yield "search:"
    yield "  objective: pictures  # or loss, which draws none until the end"
    yield from _keys({"trials": "auto", "reduction_factor": 3} | job.length)
    yield "samples:"
    yield from _keys(
        {"steps": job.usual.samples.steps} | {key: value for key, value in job.samples.items() if key != "prompts"}
    )
    if prompts := job.samples.get("prompts"):
        yield "  prompts:  # the winner draws these best: ask for your subject in settings that the photos lack"
        yield from (f"    - {_yaml(prompt)}" for prompt in prompts)
    elif prompts := job.usual.samples.prompts:
        subject = _subject(job)
        off = "" if subject and not job.has_unread_prompts else "# "  # or `watch` would take these for the trainer's
        yield f"  {off}prompts:  # your subject in settings that the photos don't show: the winner draws these best"
        yield from (f"  {off}  - {_yaml(each.replace(SUBJECT, subject or SUBJECT))}" for each in prompts)
    if not why_no_config(job):
        yield f"# To have {job.trainer} do the training, uncomment this, with the paths of its Python and its script:"
        yield f"# trainer: {_yaml(_trainer_section(job))}"


def _trainer_section(job: TrainingJob) -> dict[str, Any]:
    arguments = "run.py" if job.trainer == "ai-toolkit" else f"{kohya_config.script_of(job)} --config_file"
    return {"command": f"python {arguments} {{config}}"} | ({"final_round": False} if job.has_a_stock_model else {})


def why_no_config(job: TrainingJob) -> str | None:
    """Why a trial of `trainer.command` can't be given an imported job's own file, and what to do, if it can't."""
    assert job.source
    as_flags = "Give the values as flags instead, such as --learning_rate {learning_rate}."
    if kohya_gui.recognises(job.source):
        return "sd-scripts can't read kohya_ss's JSON. Import the .toml that kohya_ss writes beside its output."
    if job.trainer not in _WITH_A_CONFIG:
        return f"none is written for {job.trainer}. {as_flags}"
    if job.source.script:  # whose other lines might delete or upload anything
        return f"a shell file is never run. Import a .toml, as sd-scripts writes with --output_config. Or: {as_flags}"
    if job.stand_ins:
        lacking = job.stand_ins[0].partition(":")[0]
        return f"diffsweep has nothing like that file's {lacking}, and so can't vary its recipe. {as_flags}"
    return None


def differences(job: TrainingJob) -> list[str]:
    """For the terminal and the file alike."""
    left_out, notes = dict.fromkeys(job.left_out), dict.fromkeys(job.notes)
    if not job.family.can_be_loaded:  # only its own trainer trains it, with all of its settings
        left_out = {}
    lines = []
    if left_out:
        lines += ["Not carried over, since diffsweep has nothing of the kind:", *(f"- {key}" for key in left_out)]
    if notes:
        lines += ["Different here:", *(f"- {note}" for note in notes)]
    return [redact(_printable(line)) for line in lines]


def _space_around(recipe: Recipe) -> dict[str, Any]:
    rate, batch, rank, kind = recipe.learning_rate or 1e-4, recipe.batch_size, recipe.lora_rank, recipe.optimizer_spec
    ends = (rate / 3, rate * 3) if kind.finds_its_rate else (rate / 10, max(rate * 10, 2e-3))
    space = {
        "learning_rate": {"loguniform": [max(kind.least_rate, min(10, float(f"{each:.1g}"))) for each in ends]},
        "batch_size": sorted({max(1, batch // 2), batch, 2 * batch}),
        "lora_rank": sorted({max(1, rank // 4), rank, max(rank, min(4 * rank, _LARGEST_RANK_TRIED))}),
        "beta1": {"uniform": [0.8, 0.95]},
        "beta2": sorted({0.99, 0.999, recipe.betas[1]}),
    }
    if not recipe.method_spec.grows_with_rank or recipe.start_from:  # a trainer goes on only at the LoRA's own rank
        del space["lora_rank"]
    return {key: each for key, each in space.items() if key not in kind.ignores}


def _keys(values: dict[str, Any], indent: str = "  ") -> Iterator[str]:
    return (f"{indent}{key}: {_yaml(each)}" for key, each in values.items())


def _yaml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(_keys(value, "")) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_yaml, value)) + "]"
    if isinstance(value, float):
        return f"{value:.12g}"
    if isinstance(value, str) and re.fullmatch(r"[a-zA-Z][\w./+-]*", value) and value.lower() != "null":
        return value
    return json.dumps(value, ensure_ascii=isinstance(value, str) and not value.isprintable())


def _comment(text: str) -> str:
    return f"# {_printable(text)}"


def _printable(text: str) -> str:
    return "".join(each if each.isprintable() else " " for each in text)
