"""Wording for a wrong value or an unknown key."""

from collections.abc import Iterable
from difflib import SequenceMatcher
from typing import Any

from pydantic import ValidationError

from search.sweep_file.schema import SECTIONS, TOP_LEVEL_KEYS
from trainable.config import DataFolder
from trainable.errors import Problem, redact
from trainable.phrases import listed

_IN_IMAGES = ", which counts images (steps × batch size)"
# What to suggest, and the names in diffusers' scripts, kohya's and Ray Tune that it is suggested for.
_OTHER_NAMES = {
    "model": "pretrained_model_name_or_path",
    "prediction_type: v_prediction": "v_parameterization v_pred",
    "vae": "pretrained_vae_model_name_or_path",
    "data.path": "instance_data_dir train_data_dir dataset_name dataset folder",
    "data.prompt": "instance_prompt class_tokens caption",
    "data.class_path": "class_data_dir reg_data_dir",
    "data.class_prompt": "with_prior_preservation",
    "data.aspect_buckets": "enable_bucket buckets",
    "data.random_flip": "flip_aug flip",
    "data.validation": "validation_split",
    "train.learning_rate": "lr unet_lr",
    "train.batch_size": "train_batch_size batch",
    (
        "train.batch_size, the images in a whole optimizer step; accumulation follows from micro_batch_size"
    ): "gradient_accumulation_steps",
    "train.lora_rank": "rank r network_dim dim",
    "train.lora_alpha": "alpha network_alpha",
    "train.lora_dropout": "network_dropout dropout",
    "train.lora_targets": "lora_layers target_modules",
    "train.start_from": "network_weights pretrained_lora_path lora_model_name resume_from_checkpoint",
    "train.beta1": "adam_beta1",
    "train.beta2": "adam_beta2",
    "train.weight_decay": "adam_weight_decay",
    "train.optimizer": "optimizer_type",
    "train.optimizer: adamw_8bit": "use_8bit_adam",
    "train.optimizer: lion": "use_lion_optimizer",
    "train.lora_variant: dora": "use_dora dora_wd",
    "train.caption_dropout": "caption_dropout_rate",
    "train.masked_loss": "masked_training",
    "train.quantize: fp8": "fp8_base",
    "train.snr_gamma": "min_snr_gamma",
    "train.flow_shift": "discrete_flow_shift shift",
    "train.lr_num_cycles": "lr_scheduler_num_cycles",
    "train.lr_scheduler": "scheduler schedule",
    "train.warmup_images" + _IN_IMAGES: "lr_warmup_steps warmup_steps warmup",
    "search.max_images" + _IN_IMAGES: "max_train_steps steps max_steps max_t",
    "search.epochs": "num_train_epochs max_train_epochs",
    "search.min_images": "grace_period",
    "search.trials": "num_samples n_trials",
    "samples.prompts": "validation_prompt sample_prompts",
    "samples.count": "num_validation_images",
    "the --results flag": "output_dir",
}
_MEANT = {other: ours for ours, others in _OTHER_NAMES.items() for other in others.split()}
# Where each of our keys belongs.
_HOMES = {key: f"{name}.{key}" for name, section in SECTIONS.items() for key in section.model_fields}
_HOMES |= {key: f"{key}, at the top level" for key in TOP_LEVEL_KEYS}
# Ours for some of pydantic's messages, by its type of error.
_PLAINER = {
    "int_from_float": "should be a whole number",
    "bool_parsing": "should be true or false",
    "finite_number": "should be a finite number",
}


def unknown_key(key: str, known: Iterable[str], section: str = "") -> str:
    """The message for a key that isn't among those `known` in its section, with what may have been meant."""
    if key in _HOMES and key not in _MEANT:
        return f"isn't a key here. It belongs at {_HOMES[key]}: check the indentation."
    meant = _MEANT.get(key) or _meant_by_a_typo(key, known)
    if meant is None:
        return f"isn't a key. The keys here are {', '.join(known)}."
    return f"isn't a key. Did you mean {meant.removeprefix(f'{section}.')}?"


def _meant_by_a_typo(key: str, known: Iterable[str]) -> str | None:
    close = _mistyped(key, known) or _mistyped(key, [*_HOMES, *_MEANT])
    if close is None or close in known:
        return close
    return _MEANT.get(close) or _HOMES[close]


def _mistyped(key: str, names: Iterable[str]) -> str | None:
    """The one name that is a slip of the finger away. A name that merely looks alike means something else."""

    def is_close(name: str) -> bool:
        shared = sum(block.size for block in SequenceMatcher(None, key, name).get_matching_blocks())
        slips = max(len(key), len(name)) - shared
        slips_allowed = 2 if len(name) > 11 else 1
        return slips <= slips_allowed

    close = [name for name in names if len(name) > 3 and is_close(name)]
    return close[0] if len(close) == 1 else None


def wrong_values(error: ValidationError, section: str, known: Iterable[str]) -> list[Problem]:
    """Turns pydantic's error for a section into one problem a key. It has one for each member of a union."""
    problems: dict[str, Problem] = {}
    for detail in error.errors():
        location = detail["loc"]
        in_a_folder = location[0] == "folders" and len(location) > 1
        depth = 3 if in_a_folder else 1  # as in folders.0.path
        name = ".".join(map(str, location[:depth]))
        key = f"{section}.{name}" if section else name
        if detail["type"] != "extra_forbidden":
            message = wrong_value(detail)
        elif in_a_folder:
            message = f"isn't a key of a folder, which has {listed(DataFolder.model_fields)}."
        else:
            message = unknown_key(name, known, section)
        problems.setdefault(key, Problem(message, key))
    return list(problems.values())


def wrong_value(detail: Any) -> str:
    """The message for one entry of pydantic's `errors()`."""
    value, kind, message = detail["input"], detail["type"], detail["msg"]
    if kind == "missing":
        return "is required."
    if value is None:
        return "has no value. Give it one, or remove the line."
    # The check of data.resolution knows what a list may have meant.
    explains_a_list = kind in ("too_short", "list_type") or "`resolution:" in message
    if isinstance(value, dict | list) and not explains_a_list:
        return (
            "takes a single value. Ranges and choices belong under `space`, "
            "and text that starts with a bracket in quotes."
        )
    message = message.removeprefix("Value error, ").removeprefix("Input ").removeprefix("String ")
    written = f"{value:g}" if isinstance(value, float) else redact(repr(value))[:80]
    return f"{written} {_PLAINER.get(kind, message)}."
