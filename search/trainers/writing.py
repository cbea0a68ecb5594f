"""Writing a recipe as another trainer's config. What it warns of comes from reading that config back."""

import stat
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from search.trainers.ai_toolkit import editor as ai_toolkit_editor
from search.trainers.ai_toolkit import writer as ai_toolkit_writer
from search.trainers.diffusers_command import writer as diffusers_writer
from search.trainers.editing import ImportedRecipe
from search.trainers.imports import as_sweep, read_job
from search.trainers.job import TrainerName, TrainingJob
from search.trainers.kohya import editor as kohya_editor
from search.trainers.kohya import writer as kohya_writer
from search.trainers.rate_conversion import converted
from search.trainers.recipe_differences import normalised, recipe_differences
from trainable.config import DataFolder, DataSettings, Recipe
from trainable.data.folder import IMAGE_SUFFIXES, list_folder
from trainable.errors import InputError
from trainable.formats.buckets import address_of
from trainable.formats.files import write_text
from trainable.phrases import listed


class ConfigFormat(NamedTuple):
    """One of `export`'s formats for a recipe. Both of its functions return the texts of files, by their paths."""

    write: Callable[[TrainingJob, Recipe, Path], dict[Path, str]]  # makes new files
    edit: Callable[[TrainingJob, Recipe, ImportedRecipe, Path], dict[Path, str]]  # makes them of a user's own
    endings: tuple[str, ...]  # by which its trainer and `import` know a new file
    trainers: tuple[str, ...]  # whose files it can edit


CONFIG_FORMATS = {
    "kohya-config": ConfigFormat(
        write=kohya_writer.write,
        edit=kohya_editor.edit_for_export,
        endings=(".toml",),
        trainers=(TrainerName.SD_SCRIPTS, TrainerName.MUSUBI, TrainerName.KOHYA_SS),
    ),
    "ai-toolkit": ConfigFormat(
        write=ai_toolkit_writer.write,
        edit=ai_toolkit_editor.edit_for_export,
        endings=(".yaml", ".yml"),
        trainers=(TrainerName.AI_TOOLKIT,),
    ),
    "diffusers-command": ConfigFormat(
        write=diffusers_writer.write,
        edit=diffusers_writer.edit_for_export,
        endings=(".sh",),
        trainers=(TrainerName.DIFFUSERS,),
    ),
}
# The notes of a reader that say how its trainer adapts other layers than we do, which holds for an export too.
_NOTES_ON_LAYERS = ("lora_rank:", "train_text_encoder:")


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
    config_format = CONFIG_FORMATS[format]
    imported = _recipe_to_edit(job, trained, config_format, output, imported_from)

    def texts_of(recipe: Recipe, path: Path) -> dict[Path, str]:
        if imported:
            return config_format.edit(job, recipe, imported, path)
        return config_format.write(job, recipe, path)

    def read_back(recipe: Recipe) -> TrainingJob:
        with tempfile.TemporaryDirectory() as scratch:
            draft = Path(scratch, output.name)
            for path, text in texts_of(recipe, draft).items():
                write_text(path, text)
            return read_job([draft])

    def as_read(recipe: Recipe) -> Recipe:
        return normalised(as_sweep(read_back(recipe)).train, job, trained.own_shift, job.length["max_images"])

    ours = normalised(trained.recipe, job, trained.own_shift, trained.max_images)
    recipe, conversion_note = converted(ours, as_read, trained.widths)
    their_job = read_back(recipe)
    files = texts_of(recipe, output)
    _save(files, imported)

    warnings = [conversion_note] if conversion_note else []
    warnings += recipe_differences(job, recipe, as_sweep(their_job), trained.own_shift)
    warnings += dict.fromkeys(job.notes)  # each writing has added its notes again
    warnings += [note for note in their_job.notes if note.startswith(_NOTES_ON_LAYERS)]
    return list(files), warnings


def _save(files: dict[Path, str], imported: ImportedRecipe | None) -> None:
    taken = [str(path) for path in files if path.exists()]
    if taken:
        raise InputError(f"{listed(taken)} exists already. Name another file.")
    for path, text in files.items():
        write_text(path, text)
        if imported:  # whose file may be private, for the tokens in it
            path.chmod(imported.source.path.stat().st_mode | stat.S_IWUSR)


def _recipe_to_edit(
    job: TrainingJob, trained: TrainedRecipe, config_format: ConfigFormat, output: Path, imported_from: list[str]
) -> ImportedRecipe | None:
    """Returns the imported recipe, if the output can be made of its file. If it can't, a note may say why."""
    imported = _read_again(imported_from, job)
    why_not = ""
    if imported and imported.source and imported.trainer in config_format.trainers:
        path = imported.source.path
        if imported.stand_ins:
            note = f"it has only the recipe, which wouldn't suit {path.name}. {imported.stand_ins[0]}"
            job.notes.append(note)
            why_not = f" There, {note}"
        elif output.suffix.lower() != path.suffix.lower():
            job.notes.append(f"it has only the recipe. For all of {path.name} with it, end the name in {path.suffix}.")
        else:
            job.trainer = imported.trainer
            job.notes = list(_notes_on_what_is_kept(imported, job))  # the earlier ones were for a new file
            total_images = imported.length.get("max_images", trained.max_images)
            return ImportedRecipe(imported, normalised(as_sweep(imported).train, job, trained.own_shift, total_images))

    if output.suffix.lower() not in config_format.endings:
        ending = config_format.endings[0]
        raise InputError(f"{output} should end in {ending} for this format. Name another file.{why_not}")
    return None


def _read_again(imported_from: list[str], job: TrainingJob) -> TrainingJob | None:
    """Reads what the sweep was imported from. A file that has moved is looked for in the current folder."""
    if not imported_from:
        return None
    paths = [path if path.exists() else Path(path.name) for path in map(Path, imported_from)]
    try:
        return read_job(paths)
    except InputError as error:
        remedy = "To have its other settings too, put it in this folder and export again."
        job.notes.append(f"it has only the recipe, since the imported file can't be used ({error}) {remedy}")
        return None


def _notes_on_what_is_kept(imported: TrainingJob, job: TrainingJob) -> Iterator[str]:
    """Yields a note on each thing that the user's file keeps, though the sweep ran otherwise."""
    if imported.left_out:
        yield f"it keeps these, which the sweep didn't train with: {', '.join(dict.fromkeys(imported.left_out))}."
    if _last_names([imported.header.get("model")]) != _last_names([job.header.get("model")]):
        yield f"it keeps its own model, and the sweep ran on {job.header['model']}."
    its_folders = [imported.data.get("path"), *(folder["path"] for folder in imported.data.get("folders", []))]
    has_other_folders = _last_names(its_folders) != _last_names(job.data["sources"])
    if has_other_folders or imported.data.get("prompt") != job.data["prompt"]:
        yield f"it keeps its own folders and prompt, and the sweep ran on {listed(job.data['sources'])}."


def _last_names(paths: Iterable[str | None]) -> list[str]:
    """Returns the paths without their folders, which differ from one machine to another."""
    return sorted(PureWindowsPath(path).name for path in paths if path)


def image_folders(source: DataFolder, data: DataSettings, job: TrainingJob) -> Iterator[dict[str, Any]]:
    """Yields each folder under a source that holds images, since the trainers take them one by one.

    The job gets a note for whatever a trainer would read differently there.
    """
    root = Path(source.path)
    listing = None
    if root.is_dir() and not address_of(root):
        listing = list_folder(root, job.family.edits, data.folders_read_apart)
    if not listing or not listing.entries:
        name = address_of(root) or source.path
        job.notes.append(f"{name} isn't a folder of images on this machine. Put one with .txt captions in its place.")
        yield {"path": name, "prompt": source.prompt, "repeats": source.repeats or 1}
        return

    captions = sum(1 for entry in listing.entries if entry.caption)
    text_files = sum(1 for path in listing.caption_files if path.suffix.lower() == ".txt")
    if captions:
        job.has_captions = True
    if captions > text_files:
        job.notes.append(f"some captions in {root} aren't in .txt files. Save each beside its image.")

    used_images = {path for entry in listing.entries for path in (entry.path, *entry.sources)}
    unused_images = sorted(_images_under(root) - used_images)
    an_entry_of_each_folder = {entry.path.parent: entry for entry in listing.entries}
    for folder, entry in an_entry_of_each_folder.items():
        unused_inside = [path for path in unused_images if path.parent == folder]
        unused_below = [path for path in unused_images if folder in path.parent.parents]
        if unused_inside:
            example = unused_inside[0].name
            job.notes.append(f"that trainer takes every image in {folder}, so move out those like {example}.")
        yield {
            "path": str(folder),
            "prompt": source.prompt or entry.folder_caption,
            "repeats": source.repeats or entry.repeats,
            "unused_image_below": unused_below[0] if unused_below else None,
        }


def _images_under(root: Path) -> set[Path]:
    return {path for path in root.rglob("*") if path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".")}
