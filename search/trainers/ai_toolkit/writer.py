"""Writing a recipe as a new job file for ai-toolkit."""

import io
from pathlib import Path
from typing import Any

from search.trainers.ai_toolkit.architectures import ARCHITECTURE_OF_FAMILY, ATTENTION_LAYERS
from search.trainers.editing import yaml_for_pyyaml
from search.trainers.job import TrainerName, TrainingJob
from search.trainers.translation.written_values import (
    NO_CLIPPING,
    adapts_convolutions,
    lacks_the_family,
    optimizer_options,
    plain_alpha,
    schedule_name,
    total_steps,
    warmup_steps,
)
from trainable.config import Recipe
from trainable.errors import InputError

# It has these of ours. Any other is written as AdamW, or as a constant rate.
_OPTIMIZERS = ("adamw", "adamw8bit", "lion", "prodigy", "adafactor")
_SCHEDULES = ("cosine", "constant_with_warmup")


def write(job: TrainingJob, recipe: Recipe, output: Path) -> dict[Path, str]:
    """Returns the text of a job file, by its path."""
    job.trainer = TrainerName.AI_TOOLKIT
    if job.family.name not in ARCHITECTURE_OF_FAMILY:
        raise lacks_the_family(job)
    _keep_the_top_folders(job)
    config = {"name": job.header["name"], "process": [process_values(job, recipe)]}
    text = io.StringIO()
    yaml_for_pyyaml().dump({"job": "extension", "config": config}, text)
    return {output: f"# For ai-toolkit: python run.py THIS_FILE\n{text.getvalue()}"}


def _keep_the_top_folders(job: TrainingJob) -> None:
    """Drops each folder that lies inside another, since ai-toolkit takes every image under one, however deep."""
    paths = {Path(folder["path"]) for folder in job.folders}
    top_folders = []
    for folder in job.folders:
        unused_image = folder.get("unused_image_below")
        if unused_image:
            raise InputError(
                f"ai-toolkit would train on all that is under {folder['path']}, such as {unused_image}, which the "
                "sweep didn't. Move the pictures to a folder of their own, or use --format kohya-config."
            )
        if paths.isdisjoint(Path(folder["path"]).parents):
            top_folders.append(folder)
    if len(top_folders) < len(job.folders):
        job.notes.append("in ai-toolkit, a subfolder gets the repeats and the prompt of the folder above it.")
    job.data["folders"] = top_folders


def process_values(job: TrainingJob, recipe: Recipe) -> dict[str, Any]:
    """Returns the job file's one `process` for a recipe."""
    process = {
        "type": "sd_trainer",
        "training_folder": "output",
        "device": "cuda:0",
        "trigger_word": job.data.get("trigger_word"),
        "model": _model_values(job, recipe),
        "network": _network_values(job, recipe),
        "datasets": _dataset_values(job, recipe),
        "train": _train_values(job, recipe),
    }
    return dict(_without_nones(process))


def _model_values(job: TrainingJob, recipe: Recipe) -> dict[str, Any]:
    architecture = ARCHITECTURE_OF_FAMILY.get(job.family.name, "")
    if architecture == "flux2_klein_4b" and "9b" in job.header.get("model", "").lower():
        architecture = "flux2_klein_9b"
    return {
        "name_or_path": job.header.get("model"),
        "arch": architecture,
        "vae_path": job.header.get("vae"),
        "is_v_pred": True if job.header.get("prediction_type") == "v_prediction" else None,
        "quantize": recipe.quantize != "none",
    }


def _network_values(job: TrainingJob, recipe: Recipe) -> dict[str, Any]:
    values: dict[str, Any] = {
        "type": recipe.lora_variant,
        "linear": recipe.lora_rank,
        "linear_alpha": plain_alpha(recipe),
    }
    if adapts_convolutions(job, recipe):
        values |= {"conv": recipe.lora_rank, "conv_alpha": plain_alpha(recipe)}
    values["dropout"] = recipe.lora_dropout or None
    has_a_unets_default_targets = job.is_unet and not recipe.lora_targets
    if recipe.lora_targets == "attention" or has_a_unets_default_targets:
        values["network_kwargs"] = {"only_if_contains": ATTENTION_LAYERS}
    return values


def _dataset_values(job: TrainingJob, recipe: Recipe) -> list[dict[str, Any]]:
    data = job.data
    datasets = [
        {"folder_path": folder["path"], "default_caption": folder.get("prompt"), "num_repeats": folder["repeats"]}
        for folder in job.folders
    ]
    if data.get("class_path"):
        datasets.append({"folder_path": data["class_path"], "default_caption": data["class_prompt"], "is_reg": True})

    sides = [*data["lower_resolutions"], data["resolution"]]
    shared = {
        "caption_ext": "txt",
        "caption_dropout_rate": recipe.caption_dropout,
        "resolution": sides if len(sides) > 1 else sides[0],
        "shuffle_tokens": data["shuffle_tags"] or None,
        "buckets": data["aspect_buckets"],
        "flip_x": data["random_flip"],
    }
    return [dataset | shared for dataset in datasets]


def _train_values(job: TrainingJob, recipe: Recipe) -> dict[str, Any]:
    has_class_images = bool(job.data.get("class_path"))
    steps_for_each_of_ours = 2 if has_class_images else 1  # every other step is then of class images

    optimizer = recipe.optimizer.replace("_", "")
    options = optimizer_options(recipe)
    options.pop("eps", None)  # which it sets itself
    if "betas" in options:
        options["betas"] = list(options["betas"])

    schedule = schedule_name(recipe)
    schedule_options = None
    if schedule == "constant_with_warmup":
        schedule_options = {"num_warmup_steps": warmup_steps(recipe) * steps_for_each_of_ours}

    timestep_type = "sigmoid" if recipe.weighting_scheme == "logit_normal" else "linear"
    return {
        "optimizer": optimizer if optimizer in _OPTIMIZERS else "adamw",
        "optimizer_params": options,
        "lr": recipe.learning_rate,
        "batch_size": recipe.batch_size,
        "steps": total_steps(job, recipe) * steps_for_each_of_ours,
        "lr_scheduler": schedule if schedule in _SCHEDULES else "constant",
        "lr_scheduler_params": schedule_options,
        "max_grad_norm": recipe.max_grad_norm or NO_CLIPPING,
        "train_text_encoder": recipe.train_text_encoder,
        "text_encoder_lr": recipe.text_encoder_lr,
        "reg_weight": recipe.prior_loss_weight if has_class_images else None,
        "ema_config": {"use_ema": True, "ema_decay": recipe.ema_decay} if recipe.ema_decay else None,
        "min_snr_gamma": recipe.snr_gamma,
        "noise_offset": recipe.noise_offset or None,
        "noise_scheduler": "flowmatch" if job.family.is_flow else "ddpm",
        "timestep_type": timestep_type if job.family.is_flow else None,
        "dtype": "fp32" if recipe.mixed_precision == "no" else recipe.mixed_precision,
        "gradient_checkpointing": recipe.gradient_checkpointing,
        "disable_sampling": True,
    }


def _without_nones(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nones(inner) for key, inner in value.items() if inner is not None}
    if isinstance(value, list):
        return [_without_nones(inner) for inner in value]
    return value
