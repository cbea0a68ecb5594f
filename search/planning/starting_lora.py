"""Checking `train.start_from`, and giving the recipe that LoRA's own shape where the sweep file is silent."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from search.planning.defaults import with_defaults
from search.sweep_file.reader import SweepFile
from trainable.config import TARGET_SETS, Recipe
from trainable.errors import InputError
from trainable.formats.buckets import fetch
from trainable.models.source import ModelSource

if TYPE_CHECKING:
    from trainable.methods.starting_lora import StartingLora

START_KEY = "train.start_from"


class Start(NamedTuple):
    """What follows from a sweep file's `train.start_from`."""

    file: SweepFile  # with the keys that the LoRA settles
    digest: str = ""  # of its weights
    warnings: tuple[str, ...] = ()


def plan_the_start(file: SweepFile, model: ModelSource) -> Start:
    """Reads the LoRA that the file starts from, if any. Raises InputError if a recipe can't go on from it."""
    if file.train.start_from is None or "start_from" not in file.train.method_spec.keys:
        return Start(file)
    from trainable.methods.foreign_lora import recipe_values_of  # imports torch

    lora = read_the_start(Path(file.train.start_from), model)
    shape = recipe_values_of(lora.weights)
    defaults = shape | {"lora_targets": _widest_set_within(lora, model)}
    file = with_defaults(file, {f"train.{key}": value for key, value in defaults.items()})
    _refuse_another_kind(file, Recipe(**shape))

    warnings = []
    if file.train.lora_rank < shape["lora_rank"]:
        _, share_kept = lora.at_rank(file.train.lora_rank)
        warnings.append(
            f"train.start_from has a rank of {shape['lora_rank']}, and is cut to train.lora_rank, "
            f"{file.train.lora_rank}. That keeps {share_kept:.0%} of it. For all of it, remove train.lora_rank."
        )
    return Start(file, lora.digest, tuple(warnings))


def read_the_start(path: Path, model: ModelSource) -> "StartingLora":
    """The LoRA in this file. Raises InputError, under its key, with why it can't be used."""
    from trainable.methods.starting_lora import StartingLora  # imports torch

    if path.is_dir():
        example = next(iter(sorted(path.glob("*.safetensors"))), path / "lora.safetensors")
        raise InputError.at(START_KEY, f"is a folder. Name one file, such as {example}.")
    if not path.exists():
        raise InputError.at(START_KEY, f"{path} doesn't exist.")
    if len(model.denoisers) > 1:
        fetch(path.parent)  # in a bucket, its partner isn't here yet
    try:
        return StartingLora.read(path, model)
    except InputError as error:
        raise InputError.at(START_KEY, f"can't go on from {path.name}. {error}") from None


def _widest_set_within(lora: "StartingLora", model: ModelSource) -> str | None:
    """The widest named set of targets of which the LoRA adapts every layer, if there is one."""
    from trainable.models.layers import hollow_denoiser, lora_targets

    denoiser = hollow_denoiser(model)
    adapted = set(lora.layers.get(model.family.denoiser, []))
    for name in reversed(TARGET_SETS):
        if adapted.issuperset(lora_targets(denoiser, model.family, Recipe(lora_targets=name))):
            return name
    return None


def _refuse_another_kind(file: SweepFile, start: Recipe) -> None:
    """Raises unless every recipe of the file can hold all that the LoRA has."""
    variant = start.lora_variant
    others = [other for other in file.values_of("lora_variant") if other != variant]
    if others:
        message = f"is {others[0]}, and train.start_from is a {variant}, which can only go on as one. Remove it."
        raise InputError.at(file.key_for("lora_variant", others[0]), message)
    if start.train_text_encoder and not all(file.values_of("train_text_encoder")):
        remedy = "Set it to true. With text_encoder_lr: 0, that part stays as it is."
        message = f"is false, and train.start_from adapts the text encoder too. {remedy}"
        raise InputError.at(file.key_for("train_text_encoder", False), message)
    if file.train.unusable_keys:
        key = file.train.unusable_keys[0]
        raise InputError.at(f"train.{key}", f"can't be used with train.start_from, which is a {variant}.")
