"""The command line of one of diffusers' example scripts for a LoRA."""

import math
import os
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

from search.trainers.editing import differing, edited_command
from search.trainers.job import Origin, TrainingJob, family_named, not_a_lora
from search.trainers.settings import Settings
from search.trainers.source_files import SourceFile
from search.trainers.vocabulary import DIFFUSERS
from trainable.config import Recipe
from trainable.errors import InputError
from trainable.phrases import listed
from trainable.registry.families import FAMILIES

_DREAMBOOTH = "train_dreambooth_lora"
_SCRIPTS = {
    "train_text_to_image_lora": "sd",
    "train_text_to_image_lora_sdxl": "sdxl",
    _DREAMBOOTH: "sd",
    f"{_DREAMBOOTH}_flux_kontext": "kontext",
    **{
        f"{_DREAMBOOTH}_{name}": name
        for name in ("sdxl", "sd3", "flux", "flux2", "flux2_klein", "z_image", "qwen_image", "krea2")
    },
}
_ATTENTION = ["to_q", "to_k", "to_v", "to_out.0"]
_FLUX2_LAYERS = r".*\.(to_[qkv]|to_out\.0|to_qkv_mlp_proj)|single_transformer_blocks\.\d+\.attn\.to_out"
_KREA_LAYERS = "img_in final_layer.linear to_gate ff.up ff.down text_fusion.projector txt_in.linear_1 txt_in.linear_2"
# Where a script's defaults aren't the usual ones, which `read` has. Its layers are our default, unless named here.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "train_text_to_image_lora": {"train_batch_size": 16, "num_train_epochs": 100, "adam_weight_decay": 0.01},
    "train_text_to_image_lora_sdxl": {
        "train_batch_size": 16,
        "num_train_epochs": 100,
        "adam_weight_decay": 0.01,
        "resolution": 1024,
    },
    _DREAMBOOTH: {"learning_rate": 5e-4, "adam_weight_decay": 0.01},
    f"{_DREAMBOOTH}_sdxl": {"resolution": 1024, "text_encoder_lr": 5e-6},
    f"{_DREAMBOOTH}_sd3": {"weighting_scheme": "logit_normal", "precondition_outputs": 1, "text_encoder_lr": 5e-6},
    f"{_DREAMBOOTH}_flux": {"lora_alpha": 4, "text_encoder_lr": 5e-6},
    f"{_DREAMBOOTH}_flux_kontext": {
        "lora_alpha": 4,
        "text_encoder_lr": 5e-6,
        "layers": [*FAMILIES["flux"].lora_targets, "proj_mlp"],
    },
    f"{_DREAMBOOTH}_flux2": {"lora_alpha": 4, "layers": _FLUX2_LAYERS},
    f"{_DREAMBOOTH}_flux2_klein": {"lora_alpha": 4, "layers": _FLUX2_LAYERS},
    f"{_DREAMBOOTH}_z_image": {"lora_alpha": 4, "layers": _ATTENTION},
    f"{_DREAMBOOTH}_qwen_image": {"lora_alpha": 4, "layers": _ATTENTION},
    f"{_DREAMBOOTH}_krea2": {
        "lora_alpha": 32,
        "rank": 32,
        "learning_rate": 3e-4,
        "layers": [*_ATTENTION, *_KREA_LAYERS.split(), "time_embed.linear_1", "time_embed.linear_2", "time_mod_proj"],
    },
}


def recognises(source: SourceFile) -> bool:
    return source.script.startswith("train_") and not source.script.endswith("network")


def read(source: SourceFile, others: list[SourceFile]) -> TrainingJob:
    """The job of a command line."""
    if "lora" not in source.script:
        raise not_a_lora(str(source.path), f"it runs {source.script[:60]}.py")
    job = _read_flags(source)
    if job.given and (whole := job.given.abbreviations(DIFFUSERS)):
        return _read_flags(replace(source, values={whole.get(key, key): value for key, value in source.values.items()}))
    return job


def _read_flags(source: SourceFile) -> TrainingJob:
    job = TrainingJob("diffusers", family_named(_SCRIPTS, source.script))
    if not job.family.can_be_loaded:  # and these scripts write no samples, so it couldn't be watched either
        known = listed(dict.fromkeys(family_named(_SCRIPTS, script).title for script in _SCRIPTS))
        raise InputError(f"{source.path}: trains {source.script[:60]!r}, and import reads those scripts for {known}.")
    defaults = _DEFAULTS[source.script]
    given = Settings(source.values, str(source.path), "--", Settings(defaults, ""))
    job.set_model(given.path("pretrained_model_name_or_path"))
    job.header |= {key: given.text(key) for key in ("variant", "prediction_type")}
    job.header["vae"] = given.path("pretrained_vae_model_name_or_path")
    _read_data(job, given)
    _read_optimization(job, given)
    rank, layers = given.count("rank", default=4), given.text("lora_layers")
    targets = [name.strip() for name in layers.split(",")] if layers else defaults.get("layers")
    job.set_adapter(rank, given.number("lora_alpha"), targets, init="gaussian")
    if "lora_alpha" in defaults and "lora_alpha" not in source.values and rank != defaults["lora_alpha"]:
        job.notes.append(
            f"lora_alpha: {defaults['lora_alpha']} is this script's default at any rank. Older copies of it use the "
            "rank: if yours has no --lora_alpha, delete that key."
        )
    job.set_precision(given.text("mixed_precision"))
    job.train |= {
        key: given.number(key) for key in ("lora_dropout", "snr_gamma", "noise_offset", "caption_dropout", "seed")
    }
    job.train |= {
        "lora_variant": given.flag("use_dora") and "dora",
        "gradient_checkpointing": given.flag("gradient_checkpointing"),
        "quantize": "fp8"
        if given.flag("do_fp8_training")
        else "nf4"
        if given.get("bnb_quantization_config_path")
        else None,
    }
    if job.family.is_flow:
        job.train |= {key: given.number(key) for key in ("logit_mean", "logit_std", "mode_scale")}
        job.train |= {
            "weighting_scheme": given.choice("weighting_scheme"),
            "precondition_outputs": given.flag("precondition_outputs"),
        }
    if "guidance_scale" in job.family.keys:
        job.train["guidance_scale"] = given.number("guidance_scale", default=3.5)
    shared = {
        "guidance_scale": given.get("validation_guidance_scale"),
        "steps": given.get("validation_num_inference_steps"),
    }
    job.set_samples([given.text("validation_prompt")], shared)
    job.list_the_rest(given, DIFFUSERS)
    return job


def _read_data(job: TrainingJob, given: Settings) -> None:
    name, path = given.text("dataset_name"), given.path("instance_data_dir", "train_data_dir")
    is_on_the_hub = name.count("/") == 1 and not name.startswith((".", "/", "~", "$")) and not Path(name).exists()
    folder = {
        "path": path or (f"hf://datasets/{name}" if is_on_the_hub else name),
        "prompt": given.text("instance_prompt"),
    }
    job.set_folders([folder | {"repeats": given.count("repeats", default=0)}])
    job.data |= {key: given.text(key) for key in ("image_column", "caption_column")}
    job.data |= {"source_column": given.text("cond_image_column"), "random_flip": given.flag("random_flip")}
    job.set_resolution([given.get("resolution") or 512], given.flag("use_aspect_ratio_buckets", "aspect_ratio_buckets"))
    if not given.flag("center_crop"):
        job.notes.append("--center_crop: images are cropped in the centre, and not at random.")
    if given.flag("with_prior_preservation"):
        job.set_class_images([given.path("class_data_dir")], given.text("class_prompt"))
        job.data["num_class_images"] = given.count("num_class_images", default=100)
        job.train["prior_loss_weight"] = given.number("prior_loss_weight")


def _read_optimization(job: TrainingJob, given: Settings) -> None:
    batch = (
        given.count("train_batch_size", default=4)
        * given.count("gradient_accumulation_steps")
        * given.count("num_processes")
    )
    options = {key: given.number(f"adam_{key}") for key in ("beta1", "beta2")}
    options |= {"eps": given.number("adam_epsilon"), "weight_decay": given.number("adam_weight_decay", default=1e-4)}
    options |= {key: given.flag(f"prodigy_{key}", default=True) for key in ("use_bias_correction", "safeguard_warmup")}
    name = given.text("optimizer", default="adamw")
    if given.flag("use_8bit_adam") and name.lower().startswith("adam"):
        name += "8bit"
    rate = given.number("learning_rate", default=1e-4) * (batch if given.flag("scale_lr") else 1)
    job.set_optimizer(name, rate, Settings(options, given.origin))
    job.train |= {"batch_size": batch, "max_grad_norm": given.number("max_grad_norm", default=1)}
    images, epochs = given.count("max_train_steps", default=0) * batch, given.count("num_train_epochs")
    if not images and "class_path" in job.data:  # an epoch is as long as the larger of the two sets
        images = epochs * max(
            job.data["num_class_images"], _images_in(given.path("instance_data_dir")) * given.count("repeats")
        )
    job.set_length(images, epochs)
    schedule, warmup = given.choice("lr_scheduler", default="constant"), given.number("lr_warmup_steps", default=500)
    job.set_schedule(schedule, 0 if schedule == "constant" else warmup * batch, cycles=given.count("lr_num_cycles"))
    job.set_text_encoder(given.flag("train_text_encoder"), given.number("text_encoder_lr"), also_its_mlp=False)


def _images_in(folder: str) -> int:
    """0, if it isn't on this machine."""
    try:
        return len(os.listdir(folder))  # noqa: PTH208 (Path would take a blank name for the current folder)
    except (OSError, ValueError):
        return 0


def write(job: TrainingJob, recipe: Recipe, output: Path) -> dict[Path, str]:
    """A shell file that trains this recipe."""
    job.trainer = "diffusers"
    script, (folder, *more) = job.entry_in({family: script for script, family in _SCRIPTS.items()}), job.folders
    if more or not folder.get("prompt") or job.has_captions:
        job.notes.append(
            "The script trains one folder on one prompt. Give it captions through --dataset_name, where it has that."
        )
    words = [
        f"--{key}" if value is True else f"--{key}={shlex.quote(str(value))}"
        for key, value in _flags(job, recipe, script).items()
        if value is not None and value is not False
    ]
    usage = "#!/bin/sh\n# Run it in examples/dreambooth, in a clone of diffusers.\n"
    return {output: usage + " \\\n  ".join([f"accelerate launch {script}.py", *words]) + "\n"}


def write_home(job: TrainingJob, recipe: Recipe, origin: Origin, output: Path) -> dict[Path, str]:
    """The user's own shell file, with the flags in which this recipe differs from theirs."""
    given, source = origin.job.given, origin.job.source
    assert given and source
    after = _flags(job, recipe, source.script)
    changes = differing(_flags(job, origin.recipe, source.script), after)
    images_a_gpu = math.ceil(recipe.batch_size / given.count("num_processes"))
    if images_a_gpu % (accumulation := given.count("gradient_accumulation_steps")):
        accumulation = changes["gradient_accumulation_steps"] = 1
    changes |= {key: after[key] for key in ("learning_rate", "lr_warmup_steps")}
    changes["max_train_steps"] = math.ceil(job.length["max_images"] / (images_a_gpu * given.count("num_processes")))
    if (renamed := origin.new_name(job, "--output_dir", given.text("output_dir", default="lora"))).endswith("-tuned"):
        changes["output_dir"] = renamed
    changes |= {"train_batch_size": images_a_gpu // accumulation, "scale_lr": None}
    return {output: edited_command(source, changes, given)}


def _flags(job: TrainingJob, recipe: Recipe, script: str) -> dict[str, Any]:
    data, folder = job.data, job.folders[0]
    is_first = script in (_DREAMBOOTH, "train_text_to_image_lora")  # which have the fewest flags
    steps, warmup = job.steps(recipe)
    layers = (
        job.layers
        if isinstance(recipe.lora_targets or job.family.lora_targets, str)
        else recipe.lora_targets or job.family.lora_targets
    )
    flags = {
        "pretrained_model_name_or_path": job.header["model"],
        "variant": job.header.get("variant"),
        "pretrained_vae_model_name_or_path": job.header.get("vae") if job.is_unet and not is_first else None,
        "instance_data_dir": folder["path"],
        "instance_prompt": folder.get("prompt") or "a photo",
        "output_dir": job.header["name"],
        "resolution": data["resolution"],
        "center_crop": True,
        "random_flip": data["random_flip"] and not is_first,
        "use_aspect_ratio_buckets": data["aspect_buckets"] and "layers" in _DEFAULTS[script],
        "rank": recipe.lora_rank,
        "lora_alpha": round(recipe.lora_scale * recipe.lora_rank) if "lora_alpha" in _DEFAULTS[script] else None,
        "lora_dropout": recipe.lora_dropout or None,
        "use_dora": recipe.lora_variant == "dora" and job.is_unet and not is_first,
        "optimizer": recipe.optimizer if recipe.optimizer_spec.finds_its_rate and not is_first else None,
        "use_8bit_adam": recipe.optimizer_spec.package == "bitsandbytes",
        "learning_rate": recipe.learning_rate,
        "train_batch_size": recipe.batch_size,
        "max_train_steps": steps,
        "lr_scheduler": job.schedule(recipe),
        "lr_warmup_steps": warmup,
        "lr_num_cycles": recipe.lr_num_cycles,
        "adam_beta1": recipe.betas[0],
        "adam_beta2": recipe.betas[1],
        "adam_weight_decay": recipe.weight_decay,
        "adam_epsilon": recipe.adam_epsilon,
        "max_grad_norm": recipe.max_grad_norm or 1e9,
        "train_text_encoder": recipe.train_text_encoder,
        "text_encoder_lr": (recipe.text_encoder_lr or recipe.learning_rate)
        if recipe.train_text_encoder and not is_first
        else None,
        "snr_gamma": None if is_first else recipe.snr_gamma,
        "mixed_precision": recipe.mixed_precision,
        "gradient_checkpointing": recipe.gradient_checkpointing,
        "seed": recipe.seed,
    }
    if data.get("class_prompt"):
        flags |= {"with_prior_preservation": True, "prior_loss_weight": recipe.prior_loss_weight}
        flags |= {"class_data_dir": data.get("class_path") or "class-images", "class_prompt": data["class_prompt"]}
        flags["num_class_images"] = max(data["num_class_images"], job.class_images)
    if job.family.is_flow:
        flags |= {key: getattr(recipe, key) for key in ("weighting_scheme", "logit_mean", "logit_std", "mode_scale")}
        flags["precondition_outputs"] = (
            int(recipe.precondition_outputs) if "precondition_outputs" in _DEFAULTS[script] else None
        )
        flags["guidance_scale"] = recipe.guidance_scale if "guidance_scale" in job.family.keys else None
        is_its_default = recipe.lora_targets == _DEFAULTS[script].get("layers")
        flags["lora_layers"] = None if is_its_default else ",".join(layers)
    return flags
