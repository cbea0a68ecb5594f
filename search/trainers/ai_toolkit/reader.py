"""Reading ai-toolkit's job file."""

from search.trainers.ai_toolkit.architectures import ATTENTION_LAYERS, FAMILY_OF_ARCHITECTURE, guidance_offset
from search.trainers.job import UNET_BLOCKS, UNET_CONVOLUTIONS, TrainerName, TrainingJob
from search.trainers.settings import Settings, as_list
from search.trainers.source_files import SourceFile
from search.trainers.translation.adapter import (
    Targets,
    note_convolutions,
    set_adapter,
    set_lokr,
    set_start,
    set_text_encoder,
)
from search.trainers.translation.data import (
    FolderEntry,
    note_caption_endings,
    set_class_images,
    set_edit_sources,
    set_folders,
    set_frames,
    set_resolution,
    set_tag_shuffle,
)
from search.trainers.translation.model import family_named, set_model
from search.trainers.translation.optimization import set_length, set_optimizer, set_precision, set_schedule
from search.trainers.translation.refusals import not_a_lora, trains_no_denoiser
from search.trainers.translation.samples import set_samples
from search.trainers.vocabulary import AI_TOOLKIT
from trainable.errors import InputError

_TRAINING_TYPES = ("sd_trainer", "ui_trainer", "diffusion_trainer")
# Older files have one of these flags instead of `arch`.
_ARCHITECTURE_OF_FLAG = {
    "is_flux": "flux",
    "is_xl": "sdxl",
    "is_v3": "sd3",
    "is_v2": "sd2",
    "is_lumina2": "lumina2",
    "is_pixart": "pixart",
}
# Its own copies of these hold only the transformers.
_WHOLE_MODELS = {
    "ai-toolkit/Wan2.2-T2V-A14B-Diffusers-bf16": "Wan-AI/Wan2.2-T2V-A14B-Diffusers",
    "ai-toolkit/Wan2.2-I2V-A14B-Diffusers-bf16": "Wan-AI/Wan2.2-I2V-A14B-Diffusers",
}
_EPSILON = 1e-6  # which it gives every optimizer, and lets nobody change
_FOLDER_KEYS = ("folder_path", "dataset_path")
_SOURCE_FOLDER_KEYS = ("control_path", "control_path_1", "control_path_2", "control_path_3")


def recognises(source: SourceFile) -> bool:
    return source.has("job") and source.has("config")


def read(source: SourceFile, others: list[SourceFile]) -> TrainingJob:
    process = _first_process(source)
    model = process.section("model")
    network = process.section("network")
    train = process.section("train")
    process_type = process.choice("type")
    if not process_type.endswith(_TRAINING_TYPES):
        raise InputError(
            f"{process.origin}: has the type {process_type[:30]!r}. import reads only jobs of the type sd_trainer."
        )
    if not network.values:
        raise not_a_lora(process.origin, "it has no network section")

    job = _new_job(model)
    _read_data(job, process)
    if job.family.name == "krea2_edit":
        model.section("model_kwargs").mark_as_read("edit")  # which its source folders have said already
    _read_optimization(job, train)
    _read_noise_levels(job, train)
    _read_network(job, network)
    _read_quantization(job, model)
    _read_samples(job, process)
    job.list_unread(process, AI_TOOLKIT)
    return job


def _first_process(source: SourceFile) -> Settings:
    origin = str(source.path)
    processes = Settings(source.values["config"], origin).get("process")
    has_one = isinstance(processes, list) and len(processes) > 0
    return Settings(processes[0] if has_one else {}, origin)


def _new_job(model: Settings) -> TrainingJob:
    flagged = [architecture for flag, architecture in _ARCHITECTURE_OF_FLAG.items() if model.flag(flag)]
    architecture = model.choice("arch", default=flagged[0] if flagged else "sd1")
    architecture = architecture.partition(":")[0]  # as in zimage:turbo
    job = TrainingJob(TrainerName.AI_TOOLKIT, family_named(FAMILY_OF_ARCHITECTURE.get(architecture)))

    name = model.path("name_or_path")
    set_model(job, name)
    if name in _WHOLE_MODELS:
        job.header["model"] = _WHOLE_MODELS[name]
        job.notes.append(f"model: {name} lacks a text encoder and a VAE, so it is {_WHOLE_MODELS[name]}.")
    job.header["vae"] = model.path("vae_path")
    job.header["prediction_type"] = "v_prediction" if model.flag("is_v_pred") else None
    return job


def _read_data(job: TrainingJob, process: Settings) -> None:
    datasets = process.sections("datasets")
    _read_folders(job, datasets)
    datasets = datasets or [Settings({}, process.origin)]  # for the defaults
    _read_sizes_and_tags(job, datasets)
    if job.family.frames_a_second:
        set_frames(job, [dataset.get("num_frames") for dataset in datasets])

    job.data["random_flip"] = job.one_for_all("flip_x", [dataset.flag("flip_x") for dataset in datasets])
    job.data["trigger_word"] = process.text("trigger_word")
    dropouts = [dataset.number("caption_dropout_rate", default=0) for dataset in datasets]
    job.train["caption_dropout"] = job.one_for_all("caption_dropout_rate", dropouts)
    note_caption_endings(job, "caption_ext", [dataset.text("caption_ext", default="txt") for dataset in datasets])


def _read_folders(job: TrainingJob, datasets: list[Settings]) -> None:
    folders, class_folders = [], []
    for dataset in datasets:
        folder = FolderEntry(dataset.path(*_FOLDER_KEYS), dataset.text("default_caption"), dataset.count("num_repeats"))
        if dataset.flag("is_reg"):
            class_folders.append(folder)
        else:
            folders.append(folder)
        source_folders = sum(len(as_list(dataset.get(key))) for key in _SOURCE_FOLDER_KEYS)
        set_edit_sources(job, source_folders, dataset.origin)
    set_folders(job, folders)
    set_class_images(job, class_folders)


def _read_sizes_and_tags(job: TrainingJob, datasets: list[Settings]) -> None:
    """Reads what class images don't have of their own here: they follow the subject's images."""
    of_the_subject = [dataset for dataset in datasets if not dataset.flag("is_reg")] or datasets
    for dataset in datasets:
        dataset.mark_as_read("resolution", "buckets")
    sizes = []
    for dataset in of_the_subject:
        sides = as_list(dataset.get("resolution")) or [512]
        sizes += [(dataset.path(*_FOLDER_KEYS), side) for side in sides]
    set_resolution(job, sizes, has_buckets=any(dataset.flag("buckets", default=True) for dataset in datasets))

    # No tag stays in front: its `keep_tokens` only saves tags from being dropped.
    kept_tags = [0 if dataset.flag("shuffle_tokens") else None for dataset in of_the_subject]
    set_tag_shuffle(job, "shuffle_tokens", kept_tags)


def _read_optimization(job: TrainingJob, train: Settings) -> None:
    if not train.flag("train_unet", default=True):
        raise trains_no_denoiser(train.origin, "train_unet")
    shared_rate = train.number("lr", default=1e-6)
    rate = train.number("unet_lr", default=shared_rate)
    set_optimizer(job, train.text("optimizer", default="adamw"), rate, train.section("optimizer_params"), _EPSILON)

    has_class_images = "class_path" in job.data
    batch_size = train.count("batch_size") * train.count("gradient_accumulation")
    images_a_step = batch_size / 2 if has_class_images else batch_size  # every other step is of class images
    set_length(job, images=train.count("steps", default=1000) * images_a_step)
    _read_schedule(job, train, images_a_step)

    set_text_encoder(job, train.flag("train_text_encoder"), train.number("text_encoder_lr", default=shared_rate))
    set_precision(job, train.text("dtype"))
    ema = train.section("ema_config")
    class_weight = train.number("reg_weight")
    job.train |= {
        # Under this older key, `steps` counts single batches, so it leaves the length alone.
        "batch_size": batch_size * train.count("gradient_accumulation_steps"),
        "max_grad_norm": train.number("max_grad_norm", default=1),
        "ema_decay": ema.number("ema_decay", default=0.999) if ema.flag("use_ema") else None,
        "noise_offset": train.number("noise_offset"),
        "prior_loss_weight": class_weight if has_class_images else None,
        "gradient_checkpointing": train.flag("gradient_checkpointing", default=True),
    }


def _read_schedule(job: TrainingJob, train: Settings, images_a_step: float) -> None:
    schedule = train.choice("lr_scheduler", default="constant")
    options = train.section("lr_scheduler_params")
    if schedule == "constant_with_warmup":
        set_schedule(job, schedule, warmup_images=options.count("num_warmup_steps", default=1000) * images_a_step)
    elif schedule == "linear":  # which is torch's LinearLR, and not the falling line of that name here
        set_schedule(job, "its rising linear")
    else:
        set_schedule(job, schedule)


def _read_noise_levels(job: TrainingJob, train: Settings) -> None:
    if not job.family.is_flow:
        job.train["snr_gamma"] = train.number("min_snr_gamma") or None
        return
    levels = train.choice("timestep_type", default="sigmoid")
    job.train["weighting_scheme"] = "logit_normal" if levels == "sigmoid" else "none"
    job.train["flow_shift"] = 1
    if levels not in ("sigmoid", "linear"):
        job.notes.append(f"timestep_type: even, unweighted noise levels take the place of {levels[:30]}.")


def _read_network(job: TrainingJob, network: Settings) -> None:
    rank = network.count("rank", "linear", default=4)
    conv_rank = network.count("conv", default=0)
    has_convolutions = job.is_unet and conv_rank > 0
    alpha = network.number("linear_alpha", "alpha", default=1) if job.is_unet else rank  # it ignores a transformer's
    set_adapter(job, rank, alpha, _targets(job, network.section("network_kwargs"), has_convolutions))
    if has_convolutions:
        note_convolutions(job, conv_rank, network.number("conv_alpha", default=conv_rank), "network.conv")
    job.train["lora_dropout"] = network.number("dropout")

    network_type = network.choice("type", default="lora")
    if network_type == "dora":
        job.train["lora_variant"] = "dora"
    elif network_type == "lokr":
        set_lokr(job, network.number("lokr_factor"), network.flag("lokr_full_rank"))
    elif network_type not in ("lora", "locon"):
        job.note_a_stand_in(f"network.type: a plain LoRA takes the place of {network_type[:30]}.")
    set_start(job, network.path("pretrained_lora_path"))


def _targets(job: TrainingJob, options: Settings, has_convolutions: bool) -> Targets:
    if options.values.get("only_if_contains") == ATTENTION_LAYERS:  # any other list stays unread, and so gets a note
        options.mark_as_read("only_if_contains")
        return "attention"
    if not job.is_unet:
        return "all-linear"
    return UNET_BLOCKS + UNET_CONVOLUTIONS if has_convolutions else UNET_BLOCKS


def _read_quantization(job: TrainingJob, model: Settings) -> None:
    number_type = model.choice("qtype", default="qfloat8").partition("|")[0]  # a file's name may follow
    if not model.flag("quantize"):
        return
    if "float8" in number_type:
        job.train["quantize"] = "fp8"
    elif "8" in number_type:
        job.train["quantize"] = "int8"
    else:
        job.train["quantize"] = "nf4"
        job.notes.append(f"qtype: nf4 takes the place of {number_type[:30]}.")


def _read_samples(job: TrainingJob, process: Settings) -> None:
    sample = process.quiet_section("sample")
    entries = sample.get("samples", "prompts")
    if not isinstance(entries, list):
        return
    shared = {
        "negative_prompt": sample.get("neg"),
        "guidance_scale": sample.get("guidance_scale"),
        "steps": sample.get("sample_steps"),
    }
    set_samples(job, entries, shared)

    offset = guidance_offset(job.family)
    theirs = job.samples.get("guidance_scale")
    if offset and isinstance(theirs, int | float):
        ours = max(0, theirs - offset)
        job.samples["guidance_scale"] = ours
        job.notes.append(f"samples.guidance_scale: its {theirs:g} is {ours:g} here, where 0 means no guidance.")
