"""Writing a recipe as a new training TOML and dataset TOML, for sd-scripts or musubi-tuner."""

import json
from pathlib import Path
from typing import Any

from search.trainers.job import TrainerName, TrainingJob
from search.trainers.kohya.scripts import MODEL_VERSIONS, MUSUBI_SCRIPTS, SCRIPTS
from search.trainers.translation.written_values import (
    adapts_convolutions,
    lacks_the_family,
    optimizer_options,
    plain_alpha,
    schedule_name,
    total_steps,
    warmup_steps,
)
from trainable.config import Recipe
from trainable.phrases import listed

# Any other is its own name with a capital.
_OPTIMIZER_TYPES = {
    "adamw": "AdamW",
    "adamw_8bit": "AdamW8bit",
    "adamw_schedule_free": "AdamWScheduleFree",
    "muon": "torch.optim.Muon",
}


def write(job: TrainingJob, recipe: Recipe, output: Path) -> dict[Path, str]:
    """Returns the texts of a training file and of its dataset file, by their paths."""
    is_musubi = job.family.name in MUSUBI_SCRIPTS
    job.trainer = TrainerName.MUSUBI if is_musubi else TrainerName.SD_SCRIPTS
    script = SCRIPTS.get(job.family.name)
    if script is None:
        raise lacks_the_family(job)
    if script.other_files:
        job.notes.append(
            f"{job.trainer} takes the model as single files: name the denoiser's, and add {listed(script.other_files)}."
        )

    dataset_path = output.with_suffix(".dataset.toml")
    values = training_values(job, recipe) | {"dataset_config": str(dataset_path.resolve())}
    usage = f"# For {job.trainer}: accelerate launch {script.name}.py --config_file THIS_FILE\n"
    dataset_tables = _musubi_dataset_tables(job, recipe) if is_musubi else _sd_scripts_dataset_tables(job, recipe)
    return {output: usage + _as_toml(values), dataset_path: "\n".join(dataset_tables)}


def training_values(job: TrainingJob, recipe: Recipe) -> dict[str, Any]:
    """Returns the training file's keys for a recipe. One that is None is left unset."""
    is_musubi = job.trainer == TrainerName.MUSUBI or job.family.name in MUSUBI_SCRIPTS
    model_key = "dit" if is_musubi else "pretrained_model_name_or_path"
    script = SCRIPTS.get(job.family.name)  # there is none for some families, whose users bring their own file
    convolution_arguments = [f"conv_dim={recipe.lora_rank}", f"conv_alpha={plain_alpha(recipe):g}"]
    values = {
        model_key: job.header.get("model"),
        "model_version": MODEL_VERSIONS.get(job.family.name),
        "vae": job.header.get("vae"),
        "v_parameterization": True if job.header.get("prediction_type") == "v_prediction" else None,
        "output_dir": "output",
        "output_name": job.header["name"],
        "network_module": f"networks.{script.network_module}" if script else None,
        "network_dim": recipe.lora_rank,
        "network_alpha": plain_alpha(recipe),
        "network_dropout": recipe.lora_dropout or None,
        "network_args": convolution_arguments if adapts_convolutions(job, recipe) else None,
        "network_train_unet_only": None if is_musubi else not recipe.train_text_encoder,
        "optimizer_type": _OPTIMIZER_TYPES.get(recipe.optimizer, recipe.optimizer.title()),
        "optimizer_args": [f"{key}={value}" for key, value in optimizer_options(recipe).items()],
        "learning_rate": recipe.learning_rate,
        "text_encoder_lr": recipe.text_encoder_lr,
        "max_grad_norm": recipe.max_grad_norm or 0,
        "max_train_steps": total_steps(job, recipe),
        "lr_scheduler": schedule_name(recipe),
        "lr_warmup_steps": warmup_steps(recipe) or None,
        "lr_scheduler_num_cycles": recipe.lr_num_cycles if recipe.lr_num_cycles > 1 else None,
        "prior_loss_weight": recipe.prior_loss_weight if job.data.get("class_path") else None,
        "min_snr_gamma": recipe.snr_gamma,
        "noise_offset": recipe.noise_offset or None,
        "mixed_precision": recipe.mixed_precision,
        "gradient_checkpointing": recipe.gradient_checkpointing,
        "fp8_base": True if recipe.quantize != "none" else None,
        "sdpa": True,
        "seed": recipe.seed,
    }
    if job.family.is_flow:
        values |= _flow_values(job, recipe, is_musubi)
    return values


def _flow_values(job: TrainingJob, recipe: Recipe, is_musubi: bool) -> dict[str, Any]:
    values: dict[str, Any] = {
        "weighting_scheme": recipe.weighting_scheme,
        "logit_mean": recipe.logit_mean,
        "logit_std": recipe.logit_std,
        "mode_scale": recipe.mode_scale,
    }
    if recipe.weighting_scheme == "none" and not is_musubi:
        values["weighting_scheme"] = "uniform"
    if job.family.name == "sd3":  # whose script has keys of its own, and counts the mean from the clean end
        return values | {"logit_mean": 0.0 - recipe.logit_mean, "training_shift": recipe.flow_shift}
    return values | {
        "timestep_sampling": "sigma",
        "discrete_flow_shift": recipe.flow_shift,
        "guidance_scale": recipe.guidance_scale if "guidance_scale" in job.family.keys else None,
        "model_prediction_type": None if is_musubi else "raw",
    }


def _general_values(job: TrainingJob, batch_size: int) -> dict[str, Any]:
    return {
        "resolution": [job.data["resolution"]] * 2,
        "batch_size": batch_size,
        "enable_bucket": job.data["aspect_buckets"],
        "caption_extension": ".txt",
    }


def _musubi_dataset_tables(job: TrainingJob, recipe: Recipe) -> list[str]:
    if any(folder.get("prompt") for folder in job.folders):
        job.notes.append("musubi-tuner has no prompt for images without a caption: give each a .txt file.")
    tables = [_table("[general]", _general_values(job, recipe.batch_size))]
    for folder in job.folders:
        tables.append(_table("[[datasets]]", {"image_directory": folder["path"], "num_repeats": folder["repeats"]}))
    return tables


def _sd_scripts_dataset_tables(job: TrainingJob, recipe: Recipe) -> list[str]:
    data = job.data
    subsets = [
        {"image_dir": folder["path"], "class_tokens": folder.get("prompt"), "num_repeats": folder["repeats"]}
        for folder in job.folders
    ]
    batch_size = recipe.batch_size
    if data.get("class_path"):
        subsets.append({"image_dir": data["class_path"], "class_tokens": data.get("class_prompt"), "is_reg": True})
        batch_size *= 2  # since it counts the class images too

    general = _general_values(job, batch_size)
    general |= {"flip_aug": data["random_flip"], "caption_dropout_rate": recipe.caption_dropout}
    if data["shuffle_tags"]:
        general |= {"shuffle_caption": True, "keep_tokens": data["keep_tags"]}

    # Each resolution is a dataset with all the folders. The first has the resolution of [general].
    subset_tables = [_table("[[datasets.subsets]]", subset) for subset in subsets]
    tables = [_table("[general]", general), _table("[[datasets]]", {}), *subset_tables]
    for side in data["lower_resolutions"]:
        tables += [_table("[[datasets]]", {"resolution": [side, side]}), *subset_tables]
    return tables


def _table(heading: str, values: dict[str, Any]) -> str:
    return f"{heading}\n{_as_toml(values)}"


def _as_toml(values: dict[str, Any]) -> str:
    # JSON's scalars and lists are TOML's too.
    lines = [f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in values.items() if value is not None]
    return "".join(lines)
