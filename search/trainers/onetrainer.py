"""OneTrainer's JSON, with its concepts inside it or in a file of their own."""

from typing import Any

from search.trainers.job import UNET_BLOCKS, TrainingJob, family_named, not_a_lora, trains_no_denoiser
from search.trainers.settings import Settings
from search.trainers.source_files import SourceFile, read_source
from search.trainers.vocabulary import ONETRAINER

_FAMILIES = {
    **dict.fromkeys((f"STABLE_DIFFUSION_{each}" for each in ("15", "20", "20_BASE", "21", "21_BASE")), "sd"),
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
    given = Settings(source.values, str(source.path))
    if _enum(given, "training_method") != "LORA":
        raise not_a_lora(given.origin, "its training_method isn't LORA")
    kind, model = _enum(given, "model_type", default="STABLE_DIFFUSION_15"), given.path("base_model_name")
    table = _FAMILIES | ({"FLUX_2": "flux2_klein"} if "klein" in model.lower() else {})
    job = TrainingJob("OneTrainer", family_named(table, kind))
    job.set_model(model)
    job.header["prediction_type"] = given.flag("force_v_prediction") and "v_prediction"
    job.header["vae"] = Settings(given.get("vae") or {}, given.origin).path("model_name")
    _read_concepts(job, given, source, others)
    older = ["prior"] if "transformer" not in given.values else []
    denoiser = given.section(next(iter(["unet"] if job.is_unet else older), "transformer"))
    if _enum(denoiser, "stop_training_after_unit", default="NEVER") == "NEVER":
        denoiser.get("stop_training_after")
    if not denoiser.flag("train", default=True):
        raise trains_no_denoiser(given.origin, f"{denoiser.prefix}train")
    job.check_sources(1 if given.flag("custom_conditioning_image") else 0, given.origin)
    _read_optimization(job, given, denoiser)
    _read_network(job, given)
    job.set_start(given.path("lora_model_name"))
    job.set_precision(given.text("train_dtype", default="FLOAT_16"))
    job.train |= {
        "quantize": _QUANTIZATIONS.get(_enum(denoiser, "weight_dtype") or _enum(given, "weight_dtype")),
        "gradient_checkpointing": denoiser.flag(
            "gradient_checkpointing", default=given.flag("gradient_checkpointing", default=True)
        ),
        "noise_offset": given.number("offset_noise_weight"),
        "masked_loss": given.flag("masked_training"),
    }
    if job.train["masked_loss"]:
        job.notes.append("masked_training: what lies outside a mask gets no weight at all.")
    _read_noise_levels(job, given, denoiser)
    _read_samples(job, given, source)
    job.list_the_rest(given, ONETRAINER)
    return job


def _read_samples(job: TrainingJob, given: Settings, source: SourceFile) -> None:
    found = source.find(given.path("sample_definition_file_name"))
    entries = given.get("samples") or (read_source(found).values if found else [])
    if not entries and given.path("sample_definition_file_name") and not found:
        job.has_unread_prompts = True
        job.notes.append("samples.prompts: its file of samples isn't here. Put it beside this one, and import again.")
    samples = [Settings(entry, given.origin) for entry in entries] if isinstance(entries, list) else []
    job.set_samples(
        [{key: sample.get(key) for key in _SAMPLE_KEYS} for sample in samples if sample.flag("enabled", default=True)]
    )


def _read_concepts(job: TrainingJob, given: Settings, source: SourceFile, others: list[SourceFile]) -> None:
    found = source.find(given.path("concept_file_name"))
    files = [each for each in others if isinstance(each.values, list)] or ([read_source(found)] if found else [])
    if files and not given.values.get("concepts"):
        given.values["concepts"] = files[0].values
    folders, flips, texts = [], [], []
    for concept in given.sections("concepts"):
        kind, path = _enum(concept, "type", default="STANDARD"), concept.path("path")
        if not concept.flag("enabled", default=True) or kind != "STANDARD" or concept.flag("validation_concept"):
            if concept.flag("enabled", default=True):
                job.notes.append(f"concepts: one of the type {kind[:30]} is left out.")
            concept.mark_as_read(*concept.values)
            continue
        repeats, image = concept.number("balancing", "repeats", default=1), concept.section("image")
        if str(concept.values.get("balancing_strategy", "REPEATS")).upper() != "REPEATS":
            repeats = 1
        elif repeats != max(1, round(repeats)):
            remedy = " Leave that share of its images in the folder." if repeats < 1 else ""
            job.notes.append(f"balancing: {repeats:g} becomes {max(1, round(repeats))}, as repeats are whole.{remedy}")
        texts.append(concept.section("text"))
        concept.get("include_subdirectories")
        folders.append({"path": path, "repeats": max(1, round(repeats))})
        flips.append(image.flag("enable_random_flip"))
    job.set_folders(folders)
    job.set_resolution(
        given.text("resolution", default="512").split(","), given.flag("aspect_ratio_bucketing", default=True)
    )
    kept = [
        round(text.number("keep_tags_count", default=1)) if text.flag("enable_tag_shuffling") else None
        for text in texts
    ]
    job.set_tag_shuffle("enable_tag_shuffling", kept, [text.text("tag_delimiter") for text in texts])
    job.data["random_flip"] = job.agreed("enable_random_flip", flips or [False])


def _read_optimization(job: TrainingJob, given: Settings, denoiser: Settings) -> None:
    shared, options = given.number("learning_rate", default=3e-6), given.section("optimizer")
    job.set_optimizer(
        options.text("optimizer", default="ADAMW"), denoiser.number("learning_rate", default=shared), options
    )
    batch, epochs = given.count("batch_size"), given.count("epochs", default=100)
    if given.flag("multi_gpu"):
        batch *= len(given.text("device_indexes").split(","))
        if not given.text("device_indexes"):
            job.notes.append("multi_gpu: one GPU is counted. Name them in device_indexes, and import it again.")
    job.set_length(epochs=epochs)
    warmup = given.number("learning_rate_warmup_steps", default=200)
    schedule = given.text("learning_rate_scheduler", default="CONSTANT")
    if warmup <= 1:
        job.set_schedule(schedule, share=warmup, cycles=given.count("learning_rate_cycles"))
    else:
        job.set_schedule(schedule, warmup * batch, cycles=given.count("learning_rate_cycles"))
    encoder = given.section("text_encoder")
    is_trained, until = encoder.flag("train", default=True), encoder.count("stop_training_after", default=30)
    job.set_text_encoder(is_trained, encoder.number("learning_rate", default=shared))
    second = Settings(given.get("text_encoder_2") or {}, given.origin)
    if len(job.family.trainable_encoders) > 1 and second.flag("train", default=True) != is_trained:
        job.notes.append(f"text_encoder_2: both CLIPs are {'trained' if is_trained else 'frozen'}, as the first is.")
    if job.train.get("train_text_encoder") and until < epochs and _enum(encoder, "stop_training_after_unit") != "NEVER":
        job.notes.append(f"text_encoder.stop_training_after: it is trained to the end, and not for {until}.")
    is_clipped = given.values.get("clip_grad_norm", 1) is not None
    job.train |= {
        "batch_size": batch * given.count("gradient_accumulation_steps"),
        "max_grad_norm": given.number("clip_grad_norm", default=1) if is_clipped else 0.0,
        "caption_dropout": encoder.number("dropout_probability"),
        "ema_decay": given.number("ema_decay", default=0.999) if _enum(given, "ema", default="OFF") != "OFF" else None,
    }
    if job.train["ema_decay"]:
        job.train["ema_decay"] = round(
            job.train["ema_decay"] ** (1 / given.count("ema_update_step_interval", default=5)), 6
        )


def _read_network(job: TrainingJob, given: Settings) -> None:
    preset = given.choice("layer_filter_preset", "lora_layer_preset", default="full")
    sets: dict[str, Any] = {"attn-only": "attention", "attn-mlp": UNET_BLOCKS if job.is_unet else "attention+ff"}
    sets |= {"blocks": "all-linear", "full": "all" if job.is_unet else "all-linear"}
    if given.text("layer_filter", "lora_layers") and preset == "full":
        preset = "custom"
    if preset not in sets or (preset == "full" and not job.is_unet):
        job.notes.append(f"layer_filter: lora_targets: {sets['full']} takes the place of the {preset[:30]} choice.")
    job.set_adapter(
        given.count("lora_rank", default=16), given.number("lora_alpha", default=1), sets.get(preset, sets["full"])
    )
    job.train |= {
        "lora_dropout": given.number("dropout_probability"),
        "lora_variant": given.flag("lora_decompose") and "dora",
    }


def _read_noise_levels(job: TrainingJob, given: Settings, denoiser: Settings) -> None:
    levels = _enum(given, "timestep_distribution", default="UNIFORM")
    if not job.family.is_flow and str(given.values.get("loss_weight_fn")).upper() == "MIN_SNR_GAMMA":
        given.mark_as_read("loss_weight_fn")
        job.train["snr_gamma"] = given.number("loss_weight_strength", default=5)
    if job.family.is_flow:
        job.train["flow_shift"] = given.number("timestep_shift", default=1)
    if "guidance_scale" in job.family.keys:
        job.train["guidance_scale"] = denoiser.number("guidance_scale")
    if job.family.is_flow and levels == "LOGIT_NORMAL":
        bias, spread = given.number("noising_bias", default=0), given.number("noising_weight", default=0) + 1
        job.train |= {"weighting_scheme": "logit_normal", "logit_mean": -bias, "logit_std": spread}
    elif levels != "UNIFORM":
        job.notes.append(f"timestep_distribution: even noise levels take the place of {levels[:30]}.")


def _enum(settings: Settings, name: str, default: str = "") -> str:
    """Returns one of OneTrainer's choices, which it writes in capitals."""
    return settings.text(name, default=default).upper()
