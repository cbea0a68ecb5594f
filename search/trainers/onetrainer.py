"""Reading OneTrainer's JSON, with its concepts and its samples inside it or in files of their own."""

from search.trainers.job import UNET_BLOCKS, TrainerName, TrainingJob
from search.trainers.settings import Settings
from search.trainers.source_files import SourceFile, read_source
from search.trainers.translation.adapter import Targets, set_adapter, set_start, set_text_encoder
from search.trainers.translation.data import FolderEntry, set_edit_sources, set_folders, set_resolution, set_tag_shuffle
from search.trainers.translation.model import family_named, set_model
from search.trainers.translation.optimization import set_length, set_optimizer, set_precision, set_schedule
from search.trainers.translation.refusals import not_a_lora, trains_no_denoiser
from search.trainers.translation.samples import set_samples
from search.trainers.vocabulary import ONETRAINER

_FAMILY_OF_MODEL_TYPE = {
    "STABLE_DIFFUSION_15": "sd",
    "STABLE_DIFFUSION_20": "sd",
    "STABLE_DIFFUSION_20_BASE": "sd",
    "STABLE_DIFFUSION_21": "sd",
    "STABLE_DIFFUSION_21_BASE": "sd",
    "STABLE_DIFFUSION_XL_10_BASE": "sdxl",
    "STABLE_DIFFUSION_3": "sd3",
    "STABLE_DIFFUSION_35": "sd3",
    "FLUX_DEV_1": "flux",
    "FLUX_2": "flux2",
    "Z_IMAGE": "z_image",
    "QWEN": "qwen_image",
    "KREA_2": "krea2",
}
_QUANTIZATIONS = {"FLOAT_8": "fp8", "FLOAT_W8A8": "fp8", "INT_8": "int8", "INT_W8A8": "int8", "NFLOAT_4": "nf4"}
_SAMPLE_KEYS = ("prompt", "negative_prompt", "cfg_scale", "diffusion_steps")


def recognises(source: SourceFile) -> bool:
    return source.has("training_method", "base_model_name")


def read(source: SourceFile, others: list[SourceFile]) -> TrainingJob:
    settings = Settings(source.values, str(source.path))
    if _enum(settings, "training_method") != "LORA":
        raise not_a_lora(settings.origin, "its training_method isn't LORA")

    job = _new_job(settings)
    _read_data(job, settings, _concepts(settings, source, others))
    denoiser = _denoiser_section(job, settings)
    if settings.flag("custom_conditioning_image"):
        set_edit_sources(job, 1, settings.origin)
    _read_optimization(job, settings, denoiser)
    _read_text_encoder(job, settings)
    _read_network(job, settings)
    set_precision(job, settings.text("train_dtype", default="FLOAT_16"))

    # Newer files have these two for each part of the model, and older ones for all of it.
    weight_type = _enum(denoiser, "weight_dtype") or _enum(settings, "weight_dtype")
    checkpoints_all = settings.flag("gradient_checkpointing", default=True)
    job.train |= {
        "quantize": _QUANTIZATIONS.get(weight_type),
        "gradient_checkpointing": denoiser.flag("gradient_checkpointing", default=checkpoints_all),
        "ema_decay": _ema_decay(settings),
        "noise_offset": settings.number("offset_noise_weight"),
        "masked_loss": settings.flag("masked_training"),
    }
    if job.train["masked_loss"]:
        job.notes.append("masked_training: what lies outside a mask gets no weight at all.")
    if "guidance_scale" in job.family.keys:
        job.train["guidance_scale"] = denoiser.number("guidance_scale")
    _read_noise_levels(job, settings)
    _read_samples(job, settings, source)
    job.list_unread(settings, ONETRAINER)
    return job


def _enum(settings: Settings, name: str, default: str = "") -> str:
    """Returns one of OneTrainer's choices, which it writes in capitals."""
    return settings.text(name, default=default).upper()


def _is_set_to(settings: Settings, name: str, choice: str) -> bool:
    """Whether a key has the one choice that carries over. With any other it stays unread, and so gets listed."""
    matches = str(settings.values.get(name)).upper() == choice
    if matches:
        settings.mark_as_read(name)
    return matches


def _new_job(settings: Settings) -> TrainingJob:
    model = settings.path("base_model_name")
    family = _FAMILY_OF_MODEL_TYPE.get(_enum(settings, "model_type", default="STABLE_DIFFUSION_15"))
    if family == "flux2" and "klein" in model.lower():
        family = "flux2_klein"
    job = TrainingJob(TrainerName.ONETRAINER, family_named(family))
    set_model(job, model)
    job.header["prediction_type"] = "v_prediction" if settings.flag("force_v_prediction") else None
    job.header["vae"] = settings.quiet_section("vae").path("model_name")
    return job


def _denoiser_section(job: TrainingJob, settings: Settings) -> Settings:
    if job.is_unet:
        denoiser = settings.section("unet")
    elif "transformer" in settings.values:
        denoiser = settings.section("transformer")
    else:
        denoiser = settings.section("prior")  # as older files call a transformer
    if _enum(denoiser, "stop_training_after_unit", default="NEVER") == "NEVER":
        denoiser.mark_as_read("stop_training_after")
    if not denoiser.flag("train", default=True):
        raise trains_no_denoiser(settings.origin, f"{denoiser.prefix}train")
    return denoiser


def _concepts(settings: Settings, source: SourceFile, others: list[SourceFile]) -> list[Settings]:
    """Returns the concepts in the file itself, or else those of an imported list, or of the file that it names."""
    named_file = source.find(settings.path("concept_file_name"))
    if not settings.values.get("concepts"):
        imported_lists = [file.values for file in others if isinstance(file.values, list)]
        if imported_lists:
            settings.values["concepts"] = imported_lists[0]
        elif named_file:
            settings.values["concepts"] = read_source(named_file).values
    return settings.sections("concepts")


def _read_data(job: TrainingJob, settings: Settings, concepts: list[Settings]) -> None:
    folders, flips, kept_tags, separators = [], [], [], []
    for concept in concepts:
        concept_type = _enum(concept, "type", default="STANDARD")
        is_enabled = concept.flag("enabled", default=True)
        is_trained_on = concept_type == "STANDARD" and not concept.flag("validation_concept")
        if is_enabled and not is_trained_on:
            job.notes.append(f"concepts: one of the type {concept_type[:30]} is left out.")
        if not is_enabled or not is_trained_on:
            concept.mark_as_read(*concept.values)
            continue

        concept.mark_as_read("include_subdirectories")
        folders.append(FolderEntry(concept.path("path"), repeats=_repeats(job, concept)))
        flips.append(concept.section("image").flag("enable_random_flip"))
        text = concept.section("text")
        shuffles = text.flag("enable_tag_shuffling")
        kept_tags.append(round(text.number("keep_tags_count", default=1)) if shuffles else None)
        separators.append(text.text("tag_delimiter"))

    set_folders(job, folders)
    sizes = settings.text("resolution", default="512").split(",")  # each is for all the folders
    set_resolution(job, [("", size) for size in sizes], settings.flag("aspect_ratio_bucketing", default=True))
    set_tag_shuffle(job, "enable_tag_shuffling", kept_tags, separators)
    job.data["random_flip"] = job.one_for_all("enable_random_flip", flips or [False])


def _repeats(job: TrainingJob, concept: Settings) -> int:
    balancing = concept.number("balancing", "repeats", default=1)
    if "balancing_strategy" in concept.values and not _is_set_to(concept, "balancing_strategy", "REPEATS"):
        return 1
    repeats = max(1, round(balancing))
    if repeats != balancing:
        remedy = " To train on fewer images, take some out of the folder." if balancing < 1 else ""
        job.notes.append(f"balancing: {balancing:g} becomes {repeats}, as repeats are whole.{remedy}")
    return repeats


def _shared_rate(settings: Settings) -> float:
    """Returns the rate of each part of the model that has none of its own."""
    return settings.number("learning_rate", default=3e-6)


def _read_optimization(job: TrainingJob, settings: Settings, denoiser: Settings) -> None:
    options = settings.section("optimizer")
    rate = denoiser.number("learning_rate", default=_shared_rate(settings))
    set_optimizer(job, options.text("optimizer", default="ADAMW"), rate, options)
    is_unclipped = "clip_grad_norm" in settings.values and settings.values["clip_grad_norm"] is None
    job.train["max_grad_norm"] = 0.0 if is_unclipped else settings.number("clip_grad_norm", default=1)

    batch_size = settings.count("batch_size")
    if settings.flag("multi_gpu"):
        devices = settings.text("device_indexes")
        if devices:
            batch_size *= len(devices.split(","))
        else:
            job.notes.append("multi_gpu: one GPU is counted. Name them in device_indexes, and import it again.")
    job.train["batch_size"] = batch_size * settings.count("gradient_accumulation_steps")
    set_length(job, epochs=settings.count("epochs", default=100))

    schedule = settings.choice("learning_rate_scheduler", default="constant")
    warmup = settings.number("learning_rate_warmup_steps", default=200)
    cycles = settings.count("learning_rate_cycles")
    if warmup <= 1:
        set_schedule(job, schedule, warmup_share=warmup, cycles=cycles)
    else:  # it counts single batches here, whatever the accumulation
        set_schedule(job, schedule, warmup_images=warmup * batch_size, cycles=cycles)


def _read_text_encoder(job: TrainingJob, settings: Settings) -> None:
    encoder = settings.section("text_encoder")
    is_trained = encoder.flag("train", default=True)
    set_text_encoder(job, is_trained, encoder.number("learning_rate", default=_shared_rate(settings)))
    job.train["caption_dropout"] = encoder.number("dropout_probability")

    second_is_trained = settings.quiet_section("text_encoder_2").flag("train", default=True)
    if len(job.family.trainable_encoders) > 1 and second_is_trained != is_trained:
        job.notes.append(f"text_encoder_2: both CLIPs are {'trained' if is_trained else 'frozen'}, as the first is.")

    stop = encoder.count("stop_training_after", default=30)
    stops_early = stop < job.length["epochs"] and _enum(encoder, "stop_training_after_unit") != "NEVER"
    if job.train.get("train_text_encoder") and stops_early:
        job.notes.append(f"text_encoder.stop_training_after: {stop} is ignored, so it is trained to the end.")


def _ema_decay(settings: Settings) -> float | None:
    """Returns the decay for each step that equals OneTrainer's, which averages only every few steps."""
    if _enum(settings, "ema", default="OFF") == "OFF":
        return None
    decay = settings.number("ema_decay", default=0.999)
    if decay <= 0:  # which has no root, and is reported later
        return decay
    return float(round(decay ** (1 / settings.count("ema_update_step_interval", default=5)), 6))


def _read_network(job: TrainingJob, settings: Settings) -> None:
    all_layers = "all" if job.is_unet else "all-linear"
    targets_of_preset: dict[str, Targets] = {
        "attn-only": "attention",
        "attn-mlp": UNET_BLOCKS if job.is_unet else "attention+ff",
        "blocks": "all-linear",
    }
    if job.is_unet:  # a transformer's has layers outside the blocks too, which no set of ours has
        targets_of_preset["full"] = all_layers

    preset = settings.choice("layer_filter_preset", "lora_layer_preset", default="full")
    if settings.text("layer_filter", "lora_layers") and preset == "full":
        preset = "custom"
    if preset not in targets_of_preset:
        job.notes.append(f"layer_filter: the {preset[:30]} choice of layers becomes lora_targets: {all_layers}.")

    rank = settings.count("lora_rank", default=16)
    set_adapter(job, rank, settings.number("lora_alpha", default=1), targets_of_preset.get(preset, all_layers))
    job.train["lora_dropout"] = settings.number("dropout_probability")
    job.train["lora_variant"] = "dora" if settings.flag("lora_decompose") else None
    set_start(job, settings.path("lora_model_name"))


def _read_noise_levels(job: TrainingJob, settings: Settings) -> None:
    if job.family.is_flow:
        job.train["flow_shift"] = settings.number("timestep_shift", default=1)
    elif _is_set_to(settings, "loss_weight_fn", "MIN_SNR_GAMMA"):
        job.train["snr_gamma"] = settings.number("loss_weight_strength", default=5)

    levels = _enum(settings, "timestep_distribution", default="UNIFORM")
    if job.family.is_flow and levels == "LOGIT_NORMAL":
        job.train |= {
            "weighting_scheme": "logit_normal",
            "logit_mean": -settings.number("noising_bias", default=0),
            "logit_std": settings.number("noising_weight", default=0) + 1,
        }
    elif levels != "UNIFORM":
        job.notes.append(f"timestep_distribution: even noise levels take the place of {levels[:30]}.")


def _read_samples(job: TrainingJob, settings: Settings, source: SourceFile) -> None:
    file_name = settings.path("sample_definition_file_name")
    tables = settings.get("samples")
    if not tables and file_name:
        path = source.find(file_name)
        if path:
            tables = read_source(path).values
        else:
            job.has_unread_prompts = True
            job.notes.append(
                "samples.prompts: its file of samples isn't here. Put it beside this one, and import again."
            )
    if not isinstance(tables, list):
        return

    entries = []
    for table in tables:
        sample = Settings(table, settings.origin)
        if sample.flag("enabled", default=True):
            entries.append({key: sample.get(key) for key in _SAMPLE_KEYS})
    set_samples(job, entries)
