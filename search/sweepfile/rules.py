"""Checks between keys, and between the file and its model."""

from collections.abc import Iterator
from importlib.util import find_spec

from search.sweepfile.reader import SweepFile
from trainable.config import Budget, Recipe
from trainable.data.dataset import Dataset
from trainable.errors import Problem
from trainable.families import Family
from trainable.model_source import ModelSource

MAX_CHECKPOINTS = 1000

_LORA_KEYS = ("lora_rank", "lora_alpha", "lora_dropout", "use_rslora", "lora_targets", "train_text_encoder")
_TOKEN_KEYS = ("placeholder_token", "initializer_token", "num_vectors")
_FLOW_KEYS = ("weighting_scheme", "logit_mean", "logit_std", "mode_scale", "precondition_outputs", "flow_shift")


def _set_keys(file: SweepFile, keys: tuple[str, ...]) -> Iterator[str]:
    """Where the file gives one of these keys something other than its default."""
    for key in keys:
        if changed := [value for value in file.values_of(key) if value != Recipe.model_fields[key].default]:
            yield file.key_for(key, changed[0])


def recipe_problems(file: SweepFile) -> Iterator[Problem]:
    train, resources = file.train, file.resources
    for method, keys in (("lora", _LORA_KEYS), ("textual_inversion", _TOKEN_KEYS)):
        if train.method != method:
            yield from (Problem(f"only applies to method: {method}. Remove it.", key) for key in _set_keys(file, keys))
    if train.method == "textual_inversion":
        for key, example in (("placeholder_token", "<my-dog>"), ("initializer_token", "dog")):
            if not getattr(train, key):
                yield Problem(f"is required for textual inversion, for example {example}.", f"train.{key}")
    if not any(file.values_of("train_text_encoder")):
        yield from (Problem("needs train_text_encoder: true.", key) for key in _set_keys(file, ("text_encoder_lr",)))
    if "adamw" not in file.values_of("optimizer"):
        yield from (Problem("only applies to optimizer: adamw.", key) for key in _set_keys(file, ("amsgrad",)))
    if "cosine_with_restarts" not in file.values_of("lr_scheduler"):
        yield from (
            Problem("needs lr_scheduler: cosine_with_restarts.", key) for key in _set_keys(file, ("lr_num_cycles",))
        )
    if set(file.values_of("lr_scheduler")) == {"constant"}:
        yield from (
            Problem("needs an lr_scheduler that decays, such as cosine.", key) for key in _set_keys(file, ("lr_end",))
        )
    if "adamw_8bit" in file.values_of("optimizer") and not find_spec("bitsandbytes"):
        yield Problem(
            "adamw_8bit needs bitsandbytes: pip install bitsandbytes", file.key_for("optimizer", "adamw_8bit")
        )
    if file.data.class_path and not file.data.class_prompt:
        yield Problem("needs data.class_prompt, such as `a photo of a dog`.", "data.class_path")
    if resources.workers_per_trial > 1 and 0 < (resources.gpus_per_worker or 0) < 1:
        yield Problem(
            "must be 1 when a trial has several workers: NCCL can't put two of them on one GPU.",
            "resources.gpus_per_worker",
        )


def budget_problems(file: SweepFile, budget: Budget) -> Iterator[Problem]:
    if budget.min_images > budget.max_images:
        yield Problem(f"{budget.min_images} is more than search.max_images, {budget.max_images}.", "search.min_images")
        return
    limit, name = (
        (budget.min_images, "the first rung, search.min_images")
        if file.space
        else (budget.max_images, "search.max_images")
    )
    batch, warmup = max(file.values_of("batch_size")), max(file.values_of("warmup_images"))
    if batch > min(budget.min_images, budget.validate_every):
        key = "the first rung, search.min_images" if batch > budget.min_images else "search.validate_every"
        smallest = min(budget.min_images, budget.validate_every)
        yield Problem(
            f"a batch of {batch} is larger than {key} ({smallest}). Raise that, or lower the batch.",
            file.key_for("batch_size", batch),
        )
    if warmup > limit:
        message = (
            f"a warm-up of {warmup} images outlasts {name} ({limit}), "
            "where trials are judged. Raise that, or shorten it."
        )
        yield Problem(message, file.key_for("warmup_images", warmup))
    if budget.max_images / budget.validate_every > MAX_CHECKPOINTS:
        yield Problem(
            f"gives over {MAX_CHECKPOINTS:,} validations a trial, which is the limit. Raise it.",
            "search.validate_every",
        )


def family_problems(file: SweepFile, family: Family) -> Iterator[Problem]:
    if file.train.method == "textual_inversion" and (not family.clips or family.t5):
        yield Problem(
            f"textual_inversion works for SD, SDXL and edit models, and this is {family.name}. Use lora.",
            "train.method",
        )
    unusable = [
        (not family.clips, ("train_text_encoder",), "a model with a text encoder"),
        (not family.flow, _FLOW_KEYS, "flow-matching models (SD3, Flux)"),
        (family.flow, ("snr_gamma",), "diffusion models; use weighting_scheme"),
        (family.name != "flux", ("guidance_scale",), "Flux"),
        (family.name != "edit", ("conditioning_dropout_prob",), "edit models"),
    ]
    for applies, keys, owners in unusable:
        if applies:
            yield from (
                Problem(f"this is a {family.name} model, and the key is only for {owners}.", key)
                for key in _set_keys(file, keys)
            )
    if file.data.class_prompt and (family.name == "edit" or not family.clips):
        yield Problem(
            f"prior preservation needs a text-to-image model, and this is {family.name}.", "data.class_prompt"
        )


def target_problems(file: SweepFile, model: ModelSource) -> Iterator[Problem]:
    if chosen := [targets for targets in file.values_of("lora_targets") if targets]:
        from trainable.anatomy import hollow_denoiser, target_fault  # imports torch, so only when needed

        denoiser = hollow_denoiser(model)
        for targets in chosen:
            if fault := target_fault(denoiser, targets):
                yield Problem(fault, file.key_for("lora_targets", targets))


def caption_problems(file: SweepFile, dataset: Dataset) -> Iterator[Problem]:
    token = file.train.placeholder_token
    for name, examples in (("training", dataset.training), ("held-out", dataset.validation)):
        if token and not any(token.lower() in example.caption.lower() for example in examples):
            yield Problem(
                f"no {name} caption holds {token}. Put it in the captions or in data.prompt.", "train.placeholder_token"
            )
