"""Checks of a sweep file against its model and its data."""

from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from search.planning.rules import foreign_key_problems, problems_if_set
from search.sweep_file.reader import SweepFile
from trainable.config import TARGET_SETS
from trainable.data.dataset import Dataset
from trainable.data.words import has_the_phrase
from trainable.errors import InputError, Problem
from trainable.models.caption_length import cut_captions
from trainable.models.source import ModelSource
from trainable.phrases import counted, first_few, listed
from trainable.registry.families import FAMILIES


def family_problems(file: SweepFile, model: ModelSource) -> Iterator[Problem]:
    """Finds the keys that this kind of model has no use for."""
    method, family = file.train.method_spec, model.family
    if "PixtralProcessor" in model.index.get("tokenizer", ()) and not find_spec("torchvision"):
        yield Problem("its tokenizer needs torchvision: pip install torchvision", "model")
    if not method.suits(family):
        suited = listed(name for name, each in FAMILIES.items() if method.suits(each))
        yield Problem(f"{method.name} works for {suited} models, and this is {family.name}. Use lora.", "train.method")
    only_for = f"this is a {family.name} model, and the key is only for"
    yield from foreign_key_problems(file, FAMILIES, [family.name], only_for + " {} models.")
    if not family.trainable_encoders:
        yield from problems_if_set(file, "train_text_encoder", f"{only_for} a model with a CLIP text encoder.")
    if not family.reads_text:
        yield from problems_if_set(file, "caption_dropout", f"{only_for} one with captions.")
    if file.data.frames and not model.frames_a_second:
        yield Problem(f"{only_for} a video model.", "data.frames")
    if method.whole_model and len(model.denoisers) > 1:
        yield Problem(f"{method.name} trains one denoiser, and this model has two. Use lora.", "train.method")
    if file.data.class_prompt and (family.edits or family.animates or not family.reads_text):
        message = f"prior preservation needs a text-to-image model, and this is {family.name}."
        yield Problem(message, "data.class_prompt")


def target_problems(file: SweepFile, model: ModelSource) -> Iterator[Problem]:
    """Checks each `lora_targets` that is a list or a pattern against the model's layers."""
    custom = [targets for targets in file.values_of("lora_targets") if targets and str(targets) not in TARGET_SETS]
    if not custom:
        return
    from trainable.models.layers import hollow_denoiser, target_fault  # imports torch, so only when needed

    denoiser = hollow_denoiser(model)
    for targets in custom:
        fault = target_fault(denoiser, targets, _what_needs_linear_layers(file, targets))
        if fault:
            yield Problem(fault, file.key_for("lora_targets", targets))


def _what_needs_linear_layers(file: SweepFile, targets: list[str] | str) -> str | None:
    """The name of an optimizer or a variant that is used with these targets, and can't train a convolution."""
    recipes = file.recipes_by("lora_targets", "optimizer", "lora_variant")
    recipes = [recipe for recipe in recipes if recipe.lora_targets == targets]
    names = [recipe.optimizer for recipe in recipes if recipe.optimizer_spec.matrices_only]
    names += [recipe.lora_variant for recipe in recipes if not recipe.method_spec.adapts_convolutions]
    return names[0] if names else None


def caption_problems(file: SweepFile, dataset: Dataset) -> Iterator[Problem]:
    """Checks that a textual inversion's placeholder is in the captions, on both sides of the split."""
    token = file.train.placeholder_token
    if not token:
        return
    for side, examples in (("training", dataset.training), ("held-out", dataset.validation)):
        if not any(has_the_phrase(example.caption.lower(), token.lower()) for example in examples):
            message = f"no {side} caption holds {token}. Put it in the captions or in data.prompt."
            yield Problem(message, "train.placeholder_token")


def background_problems(file: SweepFile, model: ModelSource, dataset: Dataset) -> Iterator[Problem]:
    """Refuses `background` for data in which no subject can be told from one."""
    if model.family.edits or model.family.animates:
        message = f"is for a model that draws from text, and {model.family.name} starts from a picture."
        yield from problems_if_set(file, "background", message)
    elif all(example.frame_numbers for example in dataset.training):
        message = "only applies to photos, and the data has only clips. Remove it."
        yield from problems_if_set(file, "background", message)


def length_warnings(file: SweepFile, model: ModelSource, dataset: Dataset) -> Iterator[str]:
    """Warns of captions and prompts that are too long for a text encoder.

    Raises InputError if a placeholder is cut off, which would leave nothing to train.
    """
    examples = dataset.training + dataset.validation + dataset.class_examples
    caption_labels = {example.caption: Path(example.path).name for example in examples}
    prompt_labels = {prompt: f"prompt {file.samples.prompts.index(prompt) + 1}" for prompt in file.samples.prompts}
    labels = prompt_labels | caption_labels
    one_for_each_limit = {cut.encoder.tokens: cut for cut in cut_captions(model, labels, file.train)}
    for encoder, too_long, without_the_placeholder in one_for_each_limit.values():
        limit = f"the {encoder.tokens} tokens that {encoder.short_name} reads"
        if without_the_placeholder:
            where = first_few([labels[text] for text in without_the_placeholder])
            raise InputError.at("train.placeholder_token", f"comes after {limit}, for {where}. Move it to the front.")
        captions = [caption_labels[text] for text in too_long if text in caption_labels]
        if captions:
            yield f"{counted(len(captions), 'caption')} will be cut at {limit}: {first_few(captions)}."
        prompts = [f"{prompt_labels[text]} (… {_last_words(text)})" for text in too_long if text in prompt_labels]
        if prompts:
            remedy = "Move the setting to the front, or the model never sees it."
            yield f"samples.prompts are cut at {limit}, so the end is lost of {first_few(prompts)}. {remedy}"


def _last_words(text: str) -> str:
    return " ".join(text.split()[-4:])


def distillation_warnings(model: ModelSource) -> Iterator[str]:
    base = model.family.undistilled
    if model.is_distilled and base:
        yield (
            f"{model.name} is distilled to draw in a few steps. Training undoes that, so its scores and samples "
            f"would mislead. Train on {base} instead, and name this one as samples.model."
        )


def precision_warnings(file: SweepFile, model: ModelSource) -> Iterator[str]:
    if file.train.mixed_precision == "fp16" and not model.family.fits_in_fp16:
        yield f"{model.family.title} overflows in fp16. Use mixed_precision: bf16, which an older card runs slowly."


def tensor_warnings(model: ModelSource) -> Iterator[str]:
    """Warns of tensors that a single-file model has no use for. Raises InputError if the file lacks any."""
    if model.checkpoint:
        from trainable.models.original_layout import unused_tensors  # imports torch

        yield from unused_tensors(model)
