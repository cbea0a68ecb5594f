"""`samples.model`: another model of the family, on which the pictures are drawn and judged."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from search.planning.defaults import with_defaults
from search.sweep_file.reader import SweepFile
from trainable.errors import InputError, Problem
from trainable.models.downloads import Download
from trainable.models.model_files import model_downloads
from trainable.models.source import ModelSource, read_model

_KEY = "samples.model"


def read_sample_model(
    file: SweepFile, model: ModelSource, revisions: Mapping[str, str] | None
) -> tuple[ModelSource | None, list[Download]]:
    """The model to draw on, if the file names one, and its downloads. Raises if `model`'s adapters won't fit it."""
    name = file.samples.model
    if name is None:
        return None, []
    try:
        base = model.base if Path(name).is_file() else None
        other = read_model(name, base, model.vae, image_encoder=model.image_encoder, revisions=revisions)
        if model.family.edits:
            other = other.for_pairs()
        fault = _why_adapters_dont_fit(file, model, other)
        if fault:
            raise InputError(fault)
        return other, model_downloads(other, file.train)
    except InputError as error:
        raise InputError(*(Problem(problem.message, _KEY) for problem in error.problems)) from None


def with_its_way_of_sampling(file: SweepFile, sample_model: ModelSource | None) -> SweepFile:
    """The file with a distilled model's few steps and lack of guidance, wherever it doesn't set its own."""
    if sample_model is None or not sample_model.is_distilled:
        return file
    return with_defaults(file, {"samples.steps": sample_model.distilled_steps, "samples.guidance_scale": 0.0})


def sampling_warnings(file: SweepFile, sample_model: ModelSource | None) -> Iterator[str]:
    """Settings that were likely written for the model that is trained, and would spoil a distilled one's pictures."""
    if sample_model is None or not sample_model.is_distilled:
        return
    samples, name = file.samples, sample_model.name
    ignores_the_steps = sample_model.fixed_steps > 0 and sample_model.fixed_steps != samples.steps
    if ignores_the_steps or samples.steps > 2 * sample_model.distilled_steps:
        yield f"{name} draws in {sample_model.distilled_steps} steps, not {samples.steps}. Remove samples.steps."
    if (samples.guidance_scale or 0) > 1:
        yield f"{name} draws without guidance. Remove samples.guidance_scale."


def _why_adapters_dont_fit(file: SweepFile, model: ModelSource, other: ModelSource) -> str | None:
    if file.train.method_spec.whole_model:
        return f"method: {file.train.method} trains a whole model, which can't be loaded into another. Remove it."
    if other.family != model.family:
        return f"{other.name} is of the family {other.family.title}, and {model.name} of {model.family.title}."
    if other.denoisers != model.denoisers:
        return f"{other.name} and {model.name} differ in their number of denoisers, so its adapters wouldn't fit."
    from trainable.models.layers import first_layer_that_differs  # imports torch, so only when needed

    layer = first_layer_that_differs(model, other, file.recipes_by("lora_targets"))
    if layer:
        return f"{other.name} lacks {model.name}'s {layer}, or has it in another size, so an adapter wouldn't fit."
    return None
