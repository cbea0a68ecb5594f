"""The plan for a sweep's pictures: how many are drawn, at which checkpoints, and what judges them.

Work is counted in passes of the denoiser over one image.
"""

import importlib.util
import math
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from statistics import fmean

from search.config.prompts import rivals_of, subjects_named
from search.config.reader import SweepFile
from search.config.schema import MAX_SAMPLES, NO_PROMPT_JUDGE
from trainable.config import Budget
from trainable.data.dataset import Dataset
from trainable.data.media import latent_frames
from trainable.errors import InputError, Problem
from trainable.evaluation.own_judge import find_function, source_fingerprint
from trainable.formats.files import digest
from trainable.messages import BASE_MODEL, DENOISED_RIVALS, JUDGED_LEVELS, Judging
from trainable.models.downloads import Download, is_on_the_hub
from trainable.models.hub import fingerprint, read_config
from trainable.models.source import ModelSource
from trainable.registry.families import Family

JUDGE_VERSION = "2"  # raise it when the built-in judge would give the same pictures other values
DEFAULT_PROMPT_MODEL = "google/siglip2-base-patch16-224"
PICTURES_FRACTION = 1 / 4  # of a trial's work
TRAINED_IMAGE_PASSES = 3  # forward, and twice that backward
MIN_PICTURES = 4  # redraws of fewer say little of their spread

_AT_CHECKPOINTS = 0.72  # of the pictures' work; the rest is for the base model's, and the drift
_OTHER_PASSES = 4  # for the VAE both ways, and the judges' encoders
_MAX_PICTURES = 16
_BASE_PICTURES = 3  # a prompt, since one may be like the subject by luck
_PROMPT_MODELS_SIDE = 224  # smaller pictures are unlike any that it has seen
_JUDGING_MODELS = {"likeness_model": ("dinov2",), "prompt_model": ("clip", "siglip")}


def judging_passes(judging: Judging, family: Family) -> int:
    """The work of drawing and judging one set of pictures."""
    passes = math.ceil(judging.sampling.steps * family.sampling_passes * judging.length)
    if judging.gives_quality or judging.likeness_model:
        passes += _OTHER_PASSES
    if judging.denoised_rivals and judging.prompt_judges[0] == BASE_MODEL:
        prompts_compared = 1 + min(DENOISED_RIVALS, max(map(len, judging.rivals)))
        passes += prompts_compared * len(JUDGED_LEVELS)
    return len(judging.prompts) * passes


def plan_checkpoints(
    file: SweepFile, model: ModelSource, data: Dataset, budget: Budget, has_started: bool
) -> tuple[Judging, Budget]:
    """How checkpoints are judged where pictures decide, and the budget that pays for it.

    They draw as many pictures as they pay for. Where that is too few, a new sweep has fewer checkpoints instead.
    """
    fewest = max(len(file.samples.prompts), MIN_PICTURES)
    passes_a_picture = judging_passes(plan_judging(file, model, data, fewest), model.family) / fewest
    checkpoints = budget.model_copy(update={"checkpoint_gap": 0}).checkpoints
    spacing = min(images / number for number, images in enumerate(checkpoints, 1))
    affordable = int(_AT_CHECKPOINTS * allowance(spacing) / passes_a_picture)
    prompts = len(file.samples.prompts) or 1
    count = file.samples.count or max(fewest, min(_MAX_PICTURES, affordable) // prompts * prompts)  # as many for each
    if not has_started:
        gap = math.floor(count * passes_a_picture / (_AT_CHECKPOINTS * allowance(1)))
        budget = budget.model_copy(update={"checkpoint_gap": gap})
        if not file.search.min_images and budget.min_images < gap <= budget.max_images / 2:
            budget = budget.model_copy(update={"min_images": gap})  # or the first rung would move much further
    return plan_judging(file, model, data, count), budget


def judge_fingerprints(file: SweepFile) -> dict[str, str]:
    """Identifies the models and the code that draw and judge, by their content, since a folder may have moved."""
    fingerprints = {key: fingerprint(name) for key, name in _judging_models(file).items()}
    if "likeness_model" in fingerprints:
        fingerprints["version"] = JUDGE_VERSION
    if file.samples.model:
        fingerprints["model"] = fingerprint(file.samples.model)
    if ":" in file.search.objective:
        fingerprints["objective"] = source_fingerprint(file.search.objective, _function_folders(file))
    return fingerprints


def picture_problems(file: SweepFile, model: ModelSource) -> Iterator[Problem]:
    """Whatever in `samples` or `search.objective` can't work with this model."""
    samples, objective, family = file.samples, file.search.objective, model.family
    if samples.guidance_scale is not None and not family.reads_text:
        yield Problem(f"a {family.name} model has no prompt to be guided by. Remove it.", "samples.guidance_scale")
    if samples.negative_prompt and family.sampling_passes == 1:
        yield Problem(f"a {family.name} model samples without one. Remove it.", "samples.negative_prompt")
    if samples.prompt_model not in (None, NO_PROMPT_JUDGE) and not _asks_about_prompts(file, model):
        yield Problem("only judges a text-to-image model under search.objective: pictures.", "samples.prompt_model")
    if objective != "loss" and samples.count is not None and samples.count < max(1, len(samples.prompts)):
        yield Problem(f"must give each prompt a picture for objective: {objective}. Remove it.", "samples.count")
    if objective != "loss" and len(samples.prompts) > MAX_SAMPLES:
        yield Problem(f"are over {MAX_SAMPLES}, the most that can be judged. Keep fewer.", "samples.prompts")
    if objective == "pictures" and model.starts_from_a_picture and samples.prompts:
        yield Problem(
            "each sample is judged against a held-out picture, on its own caption. Remove them.", "samples.prompts"
        )
    try:
        if ":" in objective:
            find_function(objective, _function_folders(file))
        if "likeness_model" in _judging_models(file):
            _check_model("likeness_model", samples.likeness_model)
        for name in _prompt_judges(file, model)[:1]:  # another is fetched only if this one fails
            if name != BASE_MODEL:
                _check_model("prompt_model", name)
    except InputError as error:
        yield from error.problems


def judge_downloads(file: SweepFile, model: ModelSource) -> list[Download]:
    """The downloads for the judges that are sure to be used."""
    names = {"likeness_model": _judging_models(file).get("likeness_model")}
    names["prompt_model"] = next(iter(_prompt_judges(file, model)), None)
    return [
        Download.of_one_model(name, f"samples.{key}")
        for key, name in names.items()
        if name and name != BASE_MODEL and is_on_the_hub(name)
    ]


def picture_warnings(judging: Judging, data: Dataset) -> Iterator[str]:
    """What a user may not expect of the way that these pictures are judged."""
    if len(data.by_subject) > 1 and judging.likeness_model and not judging.has_targets:
        named = {subjects[0] for subjects in judging.subjects if len(subjects) == 1}
        for subject in data.by_subject:
            if subject not in named and subject:
                yield f"none of samples.prompts is for {subject!r} alone. Add one, to have it judged on its own photos."


def allowance(images: float) -> float:
    """The passes for pictures that training on so many images pays for."""
    return images * TRAINED_IMAGE_PASSES * PICTURES_FRACTION / (1 - PICTURES_FRACTION)


def plan_judging(file: SweepFile, model: ModelSource, data: Dataset, count: int) -> Judging:
    """How a set of so many pictures is drawn and judged."""
    samples, objective = file.samples, file.search.objective
    if model.family.animates and objective == "pictures" and not all(held.frame_numbers for held in data.validation):
        message = "needs clips to judge this model's samples against: a photo would make a frozen sample the best."
        remedy = "Use clips, or a text-to-video model for photos."
        key = "data.validation" if isinstance(file.data.validation, str) else "data.path"
        raise InputError.at(key, f"{message} {remedy}")
    choices = samples.prompts or [example.caption for example in data.validation]
    prompts = tuple(choices[number % len(choices)] for number in range(count))
    subjects, captions = list(data.by_subject), [example.caption for example in data.training]
    prompt_judges = _prompt_judges(file, model)
    is_measured = "likeness_model" in _judging_models(file)
    judging = Judging(
        prompts,
        replace(samples.sampling, frames=data.frames),
        seed=0 if objective == "loss" else file.search.seed,
        gives_quality=objective != "loss",
        likeness_of=None if samples.likeness_of == "auto" else samples.likeness_of,
        subjects=tuple(subjects_named(prompt, subjects) for prompt in prompts),
        rivals=tuple(rivals_of(prompts, captions, subjects)) if prompt_judges else ((),) * count,
        has_targets=model.starts_from_a_picture,
        length=latent_frames(data.frames) / fmean(latent_frames(example.shape[2]) for example in data.training),
        base_sets=1 if objective == "loss" else math.ceil(_BASE_PICTURES * len(set(prompts)) / count),
    )
    photos = [(example.subject, example.subject_mask and example.subject_mask.content) for example in data.training]
    name = digest(asdict(judging), judge_fingerprints(file), photos if is_measured else [])[:8]  # of no path
    return replace(
        judging,
        name=name,
        likeness_model=samples.likeness_model if is_measured else None,
        prompt_judges=prompt_judges,
        function=objective if ":" in objective else None,
        function_folders=_function_folders(file),
    )


def _prompt_judges(file: SweepFile, model: ModelSource) -> tuple[str, ...]:
    """What may judge whether a picture follows its prompt, in the order in which they are tried."""
    chosen = file.samples.prompt_model
    if not _asks_about_prompts(file, model) or chosen == NO_PROMPT_JUDGE:
        return ()
    if chosen:
        return (chosen,)
    is_small = (file.data.resolution or model.native_resolution) < _PROMPT_MODELS_SIDE
    return (BASE_MODEL, DEFAULT_PROMPT_MODEL) if is_small else (DEFAULT_PROMPT_MODEL, BASE_MODEL)


def _asks_about_prompts(file: SweepFile, model: ModelSource) -> bool:
    return file.search.objective == "pictures" and model.family.reads_text and not model.starts_from_a_picture


def _judging_models(file: SweepFile) -> dict[str, str]:
    """The models that the file names to measure its pictures with, by their keys in `samples`."""
    models = {}
    if file.search.objective == "pictures" or file.samples.likeness:
        models["likeness_model"] = file.samples.likeness_model
    if file.samples.prompt_model:
        models["prompt_model"] = file.samples.prompt_model
    return models


def _function_folders(file: SweepFile) -> tuple[Path, ...]:
    return file.document.folder.resolve(), Path.cwd()


def _check_model(name: str, model: str) -> None:
    key, kinds = f"samples.{name}", _JUDGING_MODELS[name]
    if (config := read_config(model, "config.json", key)) is None:
        raise InputError.at(key, f"{model} has no config.json, or it can't be fetched just now. Check the name.")
    if config.get("model_type") not in kinds:
        raise InputError.at(key, f"{model} is a {config.get('model_type')} model, and this takes {' or '.join(kinds)}.")
    if config["model_type"] == "siglip" and importlib.util.find_spec("sentencepiece") is None:
        raise InputError.at(
            key, f"{model} needs sentencepiece, which isn't installed. Run `pip install sentencepiece`."
        )
