"""Checks of a sweep file's keys against each other. `model_rules` has those against its model and its data."""

import math
from collections.abc import Collection, Iterator, Mapping
from importlib.util import find_spec
from typing import Any

from search.sweep_file.reader import SweepFile
from search.sweep_file.schema import MAX_TRIALS
from search.sweep_file.space import Choice, as_key, dimensions
from trainable.config import Budget, Recipe
from trainable.errors import Problem
from trainable.phrases import listed
from trainable.registry.methods import LORA_VARIANTS, METHODS
from trainable.registry.optimizers import OPTIMIZERS, OptimizerKind

MAX_CHECKPOINTS = 1000


def problems_if_set(file: SweepFile, key: str, message: str) -> Iterator[Problem]:
    """Yields the message if `train` or `space` gives this key something other than its default."""
    changed = [value for value in file.values_of(key) if value != Recipe.model_fields[key].default]
    if changed:
        yield Problem(message, file.key_for(key, changed[0]))


def foreign_key_problems(
    file: SweepFile, registry: Mapping[str, Any], used: Collection[str], message: str
) -> Iterator[Problem]:
    """Finds the keys that are set, and belong only to entries of the registry that the file doesn't use.

    The names of those entries take the place of `{}` in the message.
    """
    for key in Recipe.model_fields:
        owners = [name for name, entry in registry.items() if key in entry.keys]
        if owners and not any(name in used for name in owners):
            yield from problems_if_set(file, key, message.format(listed(owners)))


def recipe_problems(file: SweepFile) -> Iterator[Problem]:
    """Finds the keys that would do nothing, lack another key or a package, or contradict one."""
    yield from _keys_that_dont_apply(file)
    yield from _method_problems(file)
    yield from _keys_that_need_another(file)
    yield from _missing_packages(file)
    yield from _problems_beyond_the_recipe(file)


def _optimizers_in(file: SweepFile) -> list[OptimizerKind]:
    return [OPTIMIZERS[name] for name in dict.fromkeys(file.values_of("optimizer"))]


def _keys_that_dont_apply(file: SweepFile) -> Iterator[Problem]:
    variants = file.values_of("lora_variant")
    yield from foreign_key_problems(file, METHODS, [file.train.method], "only applies to method: {}. Remove it.")
    yield from foreign_key_problems(file, LORA_VARIANTS, variants, "only applies to lora_variant: {}. Remove it.")
    yield from foreign_key_problems(file, OPTIMIZERS, file.values_of("optimizer"), "only applies to optimizer: {}.")
    optimizers = _optimizers_in(file)
    names = listed(optimizer.name for optimizer in optimizers)
    for key in optimizers[0].ignores:
        if all(key in optimizer.ignores for optimizer in optimizers):
            yield from problems_if_set(file, key, f"means nothing to {names}. Remove it.")


def _method_problems(file: SweepFile) -> Iterator[Problem]:
    method = file.train.method_spec
    if method.shows_references and not file.header.image_encoder:
        example = "laion/CLIP-ViT-H-14-laion2B-s32B-b79K for SD and SDXL, or google/siglip-so400m-patch14-384 for SD3"
        yield Problem(f"needs an `image_encoder:` beside `model:`, such as {example}.", "train.method")
    if file.header.image_encoder and not method.shows_references:
        yield Problem("only applies to method: ip_adapter. Remove it.", "image_encoder")
    if method.shows_references and file.data.class_prompt:
        yield Problem(f"prior preservation doesn't apply to method: {method.name}. Remove it.", "data.class_prompt")
    for key, example in method.required_keys.items():
        if not getattr(file.train, key):
            yield Problem(f"is required for method: {method.name}, for example {example}.", f"train.{key}")


def _keys_that_need_another(file: SweepFile) -> Iterator[Problem]:
    schedules = set(file.values_of("lr_scheduler"))
    if not any(file.values_of("train_text_encoder")):
        yield from problems_if_set(file, "text_encoder_lr", "needs train_text_encoder: true.")
    if "cosine_with_restarts" not in schedules:
        yield from problems_if_set(file, "lr_num_cycles", "needs lr_scheduler: cosine_with_restarts.")
    if schedules == {"constant"}:
        yield from problems_if_set(file, "lr_end", "needs an lr_scheduler that decays, such as cosine.")


def _missing_packages(file: SweepFile) -> Iterator[Problem]:
    for optimizer in _optimizers_in(file):
        name, package = optimizer.name, optimizer.package
        if package and not find_spec(package) and not file.trainer.command:
            yield Problem(f"{name} needs {package}: pip install {package}", file.key_for("optimizer", name))
    if file.train.quantize in ("int8", "nf4") and not find_spec("bitsandbytes"):
        yield Problem(f"{file.train.quantize} needs bitsandbytes: pip install bitsandbytes", "train.quantize")


def _problems_beyond_the_recipe(file: SweepFile) -> Iterator[Problem]:
    resources = file.resources
    if file.train.offload_blocks and resources.compile:
        yield Problem("can't be used with resources.compile. Remove one of them.", "train.offload_blocks")
    if file.search.epochs and file.search.max_images:
        yield Problem("sets the length, as search.max_images does. Keep one.", "search.epochs")
    if file.data.class_path and not file.data.class_prompt:
        yield Problem("needs data.class_prompt, such as `a photo of a dog`.", "data.class_path")
    if resources.accelerator_type and resources.gpus_per_worker == 0:
        yield Problem("names a GPU, and resources.gpus_per_worker is 0. Remove one.", "resources.accelerator_type")
    shares_a_gpu = 0 < (resources.gpus_per_worker or 0) < 1
    if resources.workers_per_trial > 1 and shares_a_gpu:
        message = "must be 1 when a trial has several workers: NCCL can't put two of them on one GPU."
        yield Problem(message, "resources.gpus_per_worker")


def grid_problems(file: SweepFile) -> Iterator[Problem]:
    """Finds what `searcher: grid` can't search: a range, or too many recipes."""
    if file.search.searcher != "grid":
        return
    lengths = []
    for name, dimension in dimensions(file.space):
        if isinstance(dimension, Choice):
            lengths.append(len(dimension.options))
        else:
            example = ", ".join(f"{dimension.at(quantile):g}" for quantile in (0, 0.5, 1))
            where = as_key(name)
            yield Problem(f"is a range, and searcher: grid takes lists. Write one, such as [{example}].", where)
    if math.prod(lengths) >= MAX_TRIALS:
        message = f"the lists multiply to {math.prod(lengths):,}, and a grid must stay under {MAX_TRIALS:,}."
        yield Problem(f"{message} Shorten them, or use searcher: random.", "search.searcher")


def budget_problems(file: SweepFile, budget: Budget) -> Iterator[Problem]:
    """Finds the lengths that don't fit each other, the batch or the warm-up."""
    if budget.min_images > budget.max_images and not file.search.min_images:  # so it is a stored sweep's
        message = f"{file.header.name} has already run at a greater length. For a shorter sweep, give it a new `name`."
        yield Problem(message, "search.max_images" if file.search.max_images else "search.epochs")
        return
    if budget.min_images > budget.max_images:
        yield Problem(f"{budget.min_images} is more than search.max_images, {budget.max_images}.", "search.min_images")
        return
    yield from _batch_problems(file, budget)
    yield from _warmup_problems(file, budget)
    if (file.search.first_look or 0) >= budget.min_images:
        yield Problem(f"must come before search.min_images, {budget.min_images}. Lower it.", "search.first_look")
    if budget.max_images / budget.validate_every > MAX_CHECKPOINTS:
        message = f"gives over {MAX_CHECKPOINTS:,} validations a trial, which is the limit. Raise it."
        yield Problem(message, "search.validate_every")


def _batch_problems(file: SweepFile, budget: Budget) -> Iterator[Problem]:
    batch = max(file.values_of("batch_size"))
    first_checkpoint = min(budget.min_images, budget.validate_every)
    if batch > first_checkpoint:
        key = "search.min_images" if batch > budget.min_images else "search.validate_every"
        message = f"a batch of {batch} is larger than {key} ({first_checkpoint}). Raise that, or lower the batch."
        yield Problem(message, file.key_for("batch_size", batch))


def _warmup_problems(file: SweepFile, budget: Budget) -> Iterator[Problem]:
    if file.space:
        limit_key, limit = "search.min_images", budget.min_images
    else:
        limit_key, limit = "search.max_images", budget.max_images
    slowest = file.slowest_to_warm_up(budget.max_images)
    warmup = slowest.warmup_of(budget.max_images)
    if warmup > limit:
        key = "warmup_share" if slowest.warmup_share else "warmup_images"
        message = f"a warm-up of {warmup} images outlasts {limit_key} ({limit}), where trials are judged."
        yield Problem(f"{message} Raise that, or shorten it.", file.key_for(key, getattr(slowest, key)))
