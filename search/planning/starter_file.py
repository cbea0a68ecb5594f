"""`init`: a commented sweep file for a model and a folder, made from the family's bundled one."""

import json
import os
import re
from itertools import cycle
from pathlib import Path

from search.sweep_file.editor_schema import write_with_schema
from search.sweep_file.paths import built_in
from search.sweep_file.reader import BUNDLED
from trainable.config import DataSettings
from trainable.data.clip_reading import USUAL_FRAMES, frames_for, is_a_clip
from trainable.data.folder import Entry, list_folder
from trainable.data.held_out import enough_to_hold_out
from trainable.data.hub_datasets import address_for
from trainable.data.unpacking import as_folder
from trainable.errors import InputError
from trainable.models.source import read_model

SUBJECT = "a photo of sks dog"  # as the bundled files write it
_SMALL_RESOLUTION = 128
_DANGLING = re.compile(r"(,|\s(a|an|the|in|on|at|with|of)\b)+$", re.IGNORECASE)


def write_sweep_file(
    model: str, images: Path, prompt: str | None, class_prompt: str | None, base_model: str | None, output: Path
) -> list[str]:
    """Writes the file, and returns a line on each value in it that the user may not expect."""
    if output.exists():
        raise InputError(f"{output} exists already. Name another file with --output.")
    on_the_hub = address_for(str(images))
    name = on_the_hub or _absolute(built_in(str(images)))
    if not (folder := as_folder(name, DataSettings()).folder).is_dir():
        raise InputError(f"{images} isn't a folder, a zip, a parquet file or an hf://datasets/ address.")

    def as_written(name: str) -> str:
        """Inside the file's folder it is relative, so that it travels with a job's upload."""
        path, home = Path(_absolute(name)), output.resolve().parent
        return os.path.relpath(path, home) if path.is_relative_to(home) else str(path) if path.exists() else name

    source = read_model(_absolute(built_in(model)), base_model and _absolute(base_model))
    source = source.for_data(DataSettings(path=name))
    text = (BUNDLED / f"{source.family.name}.yaml").read_text(encoding="utf-8")
    entries = list_folder(folder, source.family.edits, clips=source.frames_a_second > 0).entries
    subjects = cycle([prompt] if prompt else _subjects(entries))
    text = re.sub(rf"(?<=    - ){SUBJECT}(.*)", lambda found: _quoted(next(subjects) + found[1]), text)
    lines = {
        "model": f"model: {_quoted(as_written(model))}"
        + (f"\nbase_model: {_quoted(as_written(base_model))}" if base_model else ""),
        "  path": f"  path: {_quoted(on_the_hub or as_written(str(images)))}",
        "  prompt": f"  # prompt: {SUBJECT}" if prompt is None else f"  prompt: {_quoted(prompt)}",
        "  resolution": f"  resolution: {source.native_resolution}",
    }
    notes = []
    if source.frames_a_second:
        frames, shortest = frames_for([entry.path for entry in entries], source.frames_a_second)
        lines["  frames"] = f"  frames: {frames}"
        if shortest:
            notes.append(
                f"data.frames is {frames}, not the usual {USUAL_FRAMES}, because {shortest.name} is no longer. So it "
                f"learns only {frames / source.frames_a_second:.1f} s of motion at a time. For more, remove the "
                "shortest clips and raise data.frames."
            )
    if all(is_a_clip(entry.path) for entry in entries):  # whose subject can't be told from its background
        text = re.sub(r"  background: .*\n", "", text)
    if source.family.animates:  # which holds out only clips
        entries = [entry for entry in entries if is_a_clip(entry.path)]
    if "\n  prompts:" not in text and (held_out := enough_to_hold_out(len(entries))):  # where prompts decide, none is
        text = text.replace("\ntrain:", f"\n  validation: {held_out}  # images held out, to score trials on\ntrain:", 1)
    if class_prompt:
        if "# class_prompt:" not in text:
            raise InputError(f"--class-prompt needs a text-to-image model, and this is {source.family.name}.")
        lines["  # class_prompt"] = f"  class_prompt: {_quoted(class_prompt)}"
        text = text.replace("# prior_loss_weight:", "prior_loss_weight:")
    if source.native_resolution <= _SMALL_RESOLUTION:
        text = _for_small_pictures(text)
    if source.is_distilled:
        lines["  steps"] = f"  steps: {source.distilled_steps}"
        text = re.sub(r"  # guidance_scale: .*", "  guidance_scale: 0  # a distilled model draws without", text)
    for key, line in lines.items():
        text = re.sub(rf"^{key}: .*?(?=  #|$)", line.replace("\\", "\\\\"), text, count=1, flags=re.MULTILINE)
    write_with_schema(output, text)
    return notes


def _for_small_pictures(text: str) -> str:
    """One small picture fills no device, and gains nothing from half precision or from quantising."""
    if "batch_size: 1 " in text:
        text = text.replace("learning_rate: 1e-4\n", "learning_rate: 2e-4  # twice theirs, for four times the batch\n")
    text = text.replace("batch_size: 1 ", "batch_size: 4 ").replace("batch_size: [1, 2, 4]", "batch_size: [4, 8]")
    return text.replace("  mixed_precision:", "  # mixed_precision:").replace("  quantize:", "  # quantize:")


def _subjects(entries: list[Entry]) -> list[str]:
    """Each folder whose name is its images' caption is a subject. Failing that, the captions have one."""
    named = sorted({entry.folder_caption for entry in entries if entry.folder_caption and not entry.caption})
    return named if len(named) > 1 else [_shared_subject(entries)]


def _shared_subject(entries: list[Entry]) -> str:
    """The words that every caption starts with, or else the first caption's opening phrase."""
    captions = [entry.caption or entry.folder_caption or "" for entry in entries]
    words = [caption.split() for caption in captions if caption]
    shared = " ".join(os.path.commonprefix(words)) if words else SUBJECT  # noqa: RUF071 (these are words, not paths)
    return _DANGLING.sub("", shared) or " ".join(words[0]).partition(",")[0]


def _absolute(name: str) -> str:
    return str(Path(name).resolve()) if Path(name).exists() else name


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
