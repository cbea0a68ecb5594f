"""Reading the command line of one of diffusers' example scripts."""

from pathlib import Path
from typing import Any

from search.trainers.diffusers_command.scripts import SCRIPT_OF_FAMILY, SCRIPTS, ExampleScript
from search.trainers.job import TrainerName, TrainingJob
from search.trainers.settings import Settings
from search.trainers.source_files import SourceFile
from search.trainers.translation.adapter import set_adapter, set_text_encoder
from search.trainers.translation.data import FolderEntry, set_class_images, set_folders, set_resolution
from search.trainers.translation.model import set_model
from search.trainers.translation.optimization import set_length, set_optimizer, set_precision, set_schedule
from search.trainers.translation.refusals import not_a_lora
from search.trainers.translation.samples import set_samples
from search.trainers.vocabulary import DIFFUSERS
from trainable.errors import InputError
from trainable.phrases import listed
from trainable.registry.families import FAMILIES

# The flags that mean just what our keys of the same name do.
_SAME_NUMBERS = ("lora_dropout", "snr_gamma", "noise_offset", "caption_dropout", "seed")
_SAME_FLOW_NUMBERS = ("logit_mean", "logit_std", "mode_scale")


def recognises(source: SourceFile) -> bool:
    return source.script.startswith("train_") and not source.script.endswith("network")


def read(source: SourceFile, others: list[SourceFile]) -> TrainingJob:
    origin = str(source.path)
    if "lora" not in source.script:
        raise not_a_lora(origin, f"it runs {source.script[:60]}.py")
    script = SCRIPTS.get(source.script)
    if script is None:  # these scripts write no samples, so a family that we lack couldn't even be watched
        titles = listed(dict.fromkeys(FAMILIES[family].title for family in SCRIPT_OF_FAMILY))
        raise InputError(f"{origin}: runs {source.script[:60]}.py. import reads only the scripts for {titles}.")

    def with_defaults(values: dict[str, Any]) -> Settings:
        return Settings(values, origin, prefix="--", outer=Settings(script.defaults, origin))

    flags = with_defaults(source.values)
    job = _read_flags(script, flags)
    # Only a first reading tells which names there are to abbreviate.
    if flags.abbreviations(DIFFUSERS):
        job = _read_flags(script, with_defaults(flags.spelled_out(DIFFUSERS)))
    return job


def _read_flags(script: ExampleScript, flags: Settings) -> TrainingJob:
    job = TrainingJob(TrainerName.DIFFUSERS, FAMILIES[script.family])
    set_model(job, flags.path("pretrained_model_name_or_path"))
    job.header["variant"] = flags.text("variant")
    job.header["prediction_type"] = flags.choice("prediction_type")
    job.header["vae"] = flags.path("pretrained_vae_model_name_or_path")

    _read_data(job, flags)
    _read_optimization(job, flags)
    _read_adapter(job, script, flags)
    set_precision(job, flags.text("mixed_precision"))
    job.train |= {key: flags.number(key) for key in _SAME_NUMBERS}
    job.train["gradient_checkpointing"] = flags.flag("gradient_checkpointing")
    if flags.flag("do_fp8_training"):
        job.train["quantize"] = "fp8"
    elif flags.get("bnb_quantization_config_path"):
        job.train["quantize"] = "nf4"

    if job.family.is_flow:
        job.train |= {key: flags.number(key) for key in _SAME_FLOW_NUMBERS}
        job.train["weighting_scheme"] = flags.choice("weighting_scheme")
        job.train["precondition_outputs"] = flags.flag("precondition_outputs")
    if "guidance_scale" in job.family.keys:
        job.train["guidance_scale"] = flags.number("guidance_scale", default=3.5)

    sampling = {
        "guidance_scale": flags.get("validation_guidance_scale"),
        "steps": flags.get("validation_num_inference_steps"),
    }
    set_samples(job, [flags.text("validation_prompt")], sampling)
    job.list_unread(flags, DIFFUSERS)
    return job


def _read_data(job: TrainingJob, flags: Settings) -> None:
    dataset_name = flags.text("dataset_name")
    path = flags.path("instance_data_dir", "train_data_dir")
    if not path:
        path = f"hf://datasets/{dataset_name}" if _is_on_the_hub(dataset_name) else dataset_name
    set_folders(job, [FolderEntry(path, flags.text("instance_prompt"), flags.count("repeats", default=0) or None)])
    job.data |= {
        "image_column": flags.text("image_column"),
        "caption_column": flags.text("caption_column"),
        "source_column": flags.text("cond_image_column"),
        "random_flip": flags.flag("random_flip"),
    }
    has_buckets = flags.flag("use_aspect_ratio_buckets", "aspect_ratio_buckets")
    set_resolution(job, [(path, flags.get("resolution") or 512)], has_buckets)
    if not flags.flag("center_crop"):
        job.notes.append("--center_crop: images are cropped in the centre, and not at random.")
    if flags.flag("with_prior_preservation"):
        set_class_images(job, [FolderEntry(flags.path("class_data_dir"), flags.text("class_prompt"))])
        job.data["num_class_images"] = flags.count("num_class_images", default=100)
        job.train["prior_loss_weight"] = flags.number("prior_loss_weight")


def _is_on_the_hub(dataset_name: str) -> bool:
    looks_like_a_repository = dataset_name.count("/") == 1 and not dataset_name.startswith((".", "/", "~", "$"))
    return looks_like_a_repository and not Path(dataset_name).exists()


def _read_optimization(job: TrainingJob, flags: Settings) -> None:
    batch_size = flags.count("train_batch_size", default=4)
    batch_size *= flags.count("gradient_accumulation_steps") * flags.count("num_processes")
    _read_optimizer(job, flags, batch_size)
    job.train["batch_size"] = batch_size
    job.train["max_grad_norm"] = flags.number("max_grad_norm", default=1)

    images = flags.count("max_train_steps", default=0) * batch_size
    epochs = flags.count("num_train_epochs")
    if not images and "class_path" in job.data:  # its epoch is then as long as the larger of the two sets
        subject_images = _count_files(flags.path("instance_data_dir")) * flags.count("repeats")
        images = epochs * max(job.data["num_class_images"], subject_images)
    set_length(job, images, epochs)

    schedule = flags.choice("lr_scheduler", default="constant")
    warmup_steps = flags.number("lr_warmup_steps", default=500)
    warmup_images = 0 if schedule == "constant" else warmup_steps * batch_size
    set_schedule(job, schedule, warmup_images, cycles=flags.count("lr_num_cycles"))
    set_text_encoder(job, flags.flag("train_text_encoder"), flags.number("text_encoder_lr"), trains_its_mlp=False)


def _read_optimizer(job: TrainingJob, flags: Settings, batch_size: int) -> None:
    options = {
        "beta1": flags.number("adam_beta1"),
        "beta2": flags.number("adam_beta2"),
        "eps": flags.number("adam_epsilon"),
        "weight_decay": flags.number("adam_weight_decay", default=1e-4),
        "use_bias_correction": flags.flag("prodigy_use_bias_correction", default=True),
        "safeguard_warmup": flags.flag("prodigy_safeguard_warmup", default=True),
    }
    name = flags.choice("optimizer", default="adamw")
    if flags.flag("use_8bit_adam") and name.startswith("adam"):
        name += "8bit"
    rate = flags.number("learning_rate", default=1e-4)
    if flags.flag("scale_lr"):
        rate *= batch_size
    set_optimizer(job, name, rate, Settings(options, flags.origin))


def _count_files(folder: str) -> int:
    """Counts what is in a folder, or returns 0 if it isn't on this machine."""
    if not folder:
        return 0
    try:
        return len(list(Path(folder).iterdir()))
    except (OSError, ValueError):
        return 0


def _read_adapter(job: TrainingJob, script: ExampleScript, flags: Settings) -> None:
    rank = flags.count("rank", default=4)
    layers = flags.text("lora_layers")
    targets = [name.strip() for name in layers.split(",")] if layers else script.layers
    set_adapter(job, rank, flags.number("lora_alpha"), targets, init="gaussian")
    job.train["lora_variant"] = "dora" if flags.flag("use_dora") else None

    default_alpha = script.defaults.get("lora_alpha", rank)
    if "lora_alpha" not in flags.values and default_alpha != rank:
        job.notes.append(
            f"lora_alpha: {default_alpha} is this script's default at any rank. Older copies of it use the "
            "rank: if yours has no --lora_alpha, delete that key."
        )
