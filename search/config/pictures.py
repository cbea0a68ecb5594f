"""The plan for judging trials by their pictures: how many are drawn, and where, within a quarter of the work.

Work is counted in passes of the denoiser over one image.
"""

import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from search.config.reader import SweepFile
from search.config.schema import MAX_SAMPLES
from trainable.config import Budget
from trainable.data.dataset import Dataset
from trainable.errors import InputError, Problem
from trainable.evaluation.own_judge import find_function
from trainable.messages import JUDGED_LEVELS, Judging
from trainable.models.hub import read_config
from trainable.models.source import ModelSource
from trainable.registry.families import Family

SHARE = 1 / 4
TRAINED_IMAGE_PASSES = 3  # forward, and twice that backward
FEWEST_TO_TELL = 4  # pictures; redraws of fewer say little of their spread
STRENGTHS = (1.3, 0.75)  # that finalists try beside 1, as many as there is room for

_AT_CHECKPOINTS = 0.72  # of the share; the rest is the finalists'
_OTHER_PASSES = 4  # for the VAE both ways, and the judges' encoders
_MOST, _MOST_RIVALS = 16, 4
_JUDGING_MODELS = {"likeness_model": ("dinov2",), "prompt_model": ("clip", "siglip")}


def allowance(images: float) -> float:
    """The passes that training on so many images pays for."""
    return images * TRAINED_IMAGE_PASSES * SHARE / (1 - SHARE)


def passes_a_picture(judging: Judging, family: Family) -> int:
    rivals = 0 if judging.prompt_model else max(map(len, judging.rivals))
    return (
        judging.sampling.steps * family.sampling_passes + (rivals and rivals + 1) * len(JUDGED_LEVELS) + _OTHER_PASSES
    )


def plan_pictures(file: SweepFile, model: ModelSource, data: Dataset, budget: Budget) -> tuple[Judging, Budget]:
    """As many pictures as the checkpoints pay for. Where that is too few, it is the checkpoints that give way."""
    fewest = max(len(file.samples.prompts), FEWEST_TO_TELL)
    passes = passes_a_picture(_judging(file, model, data, fewest), model.family)
    spacing = min(images / number for number, images in enumerate(budget.checkpoints, 1))
    affordable = int(_AT_CHECKPOINTS * allowance(spacing) / passes)
    count = file.samples.count or budget.pictures or max(fewest, min(_MOST, affordable))
    gap = math.floor(count * passes / (_AT_CHECKPOINTS * allowance(1)))
    changes = {"pictures": count, "checkpoint_gap": gap}
    if not file.search.min_images and budget.min_images < gap <= budget.max_images / 2:  # or the rung would move far
        changes["min_images"] = gap
    return _judging(file, model, data, count), budget.model_copy(update=changes)


def judging_models(file: SweepFile) -> dict[str, str]:
    """Those that the file uses, by their keys in `samples`."""
    samples = file.samples
    measures_likeness = file.search.objective == "pictures" or samples.likeness
    models = {"likeness_model": measures_likeness and samples.likeness_model, "prompt_model": samples.prompt_model}
    return {key: name for key, name in models.items() if name}


def sample_prompts(file: SweepFile, data: Dataset, count: int) -> tuple[str, ...]:
    choices = file.samples.prompts or [example.caption for example in data.validation]
    return tuple(choices[index % len(choices)] for index in range(count))


def picture_problems(file: SweepFile, model: ModelSource) -> Iterator[Problem]:
    samples, objective, family = file.samples, file.search.objective, model.family
    if samples.guidance_scale is not None and not family.reads_text:
        yield Problem(f"a {family.name} model has no prompt to be guided by. Remove it.", "samples.guidance_scale")
    if samples.negative_prompt and family.sampling_passes == 1:
        yield Problem(f"a {family.name} model samples without one. Remove it.", "samples.negative_prompt")
    if samples.prompt_model and (objective != "pictures" or model.starts_from_a_picture or not family.reads_text):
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
        for key, name in judging_models(file).items():
            _check_model(key, name)
    except InputError as error:
        yield from error.problems


def _judging(file: SweepFile, model: ModelSource, data: Dataset, count: int) -> Judging:
    samples, prompts = file.samples, sample_prompts(file, data, count)
    function = file.search.objective if ":" in file.search.objective else None
    # A model that has learned its photos' background draws what their caption says, whatever it is asked for.
    [(caption, _)] = Counter(example.caption for example in data.training).most_common(1)
    different = list(dict.fromkeys(prompts))

    def rivals(prompt: str) -> tuple[str, ...]:
        at = different.index(prompt)
        others = dict.fromkeys([caption, *different[at + 1 :], *different[:at]])
        return (
            ()
            if function or model.starts_from_a_picture
            else tuple(each for each in others if each != prompt)[:_MOST_RIVALS]
        )

    judges = samples.likeness_model, samples.prompt_model, function, _function_folders(file)
    return Judging(prompts, tuple(map(rivals, prompts)), samples.sampling, *judges, model.starts_from_a_picture)


def _function_folders(file: SweepFile) -> tuple[Path, ...]:
    return file.document.folder.resolve(), Path.cwd()


def _check_model(name: str, model: str) -> None:
    key, kinds = f"samples.{name}", _JUDGING_MODELS[name]
    if (config := read_config(model, "config.json", key)) is None:
        raise InputError.at(key, f"{model} has no config.json, or it can't be fetched just now. Check the name.")
    if config.get("model_type") not in kinds:
        raise InputError.at(key, f"{model} is a {config.get('model_type')} model, and this takes {' or '.join(kinds)}.")
