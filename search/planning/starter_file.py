"""`init`: a commented sweep file for a model and a folder, made from the family's bundled one."""

import os
import re
from itertools import cycle
from pathlib import Path

from search.planning.commented_file import CommentedFile, quoted
from search.sweep_file.editor_schema import write_with_schema
from search.sweep_file.paths import built_in, hub_name_in
from search.sweep_file.reader import BUNDLED
from search.sweep_file.schema import check_name
from trainable.config import DataSettings
from trainable.data.clip_reading import USUAL_FRAMES, frames_for, is_a_clip
from trainable.data.folder import Entry, list_folder
from trainable.data.held_out import enough_to_hold_out
from trainable.data.hub_datasets import address_for
from trainable.data.unpacking import as_folder
from trainable.errors import InputError
from trainable.models.source import ModelSource, read_model
from trainable.windows import with_slashes

SUBJECT = "a photo of sks dog"  # as the bundled files write it
_SMALL_RESOLUTION = 128
# What is left of a phrase that the captions end differently, as in "sks dog on the".
_NO_SUBJECT = re.compile(r"(an? ?)?(photo|photograph|picture|image)?", re.IGNORECASE)
_DANGLING = re.compile(r"(,|\s(a|an|the|in|on|at|with|of)\b)+$", re.IGNORECASE)


def write_sweep_file(
    model: str, images: Path, prompt: str | None, class_prompt: str | None, base_model: str | None, output: Path
) -> list[str]:
    """Writes the file, and returns a line on each value in it that the user may not expect."""
    if output.exists():
        raise InputError(f"{output} exists already. Name another file with --output.")
    on_the_hub = address_for(with_slashes(images))
    name = on_the_hub or _absolute(built_in(str(images)))
    folder = as_folder(name, DataSettings()).folder
    if not folder.is_dir():
        raise InputError(f"{images} isn't a folder, a zip, a parquet file or an hf://datasets/ address.")

    source = read_model(_model_named(model), base_model and _model_named(base_model))
    source = source.for_data(DataSettings(path=name))
    entries = list_folder(folder, source.family.edits, clips=source.frames_a_second > 0).entries

    file = CommentedFile((BUNDLED / f"{source.family.name}.yaml").read_text(encoding="utf-8"))
    _name_the_sweep(file, output)
    file.set("model", quoted(_as_seen_from(output, model)))
    if base_model:
        file.set("base_model", quoted(_as_seen_from(output, base_model)))
    file.set("data.path", quoted(on_the_hub or _as_seen_from(output, str(images))))
    file.set("data.resolution", str(source.native_resolution))
    _set_the_prompts(file, prompt, entries)
    notes = _fit_to_the_clips(file, source, entries) if source.frames_a_second else []
    if not file.get("samples.prompts"):  # where prompts decide, nothing is held out
        _hold_some_out(file, source, entries)
    if class_prompt:
        _preserve_the_prior(file, source, class_prompt)
    if source.native_resolution <= _SMALL_RESOLUTION:
        _fit_to_small_pictures(file)
    if source.is_distilled and file.get("samples.steps"):
        file.set("samples.steps", str(source.distilled_steps))
        file.set("samples.guidance_scale", "0", "a distilled model draws without")
    write_with_schema(output, file.text)
    return notes


def _name_the_sweep(file: CommentedFile, output: Path) -> None:
    """Sets `name` if the default, which is the file's own, can't name a folder of results."""
    try:
        check_name(output.stem)
    except ValueError:
        words = re.findall(r"\w+", output.stem[:40])
        file.set("name", quoted("-".join(["sweep", *words])), "of its folder in the results")


def _as_seen_from(output: Path, name: str) -> str:
    """How the sweep file names a path or a Hub model.

    A path inside the file's folder is relative, so that it travels with a job's upload.
    """
    path, home = Path(_absolute(name)), output.resolve().parent
    if path.is_relative_to(home):
        return _unmistakable(os.path.relpath(path, home))
    return _unmistakable(str(path)) if path.exists() else name


def _unmistakable(path: str) -> str:
    """Spells a path so that reading it back takes no `~` for a home folder, and strips no space."""
    if path.startswith(("~", " ")):
        path = f"./{path}"
    return f"{path}/" if path.endswith(" ") else path


def _set_the_prompts(file: CommentedFile, prompt: str | None, entries: list[Entry]) -> None:
    """Puts the user's subject in the place of the bundled file's. Several subjects take turns in the samples."""
    if prompt is None:
        file.switch_off("data.prompt")
    elif file.get("data.prompt"):
        file.set("data.prompt", quoted(prompt))
    subjects = cycle([prompt] if prompt else _subjects(entries))
    samples = [sample.replace(SUBJECT, next(subjects)) for sample in file.get("samples.prompts") or []]
    file.set_texts("samples.prompts", samples)


def _fit_to_the_clips(file: CommentedFile, source: ModelSource, entries: list[Entry]) -> list[str]:
    """Sets the keys that follow from a video model's data, and returns a line if its clips are short."""
    if all(is_a_clip(entry.path) for entry in entries):  # whose subject can't be told from its background
        file.remove("space.background")
    frames, shortest = frames_for([entry.path for entry in entries], source.frames_a_second)
    file.set("data.frames", str(frames))
    if not shortest:
        return []
    return [
        f"data.frames is {frames}, not the usual {USUAL_FRAMES}, because {shortest.name} is that short. So it "
        f"learns only {frames / source.frames_a_second:.1f} s of motion at a time. For more, remove the "
        "shortest clips and raise data.frames."
    ]


def _hold_some_out(file: CommentedFile, source: ModelSource, entries: list[Entry]) -> None:
    if source.family.animates:  # which holds out only clips
        entries = [entry for entry in entries if is_a_clip(entry.path)]
    held_out = enough_to_hold_out(len(entries))
    if held_out:
        file.set("data.validation", str(held_out), "images held out, to score trials on")


def _preserve_the_prior(file: CommentedFile, source: ModelSource, class_prompt: str) -> None:
    if not file.switch_on("data.class_prompt"):  # the bundled file offers it wherever the family can use it
        raise InputError(f"--class-prompt needs a text-to-image model, and this is {source.family.name}.")
    file.set("data.class_prompt", quoted(class_prompt))
    file.switch_on("space.prior_loss_weight")


def _fit_to_small_pictures(file: CommentedFile) -> None:
    """Raises the batch, since one small picture fills no device, and drops half precision and quantising."""
    if file.get("train.batch_size") == 1:
        if file.get("train.learning_rate") == 1e-4:
            file.set("train.learning_rate", "2e-4", "the usual 1e-4, doubled for a batch of 4")
        file.set("train.batch_size", "4")
    if file.get("space.batch_size") == [1, 2, 4]:
        file.set("space.batch_size", "[4, 8]")
    file.switch_off("train.mixed_precision")
    file.switch_off("train.quantize")


def _subjects(entries: list[Entry]) -> list[str]:
    """The subjects of the photos: several folders whose names are their captions, or else what all captions share."""
    named = sorted({entry.folder_caption for entry in entries if entry.folder_caption and not entry.caption})
    return named if len(named) > 1 else [_shared_subject(entries)]


def _shared_subject(entries: list[Entry]) -> str:
    """The words that every caption starts with, or else the first caption's opening phrase."""
    captions = [entry.caption or entry.folder_caption or "" for entry in entries]
    words = [caption.split() for caption in captions if caption]
    if not words:
        return SUBJECT
    shared = " ".join(os.path.commonprefix(words))  # noqa: RUF071 (these are words, not paths)
    opening_phrase = " ".join(words[0]).partition(",")[0]
    subject = _DANGLING.sub("", shared)
    return opening_phrase if _NO_SUBJECT.fullmatch(subject) else subject


def _model_named(name: str) -> str:
    """The Hub name or the absolute path that a sweep file would take this name for."""
    return hub_name_in(name) or _absolute(built_in(name))


def _absolute(name: str) -> str:
    return str(Path(name).resolve()) if Path(name).exists() else name
