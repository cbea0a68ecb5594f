"""A trial's recipe as another trainer's config."""

import math
from pathlib import Path

from safetensors import safe_open

from search.store.records import Record
from search.store.results import Results
from search.trainers.job import TrainingJob
from search.trainers.writing import TrainedRecipe, image_folders, write_config
from trainable.config import DataSettings
from trainable.data.folder import list_folder
from trainable.errors import InputError
from trainable.models.hub import read_config


def export_recipe(results: Results, record: Record, format: str, output: Path) -> tuple[list[Path], list[str]]:
    """Writes a trial's recipe, into the file that the sweep was imported from if it can. Returns files and warnings."""
    if record.source:
        raise InputError(f"The {format} format is a recipe, and a ranked file has none. Export its weights instead.")
    if results.manifest.model_family.frames_a_second:
        raise InputError(
            "diffsweep writes no config for another trainer's video jobs. best/recipe.yaml has the values."
        )
    if not (method := record.recipe.method_spec).has_trainer_configs:
        raise InputError(
            f"The {format} format is for a LoRA, and this is {method.name}. best/recipe.yaml has the values."
        )
    job, own_shift, total = _job_of(results, record), _own_shift(results), results.manifest.budget.max_images
    trained = TrainedRecipe(record.recipe, total, own_shift, list(_widths(results, record).values()))
    files, warnings = write_config(job, trained, format, output, results.manifest.settings["imported_from"])
    if record.weights.images != job.length["max_images"]:
        warnings.append(f"its weights are from {record.weights.images:,} images, before its schedule ends.")
    if record.strength != 1:
        warnings.append(f"it won at a strength of {record.strength:g}, so load the new LoRA at that.")
    return files, warnings


def _widths(results: Results, record: Record) -> dict[str, int]:
    """The denoiser's adapted layers, each with the number of its inputs."""
    prefix = f"{results.manifest.model_family.denoiser}."
    with safe_open(results.weights(record), "numpy") as file:
        names = [name for name in file.keys() if name.startswith(prefix) and ".lora_A." in name]  # noqa: SIM118
        shapes = {
            name.removeprefix(prefix).partition(".lora_A.")[0]: file.get_slice(name).get_shape() for name in names
        }
    return {layer: math.prod(shape[1:]) for layer, shape in shapes.items()}


def _job_of(results: Results, record: Record) -> TrainingJob:
    manifest = results.manifest
    settings, family = manifest.settings, manifest.model_family
    data = DataSettings(**settings["data"])
    job = TrainingJob(
        "", family, {key: each for key, each in settings.items() if isinstance(each, str)}, data.model_dump()
    )
    job.data["resolution"] = data.resolution or manifest.resolution or job.usual.data.resolution
    job.data["folders"] = [each for source in data.sources.values() for each in image_folders(source, data, job)]
    job.data["sources"] = [source.path for source in data.sources.values()]
    if data.class_path and Path(data.class_path).is_dir():
        job.class_images = len(list_folder(Path(data.class_path)).entries)
    if family.edits:
        job.notes.append("name the folder of source images as that trainer asks.")
    stops_early = record.recipe.lr_scheduler == "constant"
    job.length = {"max_images": record.weights.images if stops_early else manifest.budget.max_images}
    job.layers = list(_widths(results, record))
    return job


def _own_shift(results: Results) -> float | None:
    """The shift that a flow model trains with, where its recipe names none."""
    settings, manifest = results.manifest.settings, results.manifest
    base = settings["base_model"] or settings["model"]
    if not manifest.model_family.is_flow:
        return None
    config = read_config(base, "scheduler/scheduler_config.json", "model", manifest.revisions.get(base)) or {}
    return 1.0 if config.get("use_dynamic_shifting") else config.get("shift", 1.0)
