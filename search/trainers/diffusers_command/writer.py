"""Writing a recipe as a command line of one of diffusers' example scripts: a new one, or the user's own."""

import math
import shlex
from pathlib import Path
from typing import Any

from search.trainers.diffusers_command.scripts import SCRIPT_OF_FAMILY, SCRIPTS, ExampleScript
from search.trainers.editing import ImportedRecipe, changes_between, edited_command, name_for_the_new_run
from search.trainers.job import TrainerName, TrainingJob
from search.trainers.translation.written_values import (
    NO_CLIPPING,
    lacks_the_family,
    plain_alpha,
    schedule_name,
    total_steps,
    warmup_steps,
)
from trainable.config import Recipe

_USAGE = "#!/bin/sh\n# Run it in examples/dreambooth, in a clone of diffusers.\n"
# These are never written for the scripts of SD 1 and 2, which are the oldest and have the fewest flags.
_LATER_FLAGS = (
    "pretrained_vae_model_name_or_path",
    "random_flip",
    "use_dora",
    "optimizer",
    "text_encoder_lr",
    "snr_gamma",
)


def write(job: TrainingJob, recipe: Recipe, output: Path) -> dict[Path, str]:
    """Returns the text of a shell file, by its path."""
    job.trainer = TrainerName.DIFFUSERS
    script_name = SCRIPT_OF_FAMILY.get(job.family.name)
    if script_name is None:
        raise lacks_the_family(job)
    if len(job.folders) > 1 or not job.folders[0].get("prompt") or job.has_captions:
        job.notes.append(
            "The script trains one folder on one prompt. Give it captions through --dataset_name, where it has that."
        )

    lines = [f"accelerate launch {script_name}.py"]
    for name, value in _flags(job, recipe, SCRIPTS[script_name]).items():
        if value is True:
            lines.append(f"--{name}")
        elif value is not None and value is not False:
            lines.append(f"--{name}={shlex.quote(str(value))}")
    return {output: _USAGE + " \\\n  ".join(lines) + "\n"}


def edit_for_export(job: TrainingJob, recipe: Recipe, imported: ImportedRecipe, output: Path) -> dict[Path, str]:
    """Returns the user's own shell file with the flags in which this recipe differs from theirs, by its path."""
    users_flags = imported.settings
    script = SCRIPTS[imported.source.script]
    after = _flags(job, recipe, script)
    changes = changes_between(_flags(job, imported.recipe, script), after)

    # The user's GPUs stay, and so does their accumulation if the batch divides by it.
    gpus = users_flags.count("num_processes")
    images_a_gpu = math.ceil(recipe.batch_size / gpus)
    accumulation = users_flags.count("gradient_accumulation_steps")
    if images_a_gpu % accumulation:
        accumulation = 1
        changes["gradient_accumulation_steps"] = 1

    changes["learning_rate"] = after["learning_rate"]
    changes["lr_warmup_steps"] = after["lr_warmup_steps"]
    changes["max_train_steps"] = math.ceil(job.length["max_images"] / (images_a_gpu * gpus))
    new_folder = name_for_the_new_run(job, "--output_dir", users_flags.text("output_dir", default="lora"))
    if new_folder:
        changes["output_dir"] = new_folder
    changes["train_batch_size"] = images_a_gpu // accumulation
    changes["scale_lr"] = None  # the rate that is written has that factor already
    return {output: edited_command(imported.source, changes, users_flags)}


def _flags(job: TrainingJob, recipe: Recipe, script: ExampleScript) -> dict[str, Any]:
    """Returns the script's flags for a recipe. One that is None or False is left out."""
    data, folder = job.data, job.folders[0]
    takes_buckets = script.layers is not None  # the scripts from Flux Kontext on, which all have their own layers
    takes_an_alpha = "lora_alpha" in script.defaults
    text_encoder_rate = recipe.text_encoder_lr or recipe.learning_rate
    flags = {
        "pretrained_model_name_or_path": job.header["model"],
        "variant": job.header.get("variant"),
        "pretrained_vae_model_name_or_path": job.header.get("vae") if job.is_unet else None,
        "instance_data_dir": folder["path"],
        "instance_prompt": folder.get("prompt") or "a photo",
        "output_dir": job.header["name"],
        "resolution": data["resolution"],
        "center_crop": True,
        "random_flip": data["random_flip"],
        "use_aspect_ratio_buckets": data["aspect_buckets"] and takes_buckets,
        "rank": recipe.lora_rank,
        "lora_alpha": round(plain_alpha(recipe)) if takes_an_alpha else None,
        "lora_dropout": recipe.lora_dropout or None,
        "use_dora": recipe.lora_variant == "dora" and job.is_unet,
        "optimizer": "prodigy" if recipe.optimizer == "prodigy" else None,  # its only choice beside AdamW
        "use_8bit_adam": recipe.optimizer_spec.package == "bitsandbytes",
        "learning_rate": recipe.learning_rate,
        "train_batch_size": recipe.batch_size,
        "max_train_steps": total_steps(job, recipe),
        "lr_scheduler": schedule_name(recipe),
        "lr_warmup_steps": warmup_steps(recipe),
        "lr_num_cycles": recipe.lr_num_cycles,
        "adam_beta1": recipe.betas[0],
        "adam_beta2": recipe.betas[1],
        "adam_weight_decay": recipe.weight_decay,
        "adam_epsilon": recipe.adam_epsilon,
        "max_grad_norm": recipe.max_grad_norm or NO_CLIPPING,
        "train_text_encoder": recipe.train_text_encoder,
        "text_encoder_lr": text_encoder_rate if recipe.train_text_encoder else None,
        "snr_gamma": recipe.snr_gamma,
        "mixed_precision": recipe.mixed_precision,
        "gradient_checkpointing": recipe.gradient_checkpointing,
        "seed": recipe.seed,
    }
    if script.family == "sd":
        flags |= dict.fromkeys(_LATER_FLAGS, None)
    if data.get("class_prompt"):
        flags |= {
            "with_prior_preservation": True,
            "prior_loss_weight": recipe.prior_loss_weight,
            "class_data_dir": data.get("class_path") or "class-images",
            "class_prompt": data["class_prompt"],
            "num_class_images": max(data["num_class_images"], job.class_images),
        }
    if job.family.is_flow:
        flags |= _flow_flags(job, recipe, script)
    return flags


def _flow_flags(job: TrainingJob, recipe: Recipe, script: ExampleScript) -> dict[str, Any]:
    flags: dict[str, Any] = {
        "weighting_scheme": recipe.weighting_scheme,
        "logit_mean": recipe.logit_mean,
        "logit_std": recipe.logit_std,
        "mode_scale": recipe.mode_scale,
    }
    if "precondition_outputs" in script.defaults:
        flags["precondition_outputs"] = int(recipe.precondition_outputs)
    if "guidance_scale" in job.family.keys:
        flags["guidance_scale"] = recipe.guidance_scale

    targets = recipe.lora_targets or job.family.lora_targets
    layers = job.layers if isinstance(targets, str) else targets  # it takes no pattern and no name of a set
    flags["lora_layers"] = None if recipe.lora_targets == script.layers else ",".join(layers)
    return flags
