"""kohya's sd-scripts and musubi-tuner: a training TOML or a command line, with the dataset TOML that it names."""

import math
import re
from pathlib import Path, PureWindowsPath
from typing import Any

from search.sweep_file.prompt_files import read_prompt_file
from search.trainers import kohya_datasets
from search.trainers.job import (
    UNET_BLOCKS,
    UNET_CONVOLUTIONS,
    TrainingJob,
    family_named,
    not_a_lora,
    trains_no_denoiser,
)
from search.trainers.settings import Settings
from search.trainers.source_files import SourceFile, read_source
from search.trainers.vocabulary import KOHYA
from trainable.config import Recipe
from trainable.errors import InputError
from trainable.phrases import listed
from trainable.registry.families import Family

# For each family: its script, its network module, and the files that the script needs beside the denoiser.
_SD_SCRIPTS = {
    "sd": ("train_network", "lora", ()),
    "sdxl": ("sdxl_train_network", "lora", ()),
    "sd3": ("sd3_train_network", "lora_sd3", ("clip_l", "clip_g", "t5xxl")),
    "flux": ("flux_train_network", "lora_flux", ("clip_l", "t5xxl", "ae")),
}
_MUSUBI = {
    "kontext": ("flux_kontext_train_network", "lora_flux", ("vae", "text_encoder1", "text_encoder2")),
    "flux2": ("flux_2_train_network", "lora_flux_2", ("vae", "text_encoder")),
    "flux2_klein": ("flux_2_train_network", "lora_flux_2", ("vae", "text_encoder")),
    "z_image": ("zimage_train_network", "lora_zimage", ("vae", "text_encoder")),
    "qwen_image": ("qwen_image_train_network", "lora_qwen_image", ("vae", "text_encoder")),
    "qwen_edit": ("qwen_image_train_network", "lora_qwen_image", ("vae", "text_encoder")),
    "qwen_edit_plus": ("qwen_image_train_network", "lora_qwen_image", ("vae", "text_encoder")),
    "krea2": ("krea2_train_network", "lora_krea2", ("vae", "text_encoder")),
}
_WAN_SCRIPT, _WAN_MODULE = "wan_train_network", "lora_wan"
# For each of musubi's tasks: its family, and its model.
_WAN_TASKS = {
    "t2v-14b": ("wan", "Wan2.1-T2V-14B"),
    "t2i-14b": ("wan", "Wan2.1-T2V-14B"),
    "t2v-1.3b": ("wan", "Wan2.1-T2V-1.3B"),
    "t2v-a14b": ("wan", "Wan2.2-T2V-A14B"),
    "i2v-14b": ("wan_i2v", "Wan2.1-I2V-14B-480P"),
    "i2v-a14b": ("wan_i2v", "Wan2.2-I2V-A14B"),
}
_VERSIONS = {"flux2_klein": "klein-base-4b", "qwen_edit": "edit", "qwen_edit_plus": "edit-2511"}  # musubi's
_PRECONDITIONED, _WITH_A_PREDICTION_TYPE = "lora_sd3", "lora_flux"
_OPTIMIZERS = {
    "adamw": "AdamW",
    "adamw_8bit": "AdamW8bit",
    "adamw_schedule_free": "AdamWScheduleFree",
    "muon": "torch.optim.Muon",
}
_RELATIVE_BY_DEFAULT = "adafactor"
_XL = re.compile(r"xl|pony|illustrious|noob|animagine", re.IGNORECASE)
_NOT_XL = re.compile(r"\btrain_network|(sd|v)[-_]?(1[-_.]?[45]|2[-_.]1)", re.IGNORECASE)


def recognises(source: SourceFile) -> bool:
    return source.script.endswith("train_network") or (source.path.suffix.lower() == ".toml" and not _is_data(source))


def read(source: SourceFile, others: list[SourceFile]) -> TrainingJob:
    """The job of a training TOML, or of a command line with any TOML that it names."""
    if nested := next(
        (name for name, table in source.values.items() if isinstance(table, dict) and "args" in table), None
    ):
        raise InputError(
            f"{source.path}: has its keys in nested tables such as [{nested}.args], as LoRA Easy Training Scripts "
            "saves them. Neither sd-scripts nor import reads that layout. Import the training and dataset files that "
            "it hands to sd-scripts instead."
        )
    values, configs = _flattened(source.values), [each for each in others if not _is_data(each)]
    if source.script and (name := values.pop("config_file", None)) and not configs:
        if not (found := source.find(str(name)) or source.find(f"{name}.toml")):
            raise InputError(f"{source.path}: names a --config_file that isn't here. Import that file with it.")
        configs = [read_source(found, may_be_empty=True)]
    for each in configs:
        values = _flattened(each.values) | values
    job = from_settings(given := Settings(values, str(source.path)), source, others)
    if source.script and (whole := given.abbreviations(KOHYA)):
        values = {whole.get(key, key): value for key, value in values.items()}
        job = from_settings(Settings(values, str(source.path)), source, others)
    job.config_file = next(iter(configs), None)
    return job


def from_settings(given: Settings, source: SourceFile, others: list[SourceFile]) -> TrainingJob:
    is_musubi = bool(given.get("dit")) or "musubi" in source.first_line
    if source.script == _WAN_SCRIPT or given.choice("network_module").endswith(_WAN_MODULE):
        job, is_musubi = _wan_job(given), True
    else:
        job = TrainingJob("musubi-tuner" if is_musubi else "kohya's sd-scripts", _family(given, source, is_musubi))
        job.set_model(given.path("pretrained_model_name_or_path", "dit"), is_file=is_musubi)
    if job.is_unet:
        job.header |= {"vae": given.path("vae"), "prediction_type": given.flag("v_parameterization") and "v_prediction"}
        given.get("clip_skip" if len(job.family.encoders) > 1 else "v2")  # which SDXL ignores
    named, inline = (
        given.path("dataset_config"),
        next((each for each in (*others, source) if each.has("datasets")), None),
    )
    datasets = inline or ((found := source.find(named)) and read_source(found))
    if named and not datasets:
        job.notes.append(
            "data: its dataset_config isn't here, and may set the batch size too. Import that file with it."
        )
    job.dataset_file = datasets or None
    batch = kohya_datasets.read(job, given, job.dataset_file)
    _read_samples(job, given, source)
    _read_optimization(job, given, batch)
    _read_network(job, given, is_musubi)
    if job.family.is_flow:
        _read_flow(job, given, is_musubi)
    else:
        job.train["snr_gamma"] = given.number("min_snr_gamma") or None
    job.set_precision(given.text("mixed_precision"))
    job.train |= {
        "noise_offset": given.number("noise_offset"),
        "masked_loss": given.flag("masked_loss"),
        "gradient_checkpointing": given.flag("gradient_checkpointing"),
        "quantize": "fp8" if given.flag("fp8_base", "fp8_base_unet") else None,
        "seed": given.number("seed"),
    }
    job.list_the_rest(given, KOHYA)
    return job


def _wan_job(given: Settings) -> TrainingJob:
    task = given.choice("task", default="t2v-14b")
    family = family_named({name: family for name, (family, _) in _WAN_TASKS.items()}, task)
    if not family.can_be_loaded:
        job = TrainingJob("musubi-tuner", family)
        job.set_model(given.path("dit"))
        return job
    job, model = TrainingJob("musubi-tuner", family), f"Wan-AI/{_WAN_TASKS[task][1]}-Diffusers"
    job.set_model(model)
    given.get("dit", "dit_high_noise", "t5", "clip", "timestep_boundary")
    job.notes.append(f"model: its files are replaced by {model}.")
    job.has_a_stock_model = True
    return job


def _read_samples(job: TrainingJob, given: Settings, source: SourceFile) -> None:
    if found := source.find(name := given.path("sample_prompts")):
        job.set_samples(read_prompt_file(found))
    elif name:
        job.has_unread_prompts = True
        job.notes.append(
            "sample_prompts: that file isn't here. Put it beside the sweep file, and name it as samples.prompts."
        )


def _is_data(source: SourceFile) -> bool:
    return source.has("datasets") and not {"network_module", "network_dim"} & _flattened(source.values).keys()


def _flattened(values: dict[str, Any]) -> dict[str, Any]:
    """A training file's keys without their sections, to whose names sd-scripts pays no heed."""
    sections = (each if isinstance(each, dict) else {name: each} for name, each in values.items())
    return {key: value for section in sections for key, value in section.items()}


def _family(given: Settings, source: SourceFile, is_musubi: bool) -> Family:
    module, scripts = given.choice("network_module").removeprefix("networks."), _MUSUBI if is_musubi else _SD_SCRIPTS
    if not module and not given.get("network_dim"):
        raise not_a_lora(given.origin, "it has no network_module")
    if not is_musubi and not module.startswith(("lora_flux", "lora_sd3", "lora_lumina", "lora_anima", "lora_hunyuan")):
        module = "lora_sd3" if given.get("clip_g") else "lora_flux" if given.get("t5xxl") else "lora"
    module = next((each[1] for each in scripts.values() if each[0] == source.script), module)
    version = given.text("model_version").lower()
    if not version and given.flag("edit_plus"):
        version = "edit-"
    elif not version and given.flag("edit"):
        version = "edit"
    is_xl = given.flag("sdxl", default=_looks_like_sdxl(given, source))
    first, *later = [name for name, each in scripts.items() if each[1] == module] or [""]
    marked = [name for name in later if (_VERSIONS[name][:5] == version[:5] if name in _VERSIONS else is_xl)]
    table = {each[1]: name for name, each in scripts.items()} | ({module: (marked or [first])[0]} if first else {})
    return family_named(table, module)


def _looks_like_sdxl(given: Settings, source: SourceFile) -> bool:
    """SD and SDXL share all their keys. The surest sign decides, and `check` reads the truth from the model."""
    model = PureWindowsPath(given.path("pretrained_model_name_or_path")).name
    for clue in (source.script, source.first_line, model):
        if _XL.search(clue) or _NOT_XL.search(clue):
            return bool(_XL.search(clue))
    return str(given.get("resolution")).lstrip("[ ").startswith("1024")


def _read_optimization(job: TrainingJob, given: Settings, batch: int) -> None:
    flagged = "AdamW8bit" if given.flag("use_8bit_adam") else "Lion" if given.flag("use_lion_optimizer") else "AdamW"
    name, options = given.text("optimizer_type", default=flagged), given.pairs("optimizer_args")
    if name.lower() == _RELATIVE_BY_DEFAULT:
        options.values = {"relative_step": True, "scale_parameter": True} | options.values
    shared = given.number("learning_rate", default=2e-6)
    if given.flag("network_train_text_encoder_only"):
        raise trains_no_denoiser(given.origin, "network_train_text_encoder_only")
    if not (denoisers_rate := given.number("unet_lr", default=shared)):
        raise trains_no_denoiser(given.origin, "rate of 0")
    job.set_optimizer(name, denoisers_rate, options)
    batch *= given.count("gradient_accumulation_steps") * given.count("num_processes")
    subjects = batch / 2 if "class_path" in job.data else batch  # it counts class images, and they are half of all
    job.train |= {"batch_size": math.ceil(subjects), "max_grad_norm": given.number("max_grad_norm", default=1)}
    epochs, steps = given.number("max_train_epochs"), given.count("max_train_steps", default=1600)
    job.set_length(None if epochs else steps * subjects, epochs)
    schedule, warmup = given.choice("lr_scheduler", default="constant"), given.number("lr_warmup_steps", default=0)
    cycles = given.count("lr_scheduler_num_cycles")
    if name.lower().endswith("schedulefree"):  # for which it makes no schedule, whatever the keys say
        job.set_schedule("constant", options.number("warmup_steps", default=0) * subjects)
    elif schedule == "constant":
        job.set_schedule(schedule, cycles=cycles)
    elif warmup < 1:
        job.set_schedule(schedule, share=warmup, cycles=cycles)
    else:
        job.set_schedule(schedule, warmup * subjects, cycles=cycles)
    if isinstance(rates := given.values.get("text_encoder_lr"), list):
        given.values["text_encoder_lr"] = job.agreed("text_encoder_lr", list(map(str, rates)) or [shared])
    rate = given.number("text_encoder_lr", default=shared)
    is_frozen = given.flag("network_train_unet_only") or given.flag("cache_text_encoder_outputs") or given.get("dit")
    job.set_text_encoder(bool(rate) and not is_frozen and job.family.name in _SD_SCRIPTS, rate)


def _read_network(job: TrainingJob, given: Settings, is_musubi: bool) -> None:
    arguments, rank, module = (
        given.pairs("network_args"),
        given.count("network_dim", default=4),
        given.choice("network_module"),
    )
    targets: Any = "attention+ff" if is_musubi else UNET_BLOCKS if job.is_unet else "all-linear"
    convolutions, alpha = arguments.count("conv_dim", default=0), given.number("network_alpha", default=1)
    has_convolutions = job.is_unet and convolutions
    job.set_adapter(rank, alpha, UNET_BLOCKS + UNET_CONVOLUTIONS if has_convolutions else targets)
    their_alpha = arguments.number("conv_alpha", default=alpha if "lycoris" in module else 1)
    if has_convolutions:
        job.set_convolutions(convolutions, their_alpha or convolutions, "conv_dim")
    job.train |= {
        "lora_dropout": given.number("network_dropout") or arguments.number("dropout"),
        "lora_variant": arguments.flag("dora_wd") and "dora",
        "use_rslora": arguments.flag("rs_lora"),
    }
    algorithm = arguments.text("algo").lower()
    if algorithm == "lokr" or module.endswith("lokr"):
        job.make_it_a_lokr(arguments.number("factor"), arguments.flag("full_matrix"))
    elif re.search("lycoris|oft|dylora|lora_fa|loha", module) and algorithm not in ("locon", "lora"):
        job.note_a_stand_in(f"network_module: a plain LoRA takes the place of {(algorithm or module)[:30]}.")
    job.set_start(given.path("network_weights"), takes_its_rank=given.flag("dim_from_weights"))
    if not job.is_unet and job.family.encoders[0].lora_targets and not arguments.flag("split_qkv"):
        job.notes.append(f"lora_rank: q, k and v get an adapter each, where {job.trainer} gives the three one.")


def _read_flow(job: TrainingJob, given: Settings, is_musubi: bool) -> None:
    module = "" if is_musubi else _SD_SCRIPTS[job.family.name][1]
    sampling, shift = (
        given.choice("timestep_sampling", default="sigma"),
        given.number("discrete_flow_shift", default=1 if is_musubi else 3),
    )
    if module == _PRECONDITIONED:
        sampling, shift = "sigma", given.number("training_shift", default=1)
        job.train["precondition_outputs"] = True
    if sampling == "sigma":
        job.train |= {key: given.number(key) for key in ("logit_mean", "logit_std", "mode_scale")}
        job.train["weighting_scheme"] = given.choice("weighting_scheme") or None
        if module == _PRECONDITIONED and job.train["logit_mean"]:  # which counts from the clean end
            job.train["logit_mean"] *= -1
    elif sampling != "uniform":
        job.train |= {"weighting_scheme": "logit_normal", "logit_std": given.number("sigmoid_scale")}
    by_size = round(math.exp(0.5 + 0.65 * ((min(job.data["resolution"], 4096) / 16) ** 2 - 256) / 3840), 2)
    shifts = {"sigma": shift, "shift": shift, "uniform": 1, "sigmoid": 1, "flux_shift": by_size, "flux2_shift": by_size}
    job.train["flow_shift"] = shifts.get(sampling, by_size)
    if sampling not in shifts:
        job.notes.append(f"timestep_sampling: flux_shift takes the place of {sampling[:30]}.")
    if "guidance_scale" in job.family.keys:
        job.train["guidance_scale"] = given.number("guidance_scale", default=1 if is_musubi else 3.5)
    if module == _WITH_A_PREDICTION_TYPE and given.text("model_prediction_type") != "raw":
        job.notes.append("model_prediction_type: raw is used, which gives the usual loss of a flow model.")


def write(job: TrainingJob, recipe: Recipe, output: Path) -> dict[Path, str]:
    """A training file for this recipe, and its dataset file."""
    is_musubi = job.family.name in _MUSUBI
    job.trainer = "musubi-tuner" if is_musubi else "kohya's sd-scripts"
    script, _, needed = job.entry_in(_SD_SCRIPTS | _MUSUBI)
    datasets = output.with_suffix(".dataset.toml")
    values = values_for(job, recipe) | {"dataset_config": str(datasets.resolve())}
    if needed:
        job.notes.append(
            f"{job.trainer} takes the model as single files: name the denoiser's, and add {listed(needed)}."
        )
    usage = f"# For {job.trainer}: accelerate launch {script}.py --config_file THIS_FILE\n"
    return {output: usage + kohya_datasets.as_toml(values), datasets: kohya_datasets.write(job, recipe, is_musubi)}


def script_of(job: TrainingJob) -> str:
    """The script that trains this job, or a pattern of its name for a family that we lack."""
    usual = _WAN_SCRIPT if job.family.frames_a_second else "MODEL_train_network"
    return f"{(_SD_SCRIPTS | _MUSUBI).get(job.family.name, (usual,))[0]}.py"


def values_for(job: TrainingJob, recipe: Recipe) -> dict[str, Any]:
    """The training file's keys for this recipe. Those that are None are left out."""
    is_musubi = job.trainer == "musubi-tuner" or job.family.name in _MUSUBI
    _, module, _ = (_SD_SCRIPTS | _MUSUBI).get(job.family.name, ("", "", ()))  # a user's own file has its module
    options = job.optimizer_options(recipe)
    has_convolutions = job.is_unet and recipe.lora_targets in ("blocks", "all", UNET_BLOCKS + UNET_CONVOLUTIONS)
    steps, warmup = job.steps(recipe)
    return {
        "dit" if is_musubi else "pretrained_model_name_or_path": job.header.get("model"),
        "model_version": _VERSIONS.get(job.family.name),
        "vae": job.header.get("vae"),
        "v_parameterization": job.header.get("prediction_type") == "v_prediction" or None,
        "output_dir": "output",
        "output_name": job.header["name"],
        "network_module": f"networks.{module}",
        "network_dim": recipe.lora_rank,
        "network_alpha": recipe.lora_scale * recipe.lora_rank,
        "network_dropout": recipe.lora_dropout or None,
        "network_args": [f"conv_dim={recipe.lora_rank}", f"conv_alpha={recipe.lora_scale * recipe.lora_rank:g}"]
        if has_convolutions
        else None,
        "network_train_unet_only": None if is_musubi else not recipe.train_text_encoder,
        "optimizer_type": _OPTIMIZERS.get(recipe.optimizer, recipe.optimizer.title()),
        "optimizer_args": [f"{key}={value}" for key, value in options.items()],
        "learning_rate": recipe.learning_rate,
        "text_encoder_lr": recipe.text_encoder_lr,
        "max_grad_norm": recipe.max_grad_norm or 0,
        "max_train_steps": steps,
        "lr_scheduler": job.schedule(recipe),
        "lr_warmup_steps": warmup or None,
        "lr_scheduler_num_cycles": recipe.lr_num_cycles if recipe.lr_num_cycles > 1 else None,
        "prior_loss_weight": recipe.prior_loss_weight if job.data.get("class_path") else None,
        "min_snr_gamma": recipe.snr_gamma,
        "noise_offset": recipe.noise_offset or None,
        "mixed_precision": recipe.mixed_precision,
        "gradient_checkpointing": recipe.gradient_checkpointing,
        "fp8_base": recipe.quantize != "none" or None,
        "sdpa": True,
        "seed": recipe.seed,
    } | (_flow_values(job, recipe, module, is_musubi) if job.family.is_flow else {})


def _flow_values(job: TrainingJob, recipe: Recipe, module: str, is_musubi: bool) -> dict[str, Any]:
    scheme = "uniform" if recipe.weighting_scheme == "none" and not is_musubi else recipe.weighting_scheme
    values = {"weighting_scheme": scheme} | {
        key: getattr(recipe, key) for key in ("logit_mean", "logit_std", "mode_scale")
    }
    if module == _PRECONDITIONED:
        return values | {"logit_mean": -recipe.logit_mean or 0.0, "training_shift": recipe.flow_shift}
    return values | {
        "timestep_sampling": "sigma",
        "discrete_flow_shift": recipe.flow_shift,
        "guidance_scale": recipe.guidance_scale if "guidance_scale" in job.family.keys else None,
        "model_prediction_type": None if is_musubi else "raw",
    }
