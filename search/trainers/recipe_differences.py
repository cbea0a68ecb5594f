"""How a written config differs from the recipe that it was written for, once it has been read back."""

from collections.abc import Iterator
from textwrap import shorten
from typing import Any

from search.sweep_file.reader import SweepFile
from search.sweep_file.space import shown
from search.trainers.job import UNET_BLOCKS, UNET_CONVOLUTIONS, TrainingJob
from search.trainers.translation.written_values import NO_CLIPPING, plain_alpha
from trainable.config import MEMORY_KEYS, Recipe

_KEYS_THAT_MOVE_THE_RATE = (
    "optimizer",
    "lora_init",
    "lora_alpha",
    "lora_targets",
    "lora_variant",
    "batch_size",
    "precondition_outputs",
)
_UNCOMPARED_KEYS = (*MEMORY_KEYS, "seed", "start_from")
_COMPARED_DATA_KEYS = (
    "resolution",
    "lower_resolutions",
    "aspect_buckets",
    "random_flip",
    "shuffle_tags",
    "trigger_word",
    "class_prompt",
)


def normalised(recipe: Recipe, job: TrainingJob, model_shift: float | None, total_images: int) -> Recipe:
    """Returns the recipe with one spelling for each thing that has several, so that it can be written or compared.

    `model_shift` is the flow shift of a recipe that names none, and `total_images` is what a warm-up's share is of.
    """
    targets = recipe.lora_targets
    if job.is_unet and targets == "attention":
        targets = None
    elif targets == UNET_BLOCKS + UNET_CONVOLUTIONS:
        targets = "blocks"
    is_clipped = 0 < (recipe.max_grad_norm or 0) < NO_CLIPPING
    changes = {
        "flow_shift": recipe.flow_shift or model_shift,
        "warmup_images": recipe.warmup_of(total_images),
        "warmup_share": 0.0,
        "lora_alpha": float(f"{plain_alpha(recipe):.12g}"),
        "use_rslora": False,
        "lora_targets": targets,
        "text_encoder_lr": None if recipe.text_encoder_lr == recipe.learning_rate else recipe.text_encoder_lr,
        "max_grad_norm": recipe.max_grad_norm if is_clipped else None,
    }
    return recipe.resolved(recipe.seed or 0).model_copy(update=changes)


def recipe_differences(
    job: TrainingJob, ours: Recipe, read_back: SweepFile, model_shift: float | None
) -> Iterator[str]:
    """Yields a warning for each key that the written config has otherwise. `ours` must be normalised."""
    theirs = normalised(read_back.train, job, model_shift, job.length["max_images"])
    if _names_our_layers(theirs, ours, job):
        theirs = theirs.model_copy(update={"lora_targets": ours.lora_targets})
    if ours.start_from and not theirs.start_from:
        yield f"it started from another LoRA. Have {job.trainer} start from that one too, in a format that it reads."

    pairs = {key: (value, getattr(theirs, key)) for key, value in ours if key not in _UNCOMPARED_KEYS}
    for key in _COMPARED_DATA_KEYS:
        pairs[f"data.{key}"] = job.data[key], getattr(read_back.data, key)
    if job.data["shuffle_tags"] and read_back.data.shuffle_tags:
        pairs["data.keep_tags"] = job.data["keep_tags"], read_back.data.keep_tags
    pairs["search.max_images"] = job.length["max_images"], read_back.search.max_images or 0

    for key, (here, there) in pairs.items():
        is_rounded_to_steps = key.endswith("_images") and abs(here - there) < ours.batch_size
        if here == there or is_rounded_to_steps:
            continue
        warning = f"{key} is {_short(here)} here, and {_short(there)} in {job.trainer}."
        if key in _KEYS_THAT_MOVE_THE_RATE:
            warning += " So the rate may not carry over."
        if key == "background":
            warning += " That trainer can't leave the background out, so prefer the exported LoRA to training again."
        yield warning


def _names_our_layers(theirs: Recipe, ours: Recipe, job: TrainingJob) -> bool:
    """Whether their targets only spell out ours: as the adapted layers, or as the family's default list."""
    if theirs.lora_targets == job.layers:
        return True
    return not ours.lora_targets and theirs.lora_targets == list(job.family.lora_targets)


def _short(value: Any) -> str:
    if value is None or value == []:
        return "the default"
    text = ", ".join(map(str, value)) if isinstance(value, list) else shown(value)
    return shorten(text, 90, placeholder=" …")
