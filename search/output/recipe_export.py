"""A trial's recipe as another trainer's config. What it warns of comes from reading that config back."""

import math
import stat
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path, PureWindowsPath
from textwrap import shorten
from typing import Any, NamedTuple

from safetensors import safe_open

from search.store.records import Record
from search.store.results import Results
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
from trainable.models.hub import read_config
from trainable.phrases import listed
from trainable.registry.families import FAMILIES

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
_DATA_KEYS = ("resolution", "aspect_buckets", "random_flip", "trigger_word", "class_prompt")


def export_recipe(results: Results, record: Record, format: str, output: Path) -> tuple[list[Path], list[str]]:
    """Writes a trial's recipe, into the file that the sweep was imported from if it can. Returns files and warnings."""
    if record.file:
        raise InputError(f"The {format} format is a recipe, and a ranked file has none. Export its weights instead.")
    if FAMILIES[results.manifest.family].frames_a_second:
        raise InputError(
            "diffsweep writes no config for another trainer's video jobs. best/recipe.yaml has the values."
        )
    if not (method := record.recipe.method_spec).has_trainer_configs:
        raise InputError(
            f"The {format} format is for a LoRA, and this is {method.name}. best/recipe.yaml has the values."
        )
    job, own_shift, total = _job_of(results, record), _own_shift(results), results.manifest.budget.max_images
    trainer = TRAINERS[format]
    original = _original(results, job, trainer, output)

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

    trained = _in_plain_terms(record.recipe, job, own_shift, total)
    recipe, conversion = converted(trained, as_read, list(_widths(results, record).values()))
    there, files = read_back(recipe), write(recipe, output)
    if taken := [str(path) for path in files if path.exists()]:
        raise InputError(f"{listed(taken)} exists already. Name another file.")
    for path, text in files.items():
        write_text(path, text)
        if original and original.source:  # which may be private, for the tokens in it
            path.chmod(original.source.path.stat().st_mode | stat.S_IWUSR)
    warnings = [*filter(None, [conversion]), *_differences(job, recipe, there, own_shift), *dict.fromkeys(job.notes)]
    warnings += [note for note in there.notes if note.startswith(("lora_rank:", "train_text_encoder:"))]
    if record.best and record.best.images != job.length["max_images"]:
        warnings.append(f"its best checkpoint was at {record.best.images:,} images, before its schedule ends.")
    if record.strength != 1:
        warnings.append(f"it won at a strength of {record.strength:g}, so load the new LoRA at that.")
    return list(files), warnings


def _original(results: Results, job: TrainingJob, trainer: ConfigFormat, output: Path) -> TrainingJob | None:
    """The imported job whose file the output can be made of, if there is one. If not, a note may say why."""
    imported = _imported_job(results, job)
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
    if names(imported.header["model"]) != names(job.header["model"]):
        yield f"it keeps its own model, and the sweep ran on {job.header['model']}."
    own = [imported.data.get("path"), *(folder["path"] for folder in imported.data.get("folders", []))]
    if names(*own) != names(*job.data["sources"]) or imported.data.get("prompt") != job.data["prompt"]:
        yield f"it keeps its own folders and prompt, and the sweep ran on {listed(job.data['sources'])}."


def _imported_job(results: Results, job: TrainingJob) -> TrainingJob | None:
    """What the sweep was imported from. A file that has moved is looked for in the current folder."""
    paths = [Path(name) for name in results.manifest.settings["imported_from"]]
    try:
        return read_job([path if path.exists() else Path(path.name) for path in paths]) if paths else None
    except InputError as error:
        remedy = "To have its other settings too, put it in this folder and export again."
        job.notes.append(f"it has only the recipe, since the imported file can't be used ({error}) {remedy}")
        return None


def _widths(results: Results, record: Record) -> dict[str, int]:
    """The denoiser's adapted layers, each with the number of its inputs."""
    prefix = f"{FAMILIES[results.manifest.family].denoiser}."
    with safe_open(results.weights(record), "numpy") as file:
        names = [name for name in file.keys() if name.startswith(prefix) and ".lora_A." in name]  # noqa: SIM118
        shapes = {
            name.removeprefix(prefix).partition(".lora_A.")[0]: file.get_slice(name).get_shape() for name in names
        }
    return {layer: math.prod(shape[1:]) for layer, shape in shapes.items()}


def _job_of(results: Results, record: Record) -> TrainingJob:
    manifest = results.manifest
    settings, family = manifest.settings, FAMILIES[manifest.family]
    data = DataSettings(**settings["data"])
    job = TrainingJob(
        "", family, {key: each for key, each in settings.items() if isinstance(each, str)}, data.model_dump()
    )
    job.data["resolution"] = data.resolution or manifest.resolution or job.usual.data.resolution
    job.data["folders"] = [each for source in data.sources.values() for each in _image_folders(source, data, job)]
    job.data["sources"] = [source.path for source in data.sources.values()]
    if data.class_path and Path(data.class_path).is_dir():
        job.class_images = len(list_folder(Path(data.class_path)).entries)
    if family.edits:
        job.notes.append("name the folder of source images as that trainer asks.")
    stops_early = record.best and record.recipe.lr_scheduler == "constant"
    job.length = {"max_images": record.best.images if record.best and stops_early else manifest.budget.max_images}
    job.layers = list(_widths(results, record))
    return job


def _image_folders(source: DataFolder, data: DataSettings, job: TrainingJob) -> Iterator[dict[str, Any]]:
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


def _own_shift(results: Results) -> float | None:
    """The shift that a flow model trains with, where its recipe names none."""
    settings, manifest = results.manifest.settings, results.manifest
    base = settings["base_model"] or settings["model"]
    if not FAMILIES[manifest.family].is_flow:
        return None
    config = read_config(base, "scheduler/scheduler_config.json", "model", manifest.revisions.get(base)) or {}
    return 1.0 if config.get("use_dynamic_shifting") else config.get("shift", 1.0)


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
    values = {key: (each, getattr(theirs, key)) for key, each in ours if key not in (*MEMORY_KEYS, "seed")}
    values |= {f"data.{key}": (job.data[key], getattr(file.data, key)) for key in _DATA_KEYS}
    values["search.max_images"] = job.length["max_images"], file.search.max_images or 0
    for key, (here, elsewhere) in values.items():
        if here != elsewhere and not (key.endswith("_images") and abs(here - elsewhere) < ours.batch_size):
            so = " So the rate may not carry over." if key in _MOVE_THE_RATE else ""
            yield f"{key} is {_short(here)} here, and {_short(elsewhere)} in {job.trainer}.{so}"


def _short(value: Any) -> str:
    return (
        "the default"
        if value is None
        else shorten(", ".join(value) if isinstance(value, list) else shown(value), 90, placeholder=" …")
    )
