"""From a sweep file to a plan: everything that can be checked before a process is started or a weight is loaded."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from search.planning import rules
from search.planning.checkpoint_source import COMMAND, WORKER, CheckpointSource
from search.planning.clashes import clashes
from search.planning.criteria import (
    criteria_warnings,
    judge_downloads,
    needs_a_subject_finder,
    subject_finder_for,
    with_a_reader_of_prompts,
)
from search.planning.final_round import FinalRound, plan_race, plan_ranking, plan_samples
from search.planning.judging_plan import picture_problems, plan_checkpoints
from search.planning.other_trainer import evenly_spaced, trainer_problems, with_the_trainers_samples, without_a_model
from search.planning.packing import packing_problems
from search.planning.ray_job import in_job
from search.planning.same_targets import with_distinct_targets
from search.planning.sample_model import read_sample_model, sampling_warnings, with_its_way_of_sampling
from search.planning.starting_lora import plan_the_start
from search.sweep_file.reader import SweepFile
from search.sweep_file.schema import AUTO, Header
from search.sweep_file.space import Values, extremes, locate, size, values_at
from trainable.config import MAX_IMAGES, Budget, Recipe
from trainable.data.dataset import Dataset, read_dataset
from trainable.errors import InputError, Problem
from trainable.messages import JudgeSettings
from trainable.models.downloads import Download
from trainable.models.model_files import model_downloads
from trainable.models.source import ModelSource, read_model, unread_model
from trainable.models.whole_files import unfinished_downloads
from trainable.objective import LOSS, PICTURES, Objective
from trainable.training.setup import Setup

_LIKELY_TRIALS = 4  # of a search that ends by itself: the baseline, and those for the rate
_FIRST_LOOK = 1 / 9  # of a trial's length
_FEWEST_STEPS_TO_A_LOOK = 10
_LONGEST_EPOCH = 12_800  # images that a default length grows to, so that each is seen once


@dataclass(frozen=True)
class Settled:
    """What a sweep keeps once it has started, whatever a new one would be given."""

    budget: Budget | None = None
    revisions: dict[str, str] | None = None
    defaults: dict[str, Any] = field(default_factory=dict)  # that have changed since, by keys like `data.validation`
    objective: Objective | None = None  # for a file that names none
    length_was_set: bool = False  # Whether the user chose the stored length. It may be a quick try's, so isn't kept.
    loads_its_model: bool | None = None


@dataclass(frozen=True)
class Plan:
    """A checked sweep file, with its model, its data and its budget. All that a run does follows from this."""

    file: SweepFile  # with absolute paths
    model: ModelSource
    dataset: Dataset
    budget: Budget
    folder: Path
    judging: JudgeSettings | None  # of each checkpoint; None if the loss alone decides
    warnings: list[str]  # of what will be read in a way that its user may not expect
    settled: Settled
    same_targets: tuple[str, ...] = ()  # the file's choices of `lora_targets` that are left out, as another's layers
    downloads: tuple[Download, ...] = ()  # of the model and its judges
    sample_model: ModelSource | None = None  # on which pictures are drawn, unless that is `model`
    checkpoints_from: CheckpointSource = WORKER
    start_digest: str = ""  # of the LoRA that its trials start from

    @property
    def revisions(self) -> dict[str, str]:
        """The commit of each Hub name of its models."""
        return self.model.revisions | (self.sample_model.revisions if self.sample_model else {})

    @cached_property
    def final_round(self) -> FinalRound | None:
        """What the finalists go through, if anything."""
        if self.judging and not self.model.family.can_be_loaded:
            return FinalRound(self.judging, race=None, passes=0, draws_anew=False)
        if self.judging and not self.checkpoints_from.trains:
            return plan_ranking(self.judging)
        if self.judging:
            return plan_race(self.file, self.model, self.budget, self.judging, self.trials)
        long_trials = min(self.trials, _LIKELY_TRIALS + 1) if self.ends_by_itself else self.trials
        return plan_samples(self.file, self.model, self.dataset, self.budget, long_trials)

    @property
    def ends_by_itself(self) -> bool:
        """Whether the search stops once nothing is left to gain, and not at a number of trials."""
        return self.file.search.trials == AUTO and bool(self.file.space)

    @property
    def trials(self) -> int:
        """The most that a new sweep searches, the baseline included."""
        return self.trials_after([self.recipe_with({})])

    @property
    def likely_trials(self) -> int:
        """How many a new sweep can be expected to search."""
        other_keys = extremes(self.file.space).keys() - {"learning_rate"}
        return min(self.trials, _LIKELY_TRIALS + len(other_keys)) if self.ends_by_itself else self.trials

    @property
    def longest(self) -> int:
        """The most images that the leader may train on to. A length that the file gives is a limit."""
        search = self.file.search
        has_a_constant_rate = "constant" in self.file.values_of("lr_scheduler")
        may_train_on = self.ends_by_itself and has_a_constant_rate and not (search.max_images or search.epochs)
        can_resume = not self.checkpoints_from.brings_samples
        return self.budget.later_checkpoints[-1] if may_train_on and can_resume else self.budget.max_images

    def trials_after(self, tried: Sequence[Recipe]) -> int:
        """How many the sweep will have searched in the end, if it has tried these."""
        space, search = self.file.space, self.file.search
        if not space:
            return 1
        places = (picks for recipe in tried if (picks := locate(space, dict(recipe))))
        used = {self.identity(self.recipe_with(values_at(space, picks))) for picks in places}
        room = len(tried) + size(space) - len(used & set(map(self.identity, tried)))
        return int(room if search.searcher == "grid" else min(room, search.most_trials))

    def recipe_with(self, values: Values) -> Recipe:
        """The baseline with these values in place of its own."""
        return self.file.train.model_copy(update=values).resolved(self.file.search.seed)

    def identity(self, recipe: Recipe) -> str:
        """A text that is the same for two recipes that would give the same result."""
        return recipe.identity(extremes(self.file.space))

    @property
    def setup(self) -> Setup:
        """What each worker is given."""
        file, model, sample_model, baseline = self.file, self.model, self.sample_model, self.file.train
        if self.checkpoints_from != WORKER:  # then only the model that draws is loaded
            model, sample_model = sample_model or model, None
            baseline = baseline.model_copy(update={"start_from": None})
        return Setup(
            model=model,
            dataset=self.dataset,
            baseline=baseline,
            budget=self.budget,
            seed=file.search.seed,
            cache=self.folder.parent / "cache",
            sample_model=sample_model,
            judging=self.judging,
            prompts=self.final_round.judging.prompts if self.final_round else (),
            negative_prompt=file.samples.negative_prompt,
            drops_captions=any(file.values_of("caption_dropout")),
            subject_finder=subject_finder_for(file, model) if needs_a_subject_finder(file) else None,
            needs_subject_masks=file.needs_the_subject_found,
            trials_per_worker=file.resources.trials_per_worker,
            compiles=file.resources.compile,
            downloads=self.downloads,
        )


class _CheckedModel(NamedTuple):
    """A sweep's model, and what reading it has found."""

    file: SweepFile  # with the defaults that follow from the model
    model: ModelSource
    problems: list[Problem]
    warnings: list[str]
    downloads: list[Download]
    sample_model: ModelSource | None = None
    start_digest: str = ""


def plan_from(file: SweepFile, results: Path, settled: Settled, source: CheckpointSource = WORKER) -> Plan:
    """Plans a file whose paths are absolute. Raises one InputError with every mistake that can be found."""
    file = _with_defaults(file, settled.defaults)
    if file.search.searcher != "guided":
        file = with_a_number_of_trials(file)
    loads_its_model, of_the_choice = _whether_to_load_the_model(file, source, settled)
    if source.brings_samples:
        file = with_the_trainers_samples(file if loads_its_model else without_a_model(file))
    problems = [*file.document.problems, *rules.recipe_problems(file), *clashes(file), *rules.grid_problems(file)]
    folder, unread = results / file.header.name, {problem.key for problem in problems}
    model = sample_model = dataset = None
    downloads: list[Download] = []
    start_digest = ""
    warnings = [*file.document.warnings, *of_the_choice]
    try:
        if "model" not in unread:
            checked = _model_to_load(file, results, settled, source, unread) if loads_its_model else _no_model(file)
            file, model, its_problems, its_warnings, downloads, sample_model, start_digest = checked
            file = with_a_reader_of_prompts(file, model) if source.brings_samples else file
            problems += [*its_problems, *picture_problems(file, model), *trainer_problems(file, source, model)]
            warnings += its_warnings
            if not any(problem.key.endswith("_model") for problem in problems):
                downloads += judge_downloads(file, model)
        if model and not any(key.startswith("data") for key in unread):
            masked = any(file.values_of("masked_loss"))
            judged = (file.objective.by_our_judge or file.samples.likeness) and not model.starts_from_a_picture
            marks_subjects = judged or file.needs_the_subject_found
            dataset = read_dataset(file.data, model, file.search.seed, (results,), masked, marks_subjects)
            problems += [*rules.caption_problems(file, dataset), *rules.background_problems(file, model, dataset)]
            warnings += dataset.warnings
            warnings += rules.length_warnings(file, model, dataset) if not source.brings_samples else []
    except InputError as error:
        problems += error.problems
    budget = _budget(file, model, dataset, settled)
    if not any(key.startswith("search.") and key.endswith(("images", "every")) for key in unread):
        problems += rules.budget_problems(file, budget)
    if problems or not (model and dataset):
        raise file.document.located(map(_with_upload_hint, problems))
    judging = None
    if source.brings_samples:
        budget = evenly_spaced(budget)
    if file.objective.by_pictures:
        keeps_its_checkpoints = settled.budget is not None or source.brings_samples
        judging, budget = plan_checkpoints(file, model, dataset, budget, keeps_its_checkpoints)
        if judging.criteria:
            warnings += criteria_warnings(file, model, dataset, judging.criteria)
    if file.data.validation == 0 and (judging is None or judging.has_targets):
        warnings.append("validation is 0, so trials are scored on their training images: this rewards memorising.")
    same: dict[str, str] = {}
    if not source.brings_samples:
        budget = budget.model_copy(update={"first_look": _first_look(file, budget, settled)})
        file, same = with_distinct_targets(file, model)
    warnings += [
        f"lora_targets {name} is the same layers as {other} here, so it isn't tried." for name, other in same.items()
    ]
    plan = Plan(file, model, dataset, budget, folder, judging, warnings, settled, tuple(same), tuple(downloads))
    return replace(plan, sample_model=sample_model, checkpoints_from=source, start_digest=start_digest)


def _whether_to_load_the_model(file: SweepFile, source: CheckpointSource, settled: Settled) -> tuple[bool, list[str]]:
    """A command's sweep needs it only for the final round, so it does without one that we can't load, and warns."""
    if source != COMMAND:
        return not source.brings_samples, []
    for choice in (file.trainer.final_round, settled.loads_its_model):
        if choice is not None:
            return choice, []
    if any(problem.key == "model" for problem in file.document.problems):
        cause = "no model is named."
    elif not all(recipe.method_spec.grows_with_rank for recipe in file.recipes_by("lora_variant")):
        cause = "of another trainer's adapters, only a LoRA or a DoRA is sure to be readable."
    else:
        try:
            model_named_in(file.header, settled.revisions)
        except InputError as error:
            cause = error.problems[0].message
        else:
            return True, []
    return False, [f"no final round will draw new pictures, so the verdict will rest on the trainer's samples: {cause}"]


def _model_to_load(
    file: SweepFile, results: Path, settled: Settled, source: CheckpointSource, unread: set[str]
) -> _CheckedModel:
    """Reads the model's configs, and checks the file against them. `unread` has the keys with a mistake already."""
    model = model_named_in(file.header, settled.revisions).for_data(file.data, (results,))
    start_digest, warnings = "", list[str]()
    if source != COMMAND:  # whose own start is its trainer's to read
        file, start_digest, of_the_start = plan_the_start(file, model)
        warnings += of_the_start
    file = _with_picture_defaults(_with_a_level_for_each_denoiser(file, model), model, settled, warnings)
    file = _with_defaults(file, {"samples.negative_prompt": model.family.negative_prompt})
    if source.trains:
        warnings += rules.distillation_warnings(model)
    if source != WORKER and model.family.warning_for_foreign_files:
        warnings.append(model.family.warning_for_foreign_files)
    warnings += [*rules.tensor_warnings(model), *rules.precision_warnings(file, model)]
    problems = [*unfinished_downloads(model), *rules.family_problems(file, model), *packing_problems(file, model)]
    if source != COMMAND:
        problems += rules.target_problems(file, model)
    downloads = list(model_downloads(model, file.train)) if source == WORKER or not file.samples.model else []
    sample_model = None
    if not any(key.endswith("lora_targets") for key in (*unread, *(problem.key for problem in problems))):
        sample_model, its_downloads = read_sample_model(file, model, settled.revisions)
        file, downloads = with_its_way_of_sampling(file, sample_model), downloads + its_downloads
        warnings += sampling_warnings(file, sample_model)
    return _CheckedModel(file, model, problems, warnings, downloads, sample_model, start_digest)


def _no_model(file: SweepFile) -> _CheckedModel:
    model = unread_model(file.header.model, makes_video=bool(file.data.frames))
    file = _with_defaults(file, {"search.objective": PICTURES.name, "data.validation": 0.0})
    return _CheckedModel(file, model, problems=[], warnings=[], downloads=[])


def model_named_in(header: Header, revisions: Mapping[str, str] | None) -> ModelSource:
    """The model that a sweep file's first keys describe, at these revisions of any parts from the Hub."""
    parts = header.base_model, header.vae, header.variant, header.prediction_type, header.image_encoder
    return read_model(header.model, *parts, revisions)


def with_a_number_of_trials(file: SweepFile) -> SweepFile:
    """The file for a searcher of Tune's, which can't tell when nothing is left to gain."""
    return replace(file, search=file.search.model_copy(update={"trials": file.search.most_trials}))


def _with_defaults(file: SweepFile, defaults: dict[str, Any]) -> SweepFile:
    """The file with these values for the keys that it doesn't set."""
    for name, value in defaults.items():
        section_name, _, key = name.partition(".")
        section = getattr(file, section_name)
        if key not in section.model_fields_set:
            file = replace(file, **{section_name: section.model_copy(update={key: value})})
    return file


def _with_a_level_for_each_denoiser(file: SweepFile, model: ModelSource) -> SweepFile:
    """Of two denoisers, the first takes only the highest noise levels, which a few even ones would miss."""
    enough = math.floor(0.5 / (1 - model.boundary)) + 1 if model.boundary < 1 else 1
    return _with_defaults(file, {"search.noise_levels": enough}) if enough > file.search.noise_levels else file


def _with_picture_defaults(file: SweepFile, model: ModelSource, settled: Settled, warnings: list[str]) -> SweepFile:
    """Pictures decide for a file with prompts. Then no photo is held out, since the loss picks nothing."""
    if model.starts_from_a_picture:  # its pictures are judged against held-out ones
        return file
    objective = PICTURES if file.samples.prompts else LOSS
    if (settled.objective, objective) == (LOSS, PICTURES) and "objective" not in file.search.model_fields_set:
        warnings.append("this sweep began under objective: loss, and keeps that. For pictures to decide, rename it.")
    file = _with_defaults(file, {"search.objective": (settled.objective or objective).name})
    return _with_defaults(file, {"data.validation": 0.0}) if file.objective.by_pictures else file


def _budget(file: SweepFile, model: ModelSource | None, dataset: Dataset | None, settled: Settled) -> Budget:
    """A default, once a sweep has started on it, stays: otherwise a wider space could move the rungs."""
    search, batch = file.search, max(file.values_of("batch_size"))
    most, least, every = search.max_images, search.min_images, search.validate_every
    if search.epochs and dataset:
        most = most or min(MAX_IMAGES, math.ceil(search.epochs * dataset.epoch))
    if stored := settled.budget:
        least, every = least or stored.min_images, every or stored.validate_every
        if not settled.length_was_set:
            most = most or stored.max_images
    shortest = max(batch, *file.values_of("warmup_images"))
    usual = max(model.family.usual_images, min(dataset.epoch, _LONGEST_EPOCH)) if model and dataset else _LONGEST_EPOCH
    most = most or math.ceil(max(usual, 16 * batch, 4 * shortest) / batch) * batch
    shortest = max(shortest, file.slowest_to_warm_up(most).warmup_of(most))
    rungs = 1 if file.objective.by_pictures else 2  # pictures are dear, and tell little very early
    first = most / (search.reduction_factor**rungs if file.space else 4)  # a single recipe has no rung
    least = least or min(most, math.ceil(max(first, shortest) / batch) * batch)
    every = every or least * math.ceil(most / least / 4)
    return Budget(
        max_images=most,
        min_images=least,
        reduction_factor=search.reduction_factor,
        validate_every=every,
        noise_levels=search.noise_levels,
        checkpoint_gap=stored.checkpoint_gap if stored else 0,
    )


def _first_look(file: SweepFile, budget: Budget, settled: Settled) -> int:
    """Where pictures decide, the first rung comes late, so a search that ends by itself takes a look before that."""
    search = file.search
    if search.first_look is not None:
        return search.first_look
    if settled.budget:
        return settled.budget.first_look
    is_guided = search.trials == AUTO and search.scheduler == "guided"
    if not (file.objective.by_pictures and file.space and is_guided and budget.rungs):
        return 0
    batch, warmup = max(file.values_of("batch_size")), file.slowest_to_warm_up(budget.max_images)
    images = batch * round(max(_FIRST_LOOK * budget.max_images, 2 * warmup.warmup_of(budget.max_images)) / batch)
    return images if _FEWEST_STEPS_TO_A_LOOK * batch <= images <= budget.rungs[0] / 2 else 0


def _with_upload_hint(problem: Problem) -> Problem:
    if not in_job() or not ("doesn't exist" in problem.message or "holds no images" in problem.message):
        return problem
    hint = (
        "A job's upload leaves out whatever .gitignore or .rayignore lists: "
        "unlist it, or give an absolute path on shared storage."
    )
    return problem._replace(message=f"{problem.message} {hint}")
