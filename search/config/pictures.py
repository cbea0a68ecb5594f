"""The plan for a sweep's pictures: how many are drawn, where, and at which strengths, within a quarter of the work.

Work is counted in passes of the denoiser over one image.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from search.config.reader import SweepFile
from search.config.schema import MAX_SAMPLES
from trainable.config import Budget
from trainable.data.dataset import Dataset
from trainable.errors import InputError, Problem
from trainable.evaluation.own_judge import find_function, source_fingerprint
from trainable.formats.files import digest
from trainable.messages import JUDGED_LEVELS, Judging
from trainable.models.hub import fingerprint, read_config
from trainable.models.source import ModelSource
from trainable.registry.families import Family

PICTURES_FRACTION = 1 / 4  # of a sweep's work
TRAINED_IMAGE_PASSES = 3  # forward, and twice that backward
MIN_PICTURES = 4  # redraws of fewer say little of their spread
FINALISTS = 3
FINAL_ROUND = "final"  # starts the name of each such round

_STRENGTHS: tuple[float, ...] = (1.0, 1.3, 0.75)  # that finalists try, as many as there is room for
_AT_CHECKPOINTS = 0.72  # of the pictures' work; the rest is the final round's
_OTHER_PASSES = 4  # for the VAE both ways, and the judges' encoders
_DRIFT_PICTURES = 4
_MAX_PICTURES = 16
_MAX_RIVALS = 4
_JUDGING_MODELS = {"likeness_model": ("dinov2",), "prompt_model": ("clip", "siglip")}


@dataclass(frozen=True)
class FinalRound:
    """What the finalists and the baseline go through once the search is over: pictures at each strength, and drift."""

    judging: Judging
    strengths: tuple[float, ...]
    passes: float  # that all of it takes

    @property
    def name(self) -> str:
        """The name of this round in the records."""
        return f"{FINAL_ROUND}-{digest(self.judging.name, self.strengths)[:8]}"


def judging_passes(judging: Judging, family: Family) -> int:
    """The work of drawing and judging one set of pictures."""
    passes = judging.sampling.steps * family.sampling_passes
    if judging.gives_quality or judging.likeness_model:
        passes += _OTHER_PASSES
    if any(judging.rivals) and not judging.prompt_model:
        prompts_compared = 1 + max(map(len, judging.rivals))
        passes += prompts_compared * len(JUDGED_LEVELS)
    return len(judging.prompts) * passes


def plan_checkpoints(
    file: SweepFile, model: ModelSource, data: Dataset, budget: Budget, has_started: bool
) -> tuple[Judging, Budget]:
    """How checkpoints are judged where pictures decide, and the budget that pays for it.

    They draw as many pictures as they pay for. Where that is too few, a new sweep has fewer checkpoints instead.
    """
    fewest = max(len(file.samples.prompts), MIN_PICTURES)
    passes_a_picture = judging_passes(_judging(file, model, data, fewest), model.family) / fewest
    checkpoints = budget.model_copy(update={"checkpoint_gap": 0}).checkpoints
    spacing = min(images / number for number, images in enumerate(checkpoints, 1))
    affordable = int(_AT_CHECKPOINTS * _allowance(spacing) / passes_a_picture)
    count = file.samples.count or max(fewest, min(_MAX_PICTURES, affordable))
    if not has_started:
        gap = math.floor(count * passes_a_picture / (_AT_CHECKPOINTS * _allowance(1)))
        budget = budget.model_copy(update={"checkpoint_gap": gap})
        if not file.search.min_images and budget.min_images < gap <= budget.max_images / 2:
            budget = budget.model_copy(update={"min_images": gap})  # or the first rung would move much further
    return _judging(file, model, data, count), budget


def plan_final_round(
    file: SweepFile, model: ModelSource, data: Dataset, budget: Budget, judging: Judging | None, trials: int
) -> FinalRound | None:
    """The most that the checkpoints have left room for, or None if there is nothing to draw or to check.

    It follows from the plan, and never from how the sweep went, so equal settings give an equal round.
    """
    samples, family = file.samples, model.family
    adapters = min(FINALISTS + 1, trials)
    images = budget.max_images + (trials - 1) * budget.images_expected(trials, file.search.scheduler != "none")
    drift = _DRIFT_PICTURES * (samples.steps * family.sampling_passes + 2 * adapters * budget.noise_levels)
    spare = _allowance(images) - drift
    if judging:
        strengths = _STRENGTHS[:1]  # whose pictures a finalist has from its checkpoint
        if file.train.method_spec.strength_marker:
            sets_at_checkpoints = len(budget.checkpoints) * images / budget.max_images
            sets_left = spare / judging_passes(judging, family) - sets_at_checkpoints - 1  # the base model's
            strengths = _STRENGTHS[: 1 + max(0, int(sets_left / adapters))]
        return FinalRound(judging, strengths, drift + adapters * (len(strengths) - 1) * judging_passes(judging, family))

    count = samples.count
    if count is None:
        passes_a_picture = judging_passes(_judging(file, model, data, 1), family)
        affordable = int(spare // (passes_a_picture * (adapters + 1)))  # the base model draws too
        count = len(samples.prompts) or max(min(MIN_PICTURES, affordable), 1 if samples.likeness else 0)
    if not count and not file.search.max_drift:
        return None
    judging = _judging(file, model, data, count)
    return FinalRound(judging, _STRENGTHS[:1], drift + (adapters + 1) * judging_passes(judging, family))


def judge_fingerprints(file: SweepFile) -> dict[str, str]:
    """Identifies the models and the code that judge, by their content, since a folder may have moved."""
    fingerprints = {key: fingerprint(name) for key, name in _judging_models(file).items()}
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
        for key, name in _judging_models(file).items():
            _check_model(key, name)
    except InputError as error:
        yield from error.problems


def _allowance(images: float) -> float:
    """The passes for pictures that training on so many images pays for."""
    return images * TRAINED_IMAGE_PASSES * PICTURES_FRACTION / (1 - PICTURES_FRACTION)


def _judging(file: SweepFile, model: ModelSource, data: Dataset, count: int) -> Judging:
    samples, objective = file.samples, file.search.objective
    choices = samples.prompts or [example.caption for example in data.validation]
    prompts = tuple(choices[number % len(choices)] for number in range(count))
    asks_about_prompts = objective == "pictures" and not model.starts_from_a_picture
    judging = Judging(
        prompts,
        samples.sampling,
        seed=0 if objective == "loss" else file.search.seed,
        gives_quality=objective != "loss",
        rivals=tuple(_rivals(prompt, prompts, data) if asks_about_prompts else () for prompt in prompts),
        has_targets=model.starts_from_a_picture,
    )
    name = digest(asdict(judging), judge_fingerprints(file))[:8]  # before any path is in it
    return replace(
        judging,
        name=name,
        likeness_model=_judging_models(file).get("likeness_model"),
        prompt_model=samples.prompt_model,
        function=objective if ":" in objective else None,
        function_folders=_function_folders(file),
    )


def _rivals(prompt: str, prompts: tuple[str, ...], data: Dataset) -> tuple[str, ...]:
    """The prompts that must fit this one's picture less well: the commonest caption, and then the next prompts."""
    # A model that has learned its photos' background draws what their caption says, whatever it is asked for.
    [(caption, _)] = Counter(example.caption for example in data.training).most_common(1)
    different = list(dict.fromkeys(prompts))
    at = different.index(prompt)
    others = dict.fromkeys([caption, *different[at + 1 :], *different[:at]])
    return tuple(other for other in others if other != prompt)[:_MAX_RIVALS]


def _judging_models(file: SweepFile) -> dict[str, str]:
    """The models that the file's pictures are measured with, by their keys in `samples`."""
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
