"""Reading a recipe of sd-scripts or musubi-tuner: a training TOML or a command line, and the files that it names."""

import math
import re
from typing import Any

from search.sweep_file.prompt_files import read_prompt_file
from search.trainers.job import UNET_BLOCKS, UNET_CONVOLUTIONS, TrainerName, TrainingJob
from search.trainers.kohya.datasets import read_data
from search.trainers.kohya.identification import new_job
from search.trainers.kohya.scripts import SD_SCRIPTS
from search.trainers.settings import Settings
from search.trainers.source_files import SourceFile, read_source
from search.trainers.translation.adapter import (
    Targets,
    note_convolutions,
    set_adapter,
    set_lokr,
    set_start,
    set_text_encoder,
)
from search.trainers.translation.optimization import (
    ADAFACTOR_SWITCHES,
    set_length,
    set_optimizer,
    set_precision,
    set_schedule,
)
from search.trainers.translation.refusals import trains_no_denoiser
from search.trainers.translation.samples import set_samples
from search.trainers.vocabulary import KOHYA
from trainable.errors import InputError

_MODULES_OF_OTHER_ADAPTERS = re.compile("lycoris|oft|dylora|lora_fa|loha")


def recognises(source: SourceFile) -> bool:
    if source.script.endswith("train_network"):
        return True
    return source.path.suffix.lower() == ".toml" and not _is_only_data(source)


def read(source: SourceFile, others: list[SourceFile]) -> TrainingJob:
    """Reads a training TOML, or a command line, whose flags overrule any TOML that it names."""
    _refuse_nested_tables(source)
    values = _without_sections(source.values)
    config = next((file for file in others if not _is_only_data(file)), None)
    if source.script:
        config_name = values.pop("config_file", None)
        if config_name and config is None:
            config = _named_config(source, str(config_name))
    if config:
        values = _without_sections(config.values) | values

    settings = Settings(values, str(source.path))
    job = read_settings(settings, source, others)
    # Only a first reading tells which names there are to abbreviate.
    if source.script and settings.abbreviations(KOHYA):
        job = read_settings(Settings(settings.spelled_out(KOHYA), settings.origin), source, others)
    job.config_file = config
    return job


def read_settings(settings: Settings, source: SourceFile, others: list[SourceFile]) -> TrainingJob:
    """Reads sd-scripts' keys, whichever kind of file they came from."""
    job = new_job(settings, source)
    if job.is_unet:
        job.header["vae"] = settings.path("vae")
        job.header["prediction_type"] = "v_prediction" if settings.flag("v_parameterization") else None
        is_sdxl = len(job.family.encoders) > 1
        settings.mark_as_read("clip_skip" if is_sdxl else "v2")  # SDXL ignores the one, and a model shows the other

    job.dataset_file = _find_dataset_file(job, settings, source, others)
    batch_size = read_data(job, settings, job.dataset_file)
    _read_samples(job, settings, source)
    _read_optimizer_and_length(job, settings, batch_size)
    _read_text_encoder(job, settings)
    _read_network(job, settings)
    if job.family.is_flow:
        _read_noise_levels(job, settings)
        _read_flow_model_keys(job, settings)
    else:
        job.train["snr_gamma"] = settings.number("min_snr_gamma") or None
    set_precision(job, settings.text("mixed_precision"))
    job.train |= {
        "noise_offset": settings.number("noise_offset"),
        "masked_loss": settings.flag("masked_loss"),
        "gradient_checkpointing": settings.flag("gradient_checkpointing"),
        "quantize": "fp8" if settings.flag("fp8_base", "fp8_base_unet") else None,
        "seed": settings.number("seed"),
    }
    job.list_unread(settings, KOHYA)
    return job


def _refuse_nested_tables(source: SourceFile) -> None:
    for name, table in source.values.items():
        if isinstance(table, dict) and "args" in table:
            raise InputError(
                f"{source.path}: has its keys in nested tables such as [{name}.args], as LoRA Easy Training Scripts "
                "saves them. Neither sd-scripts nor import reads that layout. Import the training and dataset files "
                "that it hands to sd-scripts instead."
            )


def _without_sections(values: Any) -> dict[str, Any]:
    """Returns a training file's keys in one table, since sd-scripts ignores the names of its sections."""
    flat: dict[str, Any] = {}
    if not isinstance(values, dict):  # a list of prompts that was given along with it, say
        return flat
    for name, value in values.items():
        if isinstance(value, dict):
            flat |= value
        else:
            flat[name] = value
    return flat


def _is_only_data(source: SourceFile) -> bool:
    keys = _without_sections(source.values)
    return source.has("datasets") and "network_module" not in keys and "network_dim" not in keys


def _named_config(source: SourceFile, name: str) -> SourceFile:
    path = source.find(name) or source.find(f"{name}.toml")
    if path is None:
        raise InputError(f"{source.path}: names a --config_file that isn't here. Import that file with it.")
    return read_source(path, may_be_empty=True)


def _find_dataset_file(
    job: TrainingJob, settings: Settings, source: SourceFile, others: list[SourceFile]
) -> SourceFile | None:
    """Returns an imported file that has data sets, or else the one that the recipe names."""
    name = settings.path("dataset_config")
    for file in (*others, source):
        if file.has("datasets"):
            return file
    path = source.find(name)
    if path:
        return read_source(path)
    if name:
        job.notes.append(
            "data: its dataset_config isn't here, and may set the batch size too. Import that file with it."
        )
    return None


def _read_samples(job: TrainingJob, settings: Settings, source: SourceFile) -> None:
    name = settings.path("sample_prompts")
    path = source.find(name)
    if path:
        set_samples(job, read_prompt_file(path))
    elif name:
        job.has_unread_prompts = True
        job.notes.append(
            "sample_prompts: that file isn't here. Put it beside the sweep file, and name it as samples.prompts."
        )


def _shared_rate(settings: Settings) -> float:
    """Returns the rate of each part of the model that has none of its own."""
    return settings.number("learning_rate", default=2e-6)


def _optimizer_name(settings: Settings) -> str:
    if settings.flag("use_8bit_adam"):
        by_older_flags = "adamw8bit"
    elif settings.flag("use_lion_optimizer"):
        by_older_flags = "lion"
    else:
        by_older_flags = "adamw"
    return settings.choice("optimizer_type", default=by_older_flags)


def _read_optimizer_and_length(job: TrainingJob, settings: Settings, batch_size: int) -> None:
    optimizer = _optimizer_name(settings)
    options = settings.pairs("optimizer_args")
    if optimizer == "adafactor":  # which has these on, unless it is told otherwise
        options.values = dict.fromkeys(ADAFACTOR_SWITCHES, True) | options.values
    rate = settings.number("unet_lr", default=_shared_rate(settings))
    if settings.flag("network_train_text_encoder_only"):
        raise trains_no_denoiser(settings.origin, "network_train_text_encoder_only")
    if not rate:
        raise trains_no_denoiser(settings.origin, "rate of 0")
    set_optimizer(job, optimizer, rate, options)
    job.train["max_grad_norm"] = settings.number("max_grad_norm", default=1)

    images_a_step: float = batch_size * settings.count("gradient_accumulation_steps") * settings.count("num_processes")
    if "class_path" in job.data:  # half of kohya's images are then class images, which we don't count
        images_a_step /= 2
    job.train["batch_size"] = math.ceil(images_a_step)

    epochs = settings.number("max_train_epochs")
    steps = settings.count("max_train_steps", default=1600)
    if epochs:
        set_length(job, epochs=epochs)
    else:
        set_length(job, images=steps * images_a_step)

    schedule = settings.choice("lr_scheduler", default="constant")
    warmup = settings.number("lr_warmup_steps", default=0)
    cycles = settings.count("lr_scheduler_num_cycles")
    if optimizer.endswith("schedulefree"):  # for which it makes no schedule, whatever the keys say
        set_schedule(job, "constant", warmup_images=options.number("warmup_steps", default=0) * images_a_step)
    elif schedule == "constant":  # which has no warm-up
        set_schedule(job, schedule)
    elif warmup < 1:
        set_schedule(job, schedule, warmup_share=warmup, cycles=cycles)
    else:
        set_schedule(job, schedule, warmup_images=warmup * images_a_step, cycles=cycles)


def _read_text_encoder(job: TrainingJob, settings: Settings) -> None:
    rate = _text_encoder_rate(job, settings)
    is_frozen = (
        settings.flag("network_train_unet_only") or settings.flag("cache_text_encoder_outputs") or settings.get("dit")
    )
    is_trained = job.family.name in SD_SCRIPTS and bool(rate) and not is_frozen
    set_text_encoder(job, is_trained, rate)


def _text_encoder_rate(job: TrainingJob, settings: Settings) -> float:
    rate = settings.get("text_encoder_lr")
    if isinstance(rate, list):  # one for each encoder
        rate = job.one_for_all("text_encoder_lr", list(map(str, rate))) if rate else None
    with_one_rate = Settings({"text_encoder_lr": rate}, settings.origin)
    return with_one_rate.number("text_encoder_lr", default=_shared_rate(settings))


def _read_network(job: TrainingJob, settings: Settings) -> None:
    module = settings.choice("network_module")
    arguments = settings.pairs("network_args")
    rank = settings.count("network_dim", default=4)
    alpha = settings.number("network_alpha", default=1)
    conv_rank = arguments.count("conv_dim", default=0)
    conv_alpha = arguments.number("conv_alpha", default=alpha if "lycoris" in module else 1)
    has_convolutions = job.is_unet and conv_rank > 0

    set_adapter(job, rank, alpha, _targets(job, has_convolutions))
    if has_convolutions:
        note_convolutions(job, conv_rank, conv_alpha or conv_rank, "conv_dim")
    job.train |= {
        "lora_dropout": settings.number("network_dropout") or arguments.number("dropout"),
        "lora_variant": "dora" if arguments.flag("dora_wd") else None,
        "use_rslora": arguments.flag("rs_lora"),
    }

    algorithm = arguments.choice("algo")
    if algorithm == "lokr" or module.endswith("lokr"):
        set_lokr(job, arguments.number("factor"), arguments.flag("full_matrix"))
    elif _MODULES_OF_OTHER_ADAPTERS.search(module) and algorithm not in ("locon", "lora"):
        job.note_a_stand_in(f"network_module: a plain LoRA takes the place of {(algorithm or module)[:30]}.")
    set_start(job, settings.path("network_weights"), takes_its_rank=settings.flag("dim_from_weights"))

    # SD3 and Flux.1, the transformers with a CLIP, keep q, k and v in one layer there.
    has_fused_attention = not job.is_unet and bool(job.family.encoders[0].lora_targets)
    if has_fused_attention and not arguments.flag("split_qkv"):
        job.notes.append(f"lora_rank: attention's q, k and v each get an adapter. In {job.trainer} they share one.")


def _targets(job: TrainingJob, has_convolutions: bool) -> Targets:
    if has_convolutions:
        return UNET_BLOCKS + UNET_CONVOLUTIONS
    if job.trainer == TrainerName.MUSUBI:  # which skips the modulation layers
        return "attention+ff"
    return UNET_BLOCKS if job.is_unet else "all-linear"


def _read_noise_levels(job: TrainingJob, settings: Settings) -> None:
    sampling = settings.choice("timestep_sampling", default="sigma")
    shift = settings.number("discrete_flow_shift", default=1 if job.trainer == TrainerName.MUSUBI else 3)
    is_sd3 = job.family.name == "sd3"
    if is_sd3:  # whose script has keys of its own
        sampling = "sigma"
        shift = settings.number("training_shift", default=1)
        job.train["precondition_outputs"] = True

    if sampling == "sigma":
        job.train |= {key: settings.number(key) for key in ("logit_mean", "logit_std", "mode_scale")}
        job.train["weighting_scheme"] = settings.choice("weighting_scheme") or None
        if is_sd3 and job.train["logit_mean"]:  # which that script counts from the clean end
            job.train["logit_mean"] *= -1
    elif sampling != "uniform":
        job.train |= {"weighting_scheme": "logit_normal", "logit_std": settings.number("sigmoid_scale")}

    if sampling in ("sigma", "shift"):
        job.train["flow_shift"] = shift
    elif sampling in ("uniform", "sigmoid"):
        job.train["flow_shift"] = 1
    else:
        job.train["flow_shift"] = _flux_shift(job.data["resolution"])
        if sampling not in ("flux_shift", "flux2_shift"):
            job.notes.append(f"timestep_sampling: flux_shift takes the place of {sampling[:30]}.")


def _flux_shift(resolution: int) -> float:
    """Returns Flux's shift for a size. Its logarithm rises in a line from 0.5 at 256 tokens to 1.15 at 4,096."""
    tokens = (min(resolution, 4096) / 16) ** 2
    return round(math.exp(0.5 + (1.15 - 0.5) * (tokens - 256) / (4096 - 256)), 2)


def _read_flow_model_keys(job: TrainingJob, settings: Settings) -> None:
    if "guidance_scale" in job.family.keys:
        default = 1 if job.trainer == TrainerName.MUSUBI else 3.5
        job.train["guidance_scale"] = settings.number("guidance_scale", default=default)
    if job.family.name == "flux" and settings.choice("model_prediction_type") != "raw":
        job.notes.append("model_prediction_type: raw is used, which gives the usual loss of a flow model.")
