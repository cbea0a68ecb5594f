"""Writing a recipe as another trainer's config. What it warns of comes from reading that config back."""

import stat
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path, PureWindowsPath
from textwrap import shorten
from typing import Any, NamedTuple

from search.sweep_file.space import shown
from search.trainers import ai_toolkit, diffusers_command, kohya_config, kohya_editing
from search.trainers.imports import as_sweep, read_job
from search.trainers.job import UNET_BLOCKS, UNET_CONVOLUTIONS, Origin, TrainingJob
from search.trainers.rate_conversion import converted
from trainable.config import MEMORY_KEYS, DataFolder, DataSettings, Recipe
from trainable.data.folder import IMAGE_SUFFIXES, list_folder
from trainable.errors import InputError
from trainable.formats.buckets import address_of
from trainable.formats.files import write_text
from trainable.phrases import listed

Writer = Callable[[TrainingJob, Recipe, Path], dict[Path, str]]


class ConfigFormat(NamedTuple):
    """How a format is written."""

    write: Writer
    write_home: Callable[[TrainingJob, Recipe, Origin, Path], dict[Path, str]]  # into a user's own file
    endings: tuple[str, ...]  # by which its trainer and `import` know a new file
    names: tuple[str, ...]  # of the trainers whose own files it edits


TRAINERS = {
    "kohya-config": ConfigFormat(
        kohya_config.write, kohya_editing.write_home, (".toml",), ("kohya's sd-scripts", "musubi-tuner", "kohya_ss")
    ),
    "ai-toolkit": ConfigFormat(ai_toolkit.write, ai_toolkit.write_home, (".yaml", ".yml"), ("ai-toolkit",)),
    "diffusers-command": ConfigFormat(diffusers_command.write, diffusers_command.write_home, (".sh",), ("diffusers",)),
}
_MOVE_THE_RATE = (
    "optimizer",
    "lora_init",
    "lora_alpha",
    "lora_targets",
    "lora_variant",
    "batch_size",
    "precondition_outputs",
)
_DATA_KEYS = (
    "resolution",
    "lower_resolutions",
    "aspect_buckets",
    "random_flip",
    "shuffle_tags",
    "trigger_word",
    "class_prompt",
)


class TrainedRecipe(NamedTuple):
    """A recipe, with the facts of its training that another trainer's config depends on."""

    recipe: Recipe
    max_images: int  # which its schedule follows
    own_shift: float | None  # that a flow model trains with, where the recipe names none
    widths: list[int]  # the inputs of each adapted layer


def write_config(
    job: TrainingJob, trained: TrainedRecipe, format: str, output: Path, imported_from: list[str]
) -> tuple[list[Path], list[str]]:
    """Writes a recipe, into the file that its sweep was imported from if it can. Returns the files, and warnings."""
    own_shift, total = trained.own_shift, trained.max_images
    trainer = TRAINERS[format]
    original = _original(imported_from, job, trainer, output)

    def write(recipe: Recipe, path: Path) -> dict[Path, str]:
        if original is None:
            return trainer.write(job, recipe, path)
        theirs = _in_plain_terms(as_sweep(original).train, job, own_shift, original.length.get("max_images", total))
        return trainer.write_home(job, recipe, Origin(original, theirs), path)

    def read_back(recipe: Recipe) -> TrainingJob:
        with tempfile.TemporaryDirectory() as scratch:
            for path, text in write(recipe, Path(scratch, output.name)).items():
                write_text(path, text)
            return read_job([Path(scratch, output.name)])

    def as_read(recipe: Recipe) -> Recipe:
        return _in_plain_terms(as_sweep(read_back(recipe)).train, job, own_shift, job.length["max_images"])

    plain = _in_plain_terms(trained.recipe, job, own_shift, total)
    recipe, conversion = converted(plain, as_read, trained.widths)
    there, files = read_back(recipe), write(recipe, output)
    if taken := [str(path) for path in files if path.exists()]:
        raise InputError(f"{listed(taken)} exists already. Name another file.")
    for path, text in files.items():
        write_text(path, text)
        if original and original.source:  # which may be private, for the tokens in it
            path.chmod(original.source.path.stat().st_mode | stat.S_IWUSR)
    warnings = [*filter(None, [conversion]), *_differences(job, recipe, there, own_shift), *dict.fromkeys(job.notes)]
    warnings += [note for note in there.notes if note.startswith(("lora_rank:", "train_text_encoder:"))]
    return list(files), warnings


def _original(imported_from: list[str], job: TrainingJob, trainer: ConfigFormat, output: Path) -> TrainingJob | None:
    """The imported job whose file the output can be made of, if there is one. If not, a note may say why."""
    imported = _imported_job(imported_from, job)
    if imported and imported.source and imported.trainer in trainer.names:
        path = imported.source.path
        if imported.stand_ins:
            job.notes.append(f"it has only the recipe, which wouldn't suit {path.name}. {imported.stand_ins[0]}")
        elif output.suffix.lower() != path.suffix.lower():
            job.notes.append(f"it has only the recipe. For all of {path.name} with it, end the name in {path.suffix}.")
        else:
            job.trainer, job.notes = imported.trainer, list(_kept_from(imported, job))
            return imported
    if output.suffix.lower() not in trainer.endings:
        why = f" There, {job.notes[-1]}" if imported and imported.stand_ins else ""
        raise InputError(
            f"{output} should end in {trainer.endings[0]}, which its readers go by. Name another file.{why}"
        )
    return None


def _kept_from(imported: TrainingJob, job: TrainingJob) -> Iterator[str]:
    """What the user's file keeps, though the sweep ran otherwise."""

    def names(*paths: str | None) -> list[str]:
        return sorted(PureWindowsPath(path).name for path in paths if path)

    if imported.left_out:
        yield f"it keeps these, which the sweep didn't train with: {', '.join(dict.fromkeys(imported.left_out))}."
    if names(imported.header.get("model")) != names(job.header.get("model")):
        yield f"it keeps its own model, and the sweep ran on {job.header['model']}."
    own = [imported.data.get("path"), *(folder["path"] for folder in imported.data.get("folders", []))]
    if names(*own) != names(*job.data["sources"]) or imported.data.get("prompt") != job.data["prompt"]:
        yield f"it keeps its own folders and prompt, and the sweep ran on {listed(job.data['sources'])}."


def _imported_job(imported_from: list[str], job: TrainingJob) -> TrainingJob | None:
    """What the sweep was imported from. A file that has moved is looked for in the current folder."""
    paths = [Path(name) for name in imported_from]
    try:
        return read_job([path if path.exists() else Path(path.name) for path in paths]) if paths else None
    except InputError as error:
        remedy = "To have its other settings too, put it in this folder and export again."
        job.notes.append(f"it has only the recipe, since the imported file can't be used ({error}) {remedy}")
        return None


def image_folders(source: DataFolder, data: DataSettings, job: TrainingJob) -> Iterator[dict[str, Any]]:
    """Each folder of a source that holds images, which the trainers take one by one, with captions from .txt files."""
    root = Path(source.path)
    listing = (
        list_folder(root, job.family.edits, data.folders_read_apart) if root.is_dir() and not address_of(root) else None
    )
    if not listing or not listing.entries:
        name = address_of(root) or source.path
        job.notes.append(f"{name} is no folder of images on this machine. Name one there, with .txt captions.")
        yield {"path": name, "prompt": source.prompt, "repeats": source.repeats or 1}
        return
    captioned = sum(bool(each.caption) for each in listing.entries)
    job.has_captions |= bool(captioned)
    if captioned > Counter(path.suffix.lower() for path in listing.caption_files)[".txt"]:
        job.notes.append(f"some captions in {root} aren't in .txt files. Save each beside its image.")
    strays = {
        path for path in root.rglob("*") if path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".")
    }
    strays -= {path for entry in listing.entries for path in (entry.path, *entry.sources)}
    for folder, entry in {each.path.parent: each for each in listing.entries}.items():
        if beside := sorted(path for path in strays if path.parent == folder):
            job.notes.append(f"that trainer takes every image in {folder}, so move out those like {beside[0].name}.")
        yield {
            "stray_below": min((path for path in strays if folder in path.parent.parents), default=None),
            "path": str(folder),
            "prompt": source.prompt or entry.folder_caption,
            "repeats": source.repeats or entry.repeats,
        }


def _in_plain_terms(recipe: Recipe, job: TrainingJob, own_shift: float | None, total: int) -> Recipe:
    """One spelling for each thing that has several."""
    is_usual = job.is_unet and recipe.lora_targets == "attention"
    is_all_blocks = recipe.lora_targets == UNET_BLOCKS + UNET_CONVOLUTIONS
    changes = {
        "flow_shift": recipe.flow_shift or own_shift,
        "warmup_images": recipe.warmup_of(total),
        "warmup_share": 0.0,
        "lora_alpha": float(f"{recipe.lora_scale * recipe.lora_rank:.12g}"),
        "use_rslora": False,
        "lora_targets": None if is_usual else "blocks" if is_all_blocks else recipe.lora_targets,
        "text_encoder_lr": None if recipe.text_encoder_lr == recipe.learning_rate else recipe.text_encoder_lr,
        "max_grad_norm": recipe.max_grad_norm if 0 < (recipe.max_grad_norm or 0) < 1e9 else None,
    }
    return recipe.resolved(recipe.seed or 0).model_copy(update=changes)


def _differences(job: TrainingJob, ours: Recipe, there: TrainingJob, own_shift: float | None) -> Iterator[str]:
    file = as_sweep(there)
    theirs = _in_plain_terms(file.train, job, own_shift, job.length["max_images"])
    if theirs.lora_targets in (job.layers, list(job.family.lora_targets) if not ours.lora_targets else job.layers):
        theirs = theirs.model_copy(update={"lora_targets": ours.lora_targets})
    values = {
        key: (each, getattr(theirs, key)) for key, each in ours if key not in (*MEMORY_KEYS, "seed", "start_from")
    }
    if ours.start_from and not theirs.start_from:
        yield f"it went on from another LoRA. Name that one, in a layout that {job.trainer} reads, as the start there."
    values |= {f"data.{key}": (job.data[key], getattr(file.data, key)) for key in _DATA_KEYS}
    if job.data["shuffle_tags"] and file.data.shuffle_tags:
        values["data.keep_tags"] = job.data["keep_tags"], file.data.keep_tags
    values["search.max_images"] = job.length["max_images"], file.search.max_images or 0
    for key, (here, elsewhere) in values.items():
        if here != elsewhere and not (key.endswith("_images") and abs(here - elsewhere) < ours.batch_size):
            so = " So the rate may not carry over." if key in _MOVE_THE_RATE else ""
            yield f"{key} is {_short(here)} here, and {_short(elsewhere)} in {job.trainer}.{so}"


def _short(value: Any) -> str:
    return (
        "the default"
        if value is None or value == []
        else shorten(", ".join(map(str, value)) if isinstance(value, list) else shown(value), 90, placeholder=" …")
    )
