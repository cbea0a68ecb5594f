"""The plan for a sweep's pictures: how many are drawn, at which checkpoints, and what judges them.

Work is counted in passes of the denoiser over one image.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from statistics import fmean

from search.planning.criteria import criteria_problems, model_fingerprints, plan_criteria
from search.sweep_file.reader import SweepFile
from search.sweep_file.schema import MAX_SAMPLES
from trainable.config import Budget
from trainable.data.dataset import Dataset
from trainable.data.media import latent_frames
from trainable.errors import InputError, Problem
from trainable.evaluation.own_judge import find_function, source_fingerprint
from trainable.formats.files import digest
from trainable.messages import JudgeSettings
from trainable.models.hub import fingerprint
from trainable.models.source import ModelSource
from trainable.registry.families import Family

PICTURES_FRACTION = 1 / 4  # of a trial's work
TRAINED_IMAGE_PASSES = 3  # forward, and twice that backward
MIN_PICTURES = 4  # redraws of fewer say little of their spread

_AT_CHECKPOINTS = 0.72  # of the pictures' work; the rest is for the base model's, and the drift
_OTHER_PASSES = 4  # for the VAE both ways, and the judges' encoders
_MAX_PICTURES = 16
_BASE_PICTURES = 3  # of each prompt, since one may be like the subject by luck
# Named one by one, since a change to what a digest covers renames every stored round, and lapses its votes.
_DECIDE_THE_PICTURES = ("steps", "guidance_scale", "negative_prompt", "frames")
_DECIDE_THE_PICTURES_IF_SET = ("flow_shift", "low_noise_guidance_scale")


def judging_passes(judging: JudgeSettings, family: Family) -> int:
    """The work of drawing and judging one set of pictures."""
    passes = math.ceil(judging.sampling.steps * family.sampling_passes * judging.length)
    if judging.objective.by_pictures or judging.criteria:
        passes += _OTHER_PASSES
    return len(judging.prompts) * passes


def plan_checkpoints(
    file: SweepFile, model: ModelSource, data: Dataset, budget: Budget, keeps_its_checkpoints: bool
) -> tuple[JudgeSettings, Budget]:
    """Plans how checkpoints are judged where pictures decide, and returns that with the budget that pays for it.

    Each draws as many pictures as its training pays for. If that is too few, checkpoints are moved further apart,
    unless `keeps_its_checkpoints`.
    """
    fewest = max(len(file.samples.prompts), MIN_PICTURES)
    passes_a_picture = judging_passes(plan_judging(file, model, data, fewest), model.family) / fewest
    count = file.samples.count or max(fewest, _affordable_pictures(file, budget, passes_a_picture))
    if not keeps_its_checkpoints:
        budget = _spaced_to_pay_for(count * passes_a_picture, file, budget)
    return plan_judging(file, model, data, count), budget


def _affordable_pictures(file: SweepFile, budget: Budget, passes_a_picture: float) -> int:
    """How many pictures each checkpoint can pay for, with as many for each prompt."""
    checkpoints = budget.model_copy(update={"checkpoint_gap": 0}).checkpoints
    spacing = min(images / number for number, images in enumerate(checkpoints, 1))
    affordable = int(_AT_CHECKPOINTS * allowance(spacing) / passes_a_picture)
    prompts = len(file.samples.prompts) or 1
    return min(_MAX_PICTURES, affordable) // prompts * prompts


def _spaced_to_pay_for(passes_a_checkpoint: float, file: SweepFile, budget: Budget) -> Budget:
    """Puts enough training between checkpoints to pay for their pictures."""
    gap = math.floor(passes_a_checkpoint / (_AT_CHECKPOINTS * allowance(1)))
    changes = {"checkpoint_gap": gap}
    if not file.search.min_images and budget.min_images < gap <= budget.max_images / 2:
        changes["min_images"] = gap  # or the first rung would move much further
    return budget.model_copy(update=changes)


def judge_fingerprints(file: SweepFile) -> dict[str, str]:
    """Identifies the models and the code that draw and judge, by their content, since a folder may have moved."""
    fingerprints = model_fingerprints(file)
    if file.samples.model:
        fingerprints["model"] = fingerprint(file.samples.model)
    if file.objective.function:
        fingerprints["objective"] = source_fingerprint(file.objective.function, _function_folders(file))
    return fingerprints


def picture_problems(file: SweepFile, model: ModelSource) -> Iterator[Problem]:
    """Finds whatever in `samples` or `search.objective` can't work with this model."""
    samples, objective, family = file.samples, file.objective, model.family
    if samples.guidance_scale is not None and not family.reads_text:
        yield Problem(f"a {family.name} model has no prompt to be guided by. Remove it.", "samples.guidance_scale")
    if samples.negative_prompt and family.sampling_passes == 1:
        yield Problem(f"a {family.name} model samples without one. Remove it.", "samples.negative_prompt")
    if samples.flow_shift and family.can_be_loaded and not family.is_flow:
        yield Problem(f"is for flow models, and {family.title} isn't one. Remove it.", "samples.flow_shift")
    if samples.low_noise_guidance_scale is not None and len(model.denoisers) == 1:
        message = f"is for a model with two experts, and {model.name} has one. Use samples.guidance_scale."
        yield Problem(message, "samples.low_noise_guidance_scale")
    if objective.by_pictures and samples.count is not None and samples.count < max(1, len(samples.prompts)):
        yield Problem(f"must give each prompt a picture for objective: {objective.name}. Remove it.", "samples.count")
    if objective.by_pictures and len(samples.prompts) > MAX_SAMPLES:
        yield Problem(f"are over {MAX_SAMPLES}, the most that can be judged. Keep fewer.", "samples.prompts")
    if objective.by_our_judge and model.starts_from_a_picture and samples.prompts:
        message = "each sample is judged against a held-out picture, on its own caption. Remove them."
        yield Problem(message, "samples.prompts")
    yield from criteria_problems(file, model)
    try:
        if objective.function:
            find_function(objective.function, _function_folders(file))
    except InputError as error:
        yield from error.problems


def allowance(images: float) -> float:
    """The passes for pictures that training on so many images pays for."""
    return images * TRAINED_IMAGE_PASSES * PICTURES_FRACTION / (1 - PICTURES_FRACTION)


def plan_judging(file: SweepFile, model: ModelSource, data: Dataset, count: int) -> JudgeSettings:
    """Plans how a set of so many pictures is drawn and judged."""
    samples, objective = file.samples, file.objective
    if model.family.animates and objective.by_our_judge:
        _refuse_held_out_photos(file, data)
    choices = samples.prompts or [example.caption for example in data.validation]
    prompts = tuple(choices[number % len(choices)] for number in range(count))
    seed, base_sets = 0, 1
    if objective.by_pictures:
        fewest_of_a_prompt = min(Counter(prompts).values())
        seed, base_sets = file.search.seed, math.ceil(_BASE_PICTURES / fewest_of_a_prompt)
    mean_training_frames = fmean(latent_frames(example.shape[2]) for example in data.training)
    judging = JudgeSettings(
        prompts,
        replace(samples.sampling, frames=data.frames if model.family.can_be_loaded else 1),
        seed=seed,
        objective=objective,
        criteria=plan_criteria(file, model, data, prompts),
        has_targets=model.starts_from_a_picture,
        function_folders=_function_folders(file),
        length=latent_frames(data.frames) / mean_training_frames,
        base_sets=base_sets,
    )
    return replace(judging, name=_name_of(judging, file, data))


def _refuse_held_out_photos(file: SweepFile, data: Dataset) -> None:
    if all(example.frame_numbers for example in data.validation):
        return
    key = "data.validation" if isinstance(file.data.validation, str) else "data.path"
    message = "needs clips to judge this model's samples against: a photo would make a frozen sample the best."
    raise InputError.at(key, f"{message} Use clips, or a text-to-video model for photos.")


def _name_of(judging: JudgeSettings, file: SweepFile, data: Dataset) -> str:
    """A digest of what decides a judgement. It has no path, since a sweep's folders may move."""
    sampling = {
        name: value
        for name, value in asdict(judging.sampling).items()
        if name in _DECIDE_THE_PICTURES or (name in _DECIDE_THE_PICTURES_IF_SET and value is not None)
    }
    deciding = [
        judging.prompts,
        sampling,
        judging.seed,
        judging.objective.by_pictures,
        judge_fingerprints(file),
    ]
    criteria = judging.criteria
    if criteria:
        requests = [(request.subjects, request.is_bare) for request in criteria.requests]
        photos = [(example.subject, example.subject_mask and example.subject_mask.content) for example in data.training]
        deciding += [criteria.likeness_of, bool(criteria.face_model), requests, photos]
    return digest(*deciding)[:8]


def _function_folders(file: SweepFile) -> tuple[Path, ...]:
    return file.document.folder.resolve(), Path.cwd()
