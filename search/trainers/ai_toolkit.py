"""ai-toolkit's job file."""

import io
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from search.trainers.editing import Edit, apply, differing, edited_document
from search.trainers.job import (
    UNET_BLOCKS,
    UNET_CONVOLUTIONS,
    Origin,
    TrainingJob,
    TrialOutput,
    family_named,
    not_a_lora,
    trains_no_denoiser,
)
from search.trainers.settings import Settings
from search.trainers.source_files import SourceFile
from search.trainers.vocabulary import AI_TOOLKIT
from trainable.config import Recipe
from trainable.errors import InputError

_FAMILIES = {
    "sd2": "sd",
    "sd15": "sd",
    "sd1": "sd",
    "sdxl": "sdxl",
    "sd3": "sd3",
    "flux": "flux",
    "flux_kontext": "kontext",
    "flux2": "flux2",
    "flux2_klein_9b": "flux2_klein",
    "flux2_klein_4b": "flux2_klein",
    "zimage": "z_image",
    "qwen_image": "qwen_image",
    "qwen_image_edit": "qwen_edit",
    "qwen_image_edit_plus": "qwen_edit_plus",
    "krea2": "krea2",
    "anima": "anima",
    "wan21": "wan",
    "wan22_14b": "wan",
    "wan22_5b": "wan",
    "wan21_i2v": "wan_i2v",
    "wan22_14b_i2v": "wan_i2v",
}
_ARCHITECTURES = {family: architecture for architecture, family in _FAMILIES.items()}
_OLDER_FLAGS = {
    "is_flux": "flux",
    "is_xl": "sdxl",
    "is_v3": "sd3",
    "is_v2": "sd2",
    "is_lumina2": "lumina2",
    "is_pixart": "pixart",
}
_WITHOUT_OTHER_PARTS = {
    f"ai-toolkit/Wan2.2-{task}-A14B-Diffusers-bf16": f"Wan-AI/Wan2.2-{task}-A14B-Diffusers" for task in ("T2V", "I2V")
}
_UNGUIDED_AT_0 = ("z_image", "krea2", "krea2_edit")  # in diffusers; in ai-toolkit, every model is unguided at 1
_ATTENTION_ONLY = [".attn", ".attention."]  # as `only_if_contains`
_OPTIMIZERS = ("adamw", "adamw8bit", "lion", "prodigy", "adafactor")
_EPSILON = 1e-6  # which it gives every optimizer, and lets nobody change
_SOURCE_KEYS = ("control_path", "control_path_1", "control_path_2", "control_path_3")


def recognises(source: SourceFile) -> bool:
    return source.has("job") and source.has("config")


def read(source: SourceFile, others: list[SourceFile]) -> TrainingJob:
    processes = Settings(source.values["config"], str(source.path)).get("process")
    given = Settings(processes[0] if isinstance(processes, list) and processes else {}, str(source.path))
    model, network, train = (given.section(name) for name in ("model", "network", "train"))
    if not (kind := given.choice("type")).endswith(("sd_trainer", "ui_trainer", "diffusion_trainer")):
        raise InputError(f"{given.origin}: is a job of the type {kind[:30]!r}, and import reads those of sd_trainer.")
    if not network.values:
        raise not_a_lora(given.origin, "it has no network section")
    flagged = [arch for flag, arch in _OLDER_FLAGS.items() if model.flag(flag)]
    arch = model.choice("arch", default=next(iter(flagged), "sd1")).partition(":")[0]
    job = TrainingJob("ai-toolkit", family_named(_FAMILIES, arch))
    job.set_model(name := model.path("name_or_path"))
    if name in _WITHOUT_OTHER_PARTS:
        job.header["model"] = _WITHOUT_OTHER_PARTS[name]
        job.notes.append(f"model: {name} lacks a text encoder and a VAE, so it is {job.header['model']}.")
    job.header |= {"vae": model.path("vae_path"), "prediction_type": model.flag("is_v_pred") and "v_prediction"}
    _read_data(job, given)
    if job.family.name == "krea2_edit":
        model.section("model_kwargs").flag("edit")  # which its source folders have said already
    _read_optimization(job, train)
    _read_network(job, network)
    bits = model.choice("qtype", default="qfloat8").partition("|")[0]
    if model.flag("quantize"):
        job.train["quantize"] = "fp8" if "float8" in bits else "int8" if "8" in bits else "nf4"
        if "8" not in bits:
            job.notes.append(f"qtype: nf4 takes the place of {bits[:30]}.")
    samples = Settings(given.get("sample") or {}, given.origin)
    shared = {
        "negative_prompt": samples.get("neg"),
        "guidance_scale": samples.get("guidance_scale"),
        "steps": samples.get("sample_steps"),
    }
    if isinstance(entries := samples.get("samples", "prompts"), list):
        job.set_samples(entries, shared)
    if job.family.name in _UNGUIDED_AT_0 and isinstance(theirs := job.samples.get("guidance_scale"), int | float):
        ours = job.samples["guidance_scale"] = max(0, theirs - 1)
        job.notes.append(f"samples.guidance_scale: its {theirs:g} is {ours:g} here, where 0 means no guidance.")
    job.list_the_rest(given, AI_TOOLKIT)
    return job


def _read_data(job: TrainingJob, given: Settings) -> None:
    datasets, folders, class_images = given.sections("datasets"), list[dict[str, Any]](), list[dict[str, Any]]()
    for each in datasets:
        folder: dict[str, Any] = {
            "path": each.path("folder_path", "dataset_path"),
            "prompt": each.text("default_caption"),
        }
        (class_images if each.flag("is_reg") else folders).append(folder | {"repeats": each.count("num_repeats")})
        sources = [value if isinstance(value, list) else [value] for value in map(each.get, _SOURCE_KEYS) if value]
        job.check_sources(sum(map(len, sources)), given.origin)
    job.set_folders(folders)
    job.set_class_images([each["path"] for each in class_images], class_images[0]["prompt"] if class_images else "")
    datasets = datasets or [given.add_inner({}, "")]
    trained_on = [each for each in datasets if not each.flag("is_reg")] or datasets
    sides, their_folders = [], []
    for each in trained_on:
        written = each.get("resolution") or 512
        for side in written if isinstance(written, list) else [written]:
            sides.append(side)
            their_folders.append(each.path("folder_path", "dataset_path"))
    for each in datasets:
        each.get("resolution")  # to mark it as read, since class images take the size of the others
    job.set_resolution(sides, max(each.flag("buckets", default=True) for each in datasets), their_folders)
    # Its keep_tokens only saves tags from being dropped.
    job.set_tag_shuffle("shuffle_tokens", [0 if each.flag("shuffle_tokens") else None for each in trained_on])
    if job.family.frames_a_second:
        job.set_frames([each.get("num_frames") for each in datasets])
    job.data["random_flip"] = job.agreed("flip_x", [each.flag("flip_x") for each in datasets])
    job.data["trigger_word"] = given.text("trigger_word")
    dropouts = [each.number("caption_dropout_rate", default=0) for each in datasets]
    job.train["caption_dropout"] = job.agreed("caption_dropout_rate", dropouts)
    if {each.text("caption_ext", default="txt").lower().lstrip(".") for each in datasets} - {"txt", "caption"}:
        job.notes.append("caption_ext: captions are read from .txt and .caption files, where there are any.")


def _read_optimization(job: TrainingJob, train: Settings) -> None:
    shared, batch = train.number("lr", default=1e-6), train.count("batch_size") * train.count("gradient_accumulation")
    if not train.flag("train_unet", default=True):
        raise trains_no_denoiser(train.origin, "train_unet")
    name = train.text("optimizer", default="adamw")
    job.set_optimizer(name, train.number("unet_lr", default=shared), train.section("optimizer_params"), _EPSILON)
    subjects = batch / 2 if "class_path" in job.data else batch  # every other step is of class images
    job.set_length(train.count("steps", default=1000) * subjects)
    schedule, options = train.choice("lr_scheduler", default="constant"), train.section("lr_scheduler_params")
    warmup = options.count("num_warmup_steps", default=1000) if schedule == "constant_with_warmup" else 0
    job.set_schedule("its rising linear" if schedule == "linear" else schedule, warmup * subjects)
    job.set_text_encoder(train.flag("train_text_encoder"), train.number("text_encoder_lr", default=shared))
    job.set_precision(train.text("dtype"))
    average, weight = train.section("ema_config"), train.number("reg_weight")
    job.train |= {
        "batch_size": batch * train.count("gradient_accumulation_steps"),  # which `steps` doesn't count
        "max_grad_norm": train.number("max_grad_norm", default=1),
        "ema_decay": average.number("ema_decay", default=0.999) if average.flag("use_ema") else None,
        "noise_offset": train.number("noise_offset"),
        "prior_loss_weight": weight if "class_path" in job.data else None,
        "gradient_checkpointing": train.flag("gradient_checkpointing", default=True),
    }
    if not job.family.is_flow:
        job.train["snr_gamma"] = train.number("min_snr_gamma") or None
        return
    levels = train.choice("timestep_type", default="sigmoid")
    job.train |= {"weighting_scheme": "logit_normal" if levels == "sigmoid" else "none", "flow_shift": 1}
    if levels not in ("sigmoid", "linear"):
        job.notes.append(f"timestep_type: even, unweighted noise levels take the place of {levels[:30]}.")


def _read_network(job: TrainingJob, network: Settings) -> None:
    rank, kind, options = (
        network.count("rank", "linear", default=4),
        network.text("type", default="lora").lower(),
        network.section("network_kwargs"),
    )
    convolutions = network.count("conv", default=0)
    targets: Any = UNET_BLOCKS + UNET_CONVOLUTIONS if convolutions else UNET_BLOCKS
    if not job.is_unet:
        targets, convolutions = "all-linear", 0
    if options.values.get("only_if_contains") == _ATTENTION_ONLY and options.get("only_if_contains"):
        targets = "attention"
    job.set_adapter(rank, network.number("linear_alpha", "alpha", default=1) if job.is_unet else rank, targets)
    if convolutions:
        job.set_convolutions(convolutions, network.number("conv_alpha", default=convolutions), "network.conv")
    job.train |= {"lora_dropout": network.number("dropout"), "lora_variant": kind == "dora" and "dora"}
    if kind == "lokr":
        job.make_it_a_lokr(network.number("lokr_factor"), network.flag("lokr_full_rank"))
    elif kind not in ("lora", "locon", "dora"):
        job.note_a_stand_in(f"network.type: a plain LoRA takes the place of {kind[:30]}.")
    job.set_start(network.path("pretrained_lora_path"))


def write(job: TrainingJob, recipe: Recipe, output: Path) -> dict[Path, str]:
    """A job file for this recipe."""
    job.trainer = "ai-toolkit"
    job.entry_in(_ARCHITECTURES)
    _keep_the_top_folders(job)
    text, yaml = io.StringIO(), YAML()
    yaml.version, yaml.width = (1, 1), 4096  # as PyYAML reads it
    yaml.dump({"job": "extension", "config": {"name": job.header["name"], "process": [_process(job, recipe)]}}, text)
    return {output: f"# For ai-toolkit: python run.py THIS_FILE\n{text.getvalue()}"}


def _keep_the_top_folders(job: TrainingJob) -> None:
    """ai-toolkit takes every image under a folder, however deep."""
    paths = [Path(folder["path"]) for folder in job.folders]
    for folder in job.folders:
        if stray := folder.get("stray_below"):
            raise InputError(
                f"ai-toolkit would train on all that is under {folder['path']}, such as {stray}, which the sweep "
                "didn't. Move the pictures to a folder of their own, or use --format kohya-config."
            )
    tops = [folder for folder in job.folders if not any(path in Path(folder["path"]).parents for path in paths)]
    if len(tops) < len(paths):
        job.notes.append("a folder inside another has that one's repeats and prompt there.")
    job.data["folders"] = tops


def write_home(job: TrainingJob, recipe: Recipe, origin: Origin, output: Path) -> dict[Path, str]:
    """The user's own job file, with the values in which this recipe differs from theirs."""
    assert origin.job.source
    return {output: edited_document(origin.job.source.path, _edit_for(job, recipe, origin))}


def write_for_a_trial(
    job: TrainingJob, recipe: Recipe, origin: Origin, output: Path, order: TrialOutput
) -> tuple[dict[Path, str], int]:
    """The same file for a trial of `trainer.command`, and the steps between its checkpoints."""
    assert origin.job.source
    steps_apart, sampling = _process(job, recipe)["train"]["steps"] // order.checkpoints, order.sampling
    samples = [{"prompt": text, "seed": seed} for text, seed in order.prompts]
    # It copies its job file into its output, so the token for publishing is left out.
    changes: dict[str, Any] = {
        "save": {
            "save_every": steps_apart,
            "max_step_saves_to_keep": order.checkpoints,
            "push_to_hub": False,
            "hf_token": None,
        },
        "train": {"disable_sampling": False, "skip_first_sample": False, "start_step": None},
        "logging": {"use_ui_logger": True, "log_every": 1, "use_wandb": False},
        "sample": {
            "sample_every": steps_apart,
            "sample_start_step": None,
            "samples": samples,
            "prompts": None,
            "sample_steps": sampling.steps,
            "neg": sampling.negative_prompt or "",
        },
    }
    if sampling.guidance_scale is not None:
        theirs_is_higher_by = 1 if job.family.name in _UNGUIDED_AT_0 else 0
        changes["sample"]["guidance_scale"] = sampling.guidance_scale + theirs_is_higher_by
    if job.family.frames_a_second:
        changes["network"] = {"split_multistage_loras": False}  # or two experts would be saved as two files

    def edit(document: Any) -> None:
        _edit_for(job, recipe, origin)(document)
        process = document["config"]["process"][0]
        for section, its_changes in changes.items():
            apply(its_changes, process.setdefault(section, {}))
        process["sample"].setdefault("width", order.resolution)
        process["sample"].setdefault("height", order.resolution)
        apply({"training_folder": str(order.folder), "log_dir": None, "first_sample": None}, process)
        process["training_seed"] = recipe.seed
        if str(process.get("device")).startswith("cuda"):
            process["device"] = "cuda:0"  # of those that the trial can see
        document["config"]["name"] = "trial"

    return {output: edited_document(origin.job.source.path, edit)}, steps_apart


def _edit_for(job: TrainingJob, recipe: Recipe, origin: Origin) -> Edit:
    before, after = _process(job, origin.recipe), _process(job, recipe)
    changes = {name: differing(before[name], after[name]) for name in ("model", "network", "train")}

    def edit(document: Any) -> None:
        process = document["config"]["process"][0]
        train, network = process.setdefault("train", {}), process["network"]
        given = Settings(train, "")
        accumulation = given.count("gradient_accumulation") * given.count("gradient_accumulation_steps")
        if train.pop("gradient_accumulation_steps", 1) != 1:  # the older key, under which `steps` means another thing
            train["gradient_accumulation"] = accumulation
        if recipe.batch_size % accumulation:
            accumulation = train["gradient_accumulation"] = 1
        changes["train"] |= {"batch_size": recipe.batch_size // accumulation, "steps": after["train"]["steps"]}
        changes["train"]["lr_scheduler_params"] = after["train"].get(
            "lr_scheduler_params", train.get("lr_scheduler_params")
        )
        # Each of these would overrule the usual key.
        rates = {"unet_lr": recipe.learning_rate, "text_encoder_lr": recipe.text_encoder_lr or recipe.learning_rate}
        changes["train"] |= {key: rate for key, rate in rates.items() if key in train}
        changes["network"] |= {"rank": recipe.lora_rank} if "rank" in network else {}
        apply(changes, process)
        document["config"]["name"] = origin.new_name(job, "name", str(document["config"].get("name", "lora")))
        if recipe.caption_dropout != origin.recipe.caption_dropout:
            for dataset in process.get("datasets", []):
                dataset["caption_dropout_rate"] = recipe.caption_dropout

    return edit


def _process(job: TrainingJob, recipe: Recipe) -> dict[str, Any]:
    arch, data = _ARCHITECTURES.get(job.family.name, ""), job.data
    has_convolutions = job.is_unet and recipe.lora_targets in ("blocks", "all", UNET_BLOCKS + UNET_CONVOLUTIONS)
    is_attention = recipe.lora_targets == "attention" or (job.is_unet and not recipe.lora_targets)
    shared = {
        "caption_ext": "txt",
        "caption_dropout_rate": recipe.caption_dropout,
        "resolution": [*data["lower_resolutions"], data["resolution"]]
        if data["lower_resolutions"]
        else data["resolution"],
        "shuffle_tokens": data["shuffle_tags"] or None,
        "buckets": data["aspect_buckets"],
        "flip_x": data["random_flip"],
    }
    datasets = [
        {"folder_path": each["path"], "default_caption": each.get("prompt"), "num_repeats": each["repeats"]}
        for each in job.folders
    ]
    if data.get("class_path"):
        datasets.append({"folder_path": data["class_path"], "default_caption": data["class_prompt"], "is_reg": True})
    steps, warmup = (each * (2 if data.get("class_path") else 1) for each in job.steps(recipe))
    schedule, alpha = job.schedule(recipe), recipe.lora_scale * recipe.lora_rank
    optimizer = recipe.optimizer.replace("_", "")
    options = job.optimizer_options(recipe)
    process = {
        "type": "sd_trainer",
        "training_folder": "output",
        "device": "cuda:0",
        "trigger_word": data.get("trigger_word"),
        "model": {
            "name_or_path": job.header.get("model"),
            "arch": arch.replace("4b", "9b") if "9b" in job.header.get("model", "").lower() else arch,
            "vae_path": job.header.get("vae"),
            "is_v_pred": job.header.get("prediction_type") == "v_prediction" or None,
            "quantize": recipe.quantize != "none",
        },
        "network": {
            "type": recipe.lora_variant,
            "linear": recipe.lora_rank,
            "linear_alpha": alpha,
            **({"conv": recipe.lora_rank, "conv_alpha": alpha} if has_convolutions else {}),
            "dropout": recipe.lora_dropout or None,
            "network_kwargs": {"only_if_contains": _ATTENTION_ONLY} if is_attention else None,
        },
        "datasets": [each | shared for each in datasets],
        "train": {
            "optimizer": optimizer if optimizer in _OPTIMIZERS else "adamw",
            "optimizer_params": {
                key: list(each) if isinstance(each, tuple) else each for key, each in options.items() if key != "eps"
            },
            "lr": recipe.learning_rate,
            "batch_size": recipe.batch_size,
            "steps": steps,
            "lr_scheduler": schedule if schedule in ("cosine", "constant_with_warmup") else "constant",
            "lr_scheduler_params": {"num_warmup_steps": warmup} if schedule == "constant_with_warmup" else None,
            "max_grad_norm": recipe.max_grad_norm or 1e9,
            "train_text_encoder": recipe.train_text_encoder,
            "text_encoder_lr": recipe.text_encoder_lr,
            "reg_weight": recipe.prior_loss_weight if data.get("class_path") else None,
            "ema_config": recipe.ema_decay and {"use_ema": True, "ema_decay": recipe.ema_decay},
            "min_snr_gamma": recipe.snr_gamma,
            "noise_offset": recipe.noise_offset or None,
            "noise_scheduler": "flowmatch" if job.family.is_flow else "ddpm",
            "timestep_type": ("sigmoid" if recipe.weighting_scheme == "logit_normal" else "linear")
            if job.family.is_flow
            else None,
            "dtype": recipe.mixed_precision.replace("no", "fp32"),
            "gradient_checkpointing": recipe.gradient_checkpointing,
            "disable_sampling": True,
        },
    }
    return dict(_without_blanks(process))


def _without_blanks(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_blanks(each) for key, each in value.items() if each is not None}
    return list(map(_without_blanks, value)) if isinstance(value, list) else value
