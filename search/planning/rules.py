"""Checks between keys, and between the file and its model."""

import math
from collections.abc import Collection, Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from search.sweep_file.reader import SweepFile
from search.sweep_file.schema import MAX_TRIALS
from search.sweep_file.space import Choice, as_key, dimensions
from trainable.config import TARGET_SETS, Budget, Recipe
from trainable.data.dataset import Dataset
from trainable.data.words import has_the_phrase
from trainable.errors import InputError, Problem
from trainable.models.caption_length import cut_captions
from trainable.models.source import ModelSource
from trainable.phrases import counted, first_few, listed
from trainable.registry.families import FAMILIES
from trainable.registry.methods import LORA_VARIANTS, METHODS
from trainable.registry.optimizers import OPTIMIZERS

MAX_CHECKPOINTS = 1000


def _set_keys(file: SweepFile, keys: tuple[str, ...]) -> Iterator[str]:
    """Where the file gives one of these keys something other than its default."""
    for key in keys:
        if changed := [value for value in file.values_of(key) if value != Recipe.model_fields[key].default]:
            yield file.key_for(key, changed[0])


def _foreign_keys(
    file: SweepFile, registry: Mapping[str, Any], used: Collection[str], message: str
) -> Iterator[Problem]:
    """The keys that are set, and belong only to entries of the registry that the file doesn't use."""
    for key in Recipe.model_fields:
        owners = [name for name, entry in registry.items() if key in entry.keys]
        if owners and not any(name in used for name in owners):
            yield from (Problem(message.format(listed(owners)), where) for where in _set_keys(file, (key,)))


def recipe_problems(file: SweepFile) -> Iterator[Problem]:
    method, resources = file.train.method_spec, file.resources
    yield from _foreign_keys(file, METHODS, [file.train.method], "only applies to method: {}. Remove it.")
    variants = file.values_of("lora_variant")
    yield from _foreign_keys(file, LORA_VARIANTS, variants, "only applies to lora_variant: {}. Remove it.")
    yield from _foreign_keys(file, OPTIMIZERS, file.values_of("optimizer"), "only applies to optimizer: {}.")
    optimizers = [OPTIMIZERS[name] for name in dict.fromkeys(file.values_of("optimizer"))]
    ignored = tuple(key for key in optimizers[0].ignores if all(key in each.ignores for each in optimizers))
    for key in _set_keys(file, ignored):
        yield Problem(f"means nothing to {listed(each.name for each in optimizers)}. Remove it.", key)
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
    if not any(file.values_of("train_text_encoder")):
        yield from (Problem("needs train_text_encoder: true.", key) for key in _set_keys(file, ("text_encoder_lr",)))
    if "cosine_with_restarts" not in file.values_of("lr_scheduler"):
        yield from (
            Problem("needs lr_scheduler: cosine_with_restarts.", key) for key in _set_keys(file, ("lr_num_cycles",))
        )
    if set(file.values_of("lr_scheduler")) == {"constant"}:
        yield from (
            Problem("needs an lr_scheduler that decays, such as cosine.", key) for key in _set_keys(file, ("lr_end",))
        )
    for name, package in ((each.name, each.package) for each in optimizers):
        if package and not find_spec(package) and not file.trainer.command:
            yield Problem(f"{name} needs {package}: pip install {package}", file.key_for("optimizer", name))
    if file.train.quantize in ("int8", "nf4") and not find_spec("bitsandbytes"):
        yield Problem(f"{file.train.quantize} needs bitsandbytes: pip install bitsandbytes", "train.quantize")
    if file.train.offload_blocks and resources.compile:
        yield Problem("can't be used with resources.compile. Remove one of them.", "train.offload_blocks")
    if file.search.epochs and file.search.max_images:
        yield Problem("sets the length, as search.max_images does. Keep one.", "search.epochs")
    if file.data.class_path and not file.data.class_prompt:
        yield Problem("needs data.class_prompt, such as `a photo of a dog`.", "data.class_path")
    if resources.accelerator_type and resources.gpus_per_worker == 0:
        yield Problem("names a GPU, and resources.gpus_per_worker is 0. Remove one.", "resources.accelerator_type")
    if resources.workers_per_trial > 1 and 0 < (resources.gpus_per_worker or 0) < 1:
        yield Problem(
            "must be 1 when a trial has several workers: NCCL can't put two of them on one GPU.",
            "resources.gpus_per_worker",
        )


def grid_problems(file: SweepFile) -> Iterator[Problem]:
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
    if budget.min_images > budget.max_images:
        yield Problem(f"{budget.min_images} is more than search.max_images, {budget.max_images}.", "search.min_images")
        return
    limit, name = (budget.min_images, "search.min_images") if file.space else (budget.max_images, "search.max_images")
    batch, slowest = max(file.values_of("batch_size")), file.slowest_to_warm_up(budget.max_images)
    warmup, warmup_key = (
        slowest.warmup_of(budget.max_images),
        "warmup_share" if slowest.warmup_share else "warmup_images",
    )
    if batch > min(budget.min_images, budget.validate_every):
        key = "search.min_images" if batch > budget.min_images else "search.validate_every"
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
        yield Problem(message, file.key_for(warmup_key, getattr(slowest, warmup_key)))
    if (file.search.first_look or 0) >= budget.min_images:
        yield Problem(f"must come before search.min_images, {budget.min_images}. Lower it.", "search.first_look")
    if budget.max_images / budget.validate_every > MAX_CHECKPOINTS:
        yield Problem(
            f"gives over {MAX_CHECKPOINTS:,} validations a trial, which is the limit. Raise it.",
            "search.validate_every",
        )


def family_problems(file: SweepFile, model: ModelSource) -> Iterator[Problem]:
    method, family = file.train.method_spec, model.family
    if "PixtralProcessor" in model.index.get("tokenizer", ()) and not find_spec("torchvision"):
        yield Problem("its tokenizer needs torchvision: pip install torchvision", "model")
    if not method.suits(family):
        suited = listed(name for name, each in FAMILIES.items() if method.suits(each))
        yield Problem(f"{method.name} works for {suited} models, and this is {family.name}. Use lora.", "train.method")
    message = f"this is a {family.name} model, and the key is only for"
    yield from _foreign_keys(file, FAMILIES, [family.name], message + " {} models.")
    if not family.trainable_encoders:
        for key in _set_keys(file, ("train_text_encoder",)):
            yield Problem(f"{message} a model with a CLIP text encoder.", key)
    if not family.reads_text:
        yield from (Problem(f"{message} one with captions.", key) for key in _set_keys(file, ("caption_dropout",)))
    if file.data.frames and not model.frames_a_second:
        yield Problem(f"{message} a video model.", "data.frames")
    if method.whole_model and len(model.denoisers) > 1:
        yield Problem(f"{method.name} trains one denoiser, and this model has two. Use lora.", "train.method")
    if file.data.class_prompt and (family.edits or family.animates or not family.reads_text):
        yield Problem(
            f"prior preservation needs a text-to-image model, and this is {family.name}.", "data.class_prompt"
        )


def target_problems(file: SweepFile, model: ModelSource) -> Iterator[Problem]:
    if chosen := [targets for targets in file.values_of("lora_targets") if targets and str(targets) not in TARGET_SETS]:
        from trainable.models.layers import hollow_denoiser, target_fault  # imports torch, so only when needed

        denoiser = hollow_denoiser(model)
        for targets in chosen:
            recipes = file.recipes_by("lora_targets", "optimizer", "lora_variant")
            recipes = [recipe for recipe in recipes if recipe.lora_targets == targets]
            linear_only = [recipe.optimizer for recipe in recipes if recipe.optimizer_spec.matrices_only]
            linear_only += [recipe.lora_variant for recipe in recipes if not recipe.method_spec.adapts_convolutions]
            if fault := target_fault(denoiser, targets, next(iter(linear_only), None)):
                yield Problem(fault, file.key_for("lora_targets", targets))


def caption_problems(file: SweepFile, dataset: Dataset) -> Iterator[Problem]:
    token = file.train.placeholder_token
    for name, examples in (("training", dataset.training), ("held-out", dataset.validation)):
        if token and not any(has_the_phrase(example.caption.lower(), token.lower()) for example in examples):
            yield Problem(
                f"no {name} caption holds {token}. Put it in the captions or in data.prompt.", "train.placeholder_token"
            )


def background_problems(file: SweepFile, model: ModelSource, dataset: Dataset) -> Iterator[Problem]:
    """Where `background` is set for data in which no subject can be told from one."""
    for key in _set_keys(file, ("background",)):
        if model.family.edits or model.family.animates:
            yield Problem(f"is for a model that draws from text, and {model.family.name} starts from a picture.", key)
        elif all(example.frame_numbers for example in dataset.training):
            yield Problem("only applies to photos, and the data has only clips. Remove it.", key)


def length_warnings(file: SweepFile, model: ModelSource, dataset: Dataset) -> Iterator[str]:
    """Raises if a placeholder is cut off, which would leave nothing to train."""
    names = {
        each.caption: Path(each.path).name for each in dataset.training + dataset.validation + dataset.class_examples
    }
    prompts = {prompt: f"prompt {file.samples.prompts.index(prompt) + 1}" for prompt in file.samples.prompts}
    by_limit = {cut.encoder.tokens: cut for cut in cut_captions(model, prompts | names, file.train)}
    for tokens, (encoder, cut, lost) in by_limit.items():
        limit = f"the {tokens} tokens that {encoder.short_name} reads"
        if lost:
            where = first_few([(prompts | names)[each] for each in lost])
            raise InputError.at("train.placeholder_token", f"comes after {limit}, for {where}. Move it to the front.")
        if captions := [names[each] for each in cut if each in names]:
            yield f"{counted(len(captions), 'caption')} will be cut at {limit}: {first_few(captions)}."
        if ends := [f"{prompts[each]} (… {' '.join(each.split()[-4:])})" for each in cut if each in prompts]:
            remedy = "Move the setting to the front, or the model never sees it."
            yield f"samples.prompts are cut at {limit}, so the end is lost of {first_few(ends)}. {remedy}"


def distillation_warnings(model: ModelSource) -> Iterator[str]:
    if model.is_distilled and (base := model.family.undistilled):
        yield (
            f"{model.name} is distilled to draw in a few steps. Training undoes that, so its scores and samples "
            f"would mislead. Train on {base} instead, and name this one as samples.model."
        )


def precision_warnings(file: SweepFile, model: ModelSource) -> Iterator[str]:
    if file.train.mixed_precision == "fp16" and not model.family.fits_in_fp16:
        yield f"{model.family.title} overflows in fp16. Use mixed_precision: bf16, which an older card runs slowly."


def tensor_warnings(model: ModelSource) -> Iterator[str]:
    """Raises if a single file lacks some of the model."""
    if model.checkpoint:
        from trainable.models.original_layout import unused_tensors  # imports torch

        yield from unused_tensors(model)
