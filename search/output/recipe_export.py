"""A trial's recipe as another trainer's config. What it warns of comes from reading that config back."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from textwrap import shorten
from typing import Any

from safetensors import safe_open

from search.config.space import shown
from search.config.trainers import ai_toolkit, diffusers_command, kohya_config
from search.config.trainers.imports import as_sweep, read_job
from search.config.trainers.job import TrainingJob
from search.store.records import Record
from search.store.results import Results
from trainable.config import MEMORY_KEYS, DataFolder, DataSettings, Recipe
from trainable.data.folder import list_folder
from trainable.errors import InputError
from trainable.formats.buckets import address_of
from trainable.formats.files import write_text
from trainable.models.hub import read_config
from trainable.phrases import listed
from trainable.registry.families import FAMILIES

# Each format's writer, and the ending by which its trainer and `import` know the file.
TRAINERS: dict[str, tuple[Any, tuple[str, ...]]] = {
    "kohya-config": (kohya_config, (".toml",)),
    "ai-toolkit": (ai_toolkit, (".yaml", ".yml")),
    "diffusers-command": (diffusers_command, (".sh",)),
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
    """The files that it wrote, and its warnings."""
    if not record.recipe.has_rank:
        raise InputError(f"The {format} format is for a LoRA, and this is method: {record.recipe.method}.")
    job, own_shift = _job_of(results, record), _own_shift(results)
    recipe = _in_plain_terms(record.recipe, job, own_shift, results.manifest.budget.max_images)
    files = TRAINERS[format][0].write(job, recipe, output)
    if taken := [str(path) for path in files if path.exists()]:
        raise InputError(f"{listed(taken)} exists already. Name another file.")
    for path, text in files.items():
        write_text(path, text)
    there = read_job([output])
    warnings = [*_differences(job, recipe, there, own_shift), *job.notes]
    warnings += [note for note in there.notes if note.startswith(("lora_rank:", "train_text_encoder:"))]
    if record.best and record.best.images != job.length["max_images"]:
        warnings.append(f"its best checkpoint was at {record.best.images:,} images, before its schedule ends.")
    if record.strength != 1:
        warnings.append(f"it won at a strength of {record.strength:g}, so load the new LoRA at that.")
    return list(files), warnings


def _job_of(results: Results, record: Record) -> TrainingJob:
    manifest = results.manifest
    settings, family = manifest.settings, FAMILIES[manifest.family]
    data = DataSettings(**settings["data"])
    job = TrainingJob(
        "", family, {key: each for key, each in settings.items() if isinstance(each, str)}, data.model_dump()
    )
    job.data["resolution"] = data.resolution or manifest.resolution or job.usual.data.resolution
    job.data["folders"] = [each for source in data.sources.values() for each in _image_folders(source, data, job)]
    if data.class_path and Path(data.class_path).is_dir():
        job.class_images = len(list_folder(Path(data.class_path)).entries)
    if family.edits:
        job.notes.append("name the folder of source images as that trainer asks.")
    stops_early = record.best and record.recipe.lr_scheduler == "constant"
    job.length = {"max_images": record.best.images if record.best and stops_early else manifest.budget.max_images}
    with safe_open(results.weights(record), "numpy") as file:
        names = [name for name in file.keys() if name.startswith(family.denoiser) and ".lora_A." in name]  # noqa: SIM118
    job.layers = [name.removeprefix(f"{family.denoiser}.").partition(".lora_A.")[0] for name in names]
    return job


def _image_folders(source: DataFolder, data: DataSettings, job: TrainingJob) -> Iterator[dict[str, Any]]:
    """Those trainers take each folder that holds images by itself, and captions from .txt files."""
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
    for folder, entry in {each.path.parent: each for each in listing.entries}.items():
        yield {
            "path": str(folder),
            "prompt": source.prompt or entry.folder_caption,
            "repeats": source.repeats or entry.repeats,
        }


def _own_shift(results: Results) -> float | None:
    """That a flow model trains with, where its recipe names none."""
    settings, manifest = results.manifest.settings, results.manifest
    base = settings["base_model"] or settings["model"]
    if not FAMILIES[manifest.family].is_flow:
        return None
    config = read_config(base, "scheduler/scheduler_config.json", "model", manifest.revisions.get(base)) or {}
    return 1.0 if config.get("use_dynamic_shifting") else config.get("shift", 1.0)


def _in_plain_terms(recipe: Recipe, job: TrainingJob, own_shift: float | None, total: int) -> Recipe:
    """One spelling for each thing that has several."""
    is_usual = job.is_unet and recipe.lora_targets == "attention"
    changes = {
        "flow_shift": recipe.flow_shift or own_shift,
        "warmup_images": recipe.warmup_of(total),
        "warmup_share": 0.0,
        "lora_alpha": float(f"{recipe.lora_scale * recipe.lora_rank:.12g}"),
        "use_rslora": False,
        "lora_targets": None if is_usual else recipe.lora_targets,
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
    for key, (here, elsewhere) in values.items():
        if here != elsewhere and not (key == "warmup_images" and abs(here - elsewhere) < ours.batch_size):
            so = " So the rate may not carry over." if key in _MOVE_THE_RATE else ""
            yield f"{key} is {_short(here)} here, and {_short(elsewhere)} in {job.trainer}.{so}"


def _short(value: Any) -> str:
    return (
        "the default"
        if value is None
        else shorten(", ".join(value) if isinstance(value, list) else shown(value), 90, placeholder=" …")
    )
