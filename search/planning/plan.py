"""From a sweep file to a plan: everything that can be checked before a process is started or a weight is loaded."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from search.planning import model_rules, rules
from search.planning.budget import first_look, plan_budget
from search.planning.checkpoint_source import COMMAND, WORKER, CheckpointSource
from search.planning.clashes import clashes
from search.planning.criteria import (
    criteria_warnings,
    judge_downloads,
    needs_a_subject_finder,
    subject_finder_for,
    with_a_reader_of_prompts,
)
from search.planning.defaults import with_a_level_for_each_denoiser, with_defaults, with_picture_defaults
from search.planning.final_round import FinalRound, plan_race, plan_ranking, plan_samples
from search.planning.judging_plan import picture_problems, plan_checkpoints
from search.planning.other_trainer import evenly_spaced, trainer_problems, with_the_trainers_samples, without_a_model
from search.planning.packing import packing_problems
from search.planning.ray_job import in_job
from search.planning.same_targets import with_distinct_targets
from search.planning.sample_model import read_sample_model, sampling_warnings, with_its_way_of_sampling
from search.planning.settled import Settled
from search.planning.starting_lora import plan_the_start
from search.sweep_file.reader import SweepFile
from search.sweep_file.schema import AUTO, Header
from search.sweep_file.space import Values, extremes, locate, size, values_at
from trainable.config import Budget, Recipe
from trainable.data.dataset import Dataset, read_dataset
from trainable.errors import InputError, Problem
from trainable.messages import JudgeSettings
from trainable.models.downloads import Download
from trainable.models.local_weights import weight_problems
from trainable.models.model_files import model_downloads
from trainable.models.source import ModelSource, read_model, unread_model
from trainable.objective import PICTURES
from trainable.training.setup import Setup

_LIKELY_TRIALS = 4  # of a search that ends by itself: the baseline, and those for the rate


@dataclass(frozen=True)
class Plan:
    """A checked sweep file, with its model, its data and its budget. All that a run does follows from this."""

    file: SweepFile  # with absolute paths
    model: ModelSource
    dataset: Dataset
    budget: Budget
    folder: Path
    judging: JudgeSettings | None  # of each checkpoint; None if the loss alone decides
    warnings: list[str]  # about whatever is read in a way that the user may not expect
    settled: Settled
    same_targets: tuple[str, ...] = ()  # choices of `lora_targets` that aren't tried, since they repeat another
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
        """The most trials that a new sweep has, the baseline included."""
        return self.trials_after([self.recipe_with({})])

    @property
    def likely_trials(self) -> int:
        """How many trials a new sweep can be expected to have."""
        if not self.ends_by_itself:
            return self.trials
        other_keys = extremes(self.file.space).keys() - {"learning_rate"}
        return min(self.trials, _LIKELY_TRIALS + len(other_keys))

    @property
    def longest(self) -> int:
        """The most images that the leader may train on to. A length that the file gives is a limit."""
        search = self.file.search
        has_a_constant_rate = "constant" in self.file.values_of("lr_scheduler")
        may_train_on = self.ends_by_itself and has_a_constant_rate and not (search.max_images or search.epochs)
        can_resume = not self.checkpoints_from.brings_samples
        return self.budget.later_checkpoints[-1] if may_train_on and can_resume else self.budget.max_images

    def trials_after(self, tried: Sequence[Recipe]) -> int:
        """How many trials the sweep will have had in the end, if it has tried these recipes so far."""
        space, search = self.file.space, self.file.search
        if not space:
            return 1
        tried_in_the_space = set()
        for recipe in tried:
            picks = locate(space, dict(recipe))
            if picks:
                tried_in_the_space.add(self.identity(self.recipe_with(values_at(space, picks))))
        # A recipe that differs in a key that isn't searched doesn't use up its place in the space.
        tried_in_the_space &= {self.identity(recipe) for recipe in tried}
        possible = len(tried) + size(space) - len(tried_in_the_space)
        return int(possible if search.searcher == "grid" else min(possible, search.most_trials))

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


@dataclass
class _Draft:
    """A plan in the making. Each step adds what it finds, so that all mistakes are reported together."""

    file: SweepFile
    results: Path
    settled: Settled
    source: CheckpointSource
    problems: list[Problem]
    warnings: list[str]
    faulty_keys: set[str]  # those with a mistake in the file itself, on which no later check may build
    model: ModelSource | None = None
    dataset: Dataset | None = None
    sample_model: ModelSource | None = None
    downloads: list[Download] = field(default_factory=list)
    start_digest: str = ""


def plan_from(file: SweepFile, results: Path, settled: Settled, source: CheckpointSource = WORKER) -> Plan:
    """Plans a file whose paths are absolute. Raises one InputError with every mistake that can be found."""
    file = with_defaults(file, settled.defaults)
    if file.search.searcher != "guided":
        file = with_a_number_of_trials(file)
    loads_its_model, loading_warnings = _whether_to_load_the_model(file, source, settled)
    if source.brings_samples:
        file = with_the_trainers_samples(file if loads_its_model else without_a_model(file))

    problems = [*file.document.problems, *rules.recipe_problems(file), *clashes(file), *rules.grid_problems(file)]
    warnings = [*file.document.warnings, *loading_warnings]
    draft = _Draft(file, results, settled, source, problems, warnings, {problem.key for problem in problems})
    try:
        _add_the_model(draft, loads_its_model)
        _add_the_data(draft)
    except InputError as error:
        draft.problems += error.problems

    budget = plan_budget(draft.file, draft.model, draft.dataset, settled)
    if not any(map(_sets_a_length, draft.faulty_keys)):
        draft.problems += rules.budget_problems(draft.file, budget)
    if draft.problems or not (draft.model and draft.dataset):
        raise draft.file.document.located(map(_with_upload_hint, draft.problems))
    return _finished(draft, draft.model, draft.dataset, budget)


def _add_the_model(draft: _Draft, loads_its_model: bool) -> None:
    """Reads the model and its judges, and checks the file against them."""
    if "model" in draft.faulty_keys:
        return
    checked = _model_to_load(draft) if loads_its_model else _no_model(draft.file)
    file, model = checked.file, checked.model
    if draft.source.brings_samples:
        file = with_a_reader_of_prompts(file, model)
    draft.file, draft.model, draft.sample_model = file, model, checked.sample_model
    draft.downloads, draft.start_digest = checked.downloads, checked.start_digest
    draft.problems += [*checked.problems, *picture_problems(file, model), *trainer_problems(file, draft.source, model)]
    draft.warnings += checked.warnings
    if not any(problem.key.endswith("_model") for problem in draft.problems):
        draft.downloads += judge_downloads(file, model)


def _add_the_data(draft: _Draft) -> None:
    """Reads the data, which takes the model to be known, and checks the file against it."""
    file, model = draft.file, draft.model
    if model is None or any(key.startswith("data") for key in draft.faulty_keys):
        return
    is_masked = any(file.values_of("masked_loss"))
    judges_likeness = (file.objective.by_our_judge or file.samples.likeness) and not model.starts_from_a_picture
    marks_subjects = judges_likeness or file.needs_the_subject_found
    dataset = read_dataset(file.data, model, file.search.seed, (draft.results,), is_masked, marks_subjects)
    draft.dataset = dataset
    draft.problems += model_rules.caption_problems(file, dataset)
    draft.problems += model_rules.background_problems(file, model, dataset)
    draft.warnings += dataset.warnings
    if not draft.source.brings_samples:
        draft.warnings += model_rules.length_warnings(file, model, dataset)


def _finished(draft: _Draft, model: ModelSource, dataset: Dataset, budget: Budget) -> Plan:
    """Makes the plan of a draft that has no mistakes: where its checkpoints are, and how they are judged."""
    file, source, settled, warnings = draft.file, draft.source, draft.settled, draft.warnings
    if source.brings_samples:
        budget = evenly_spaced(budget)

    judging = None
    if file.objective.by_pictures:
        keeps_its_checkpoints = settled.budget is not None or source.brings_samples
        judging, budget = plan_checkpoints(file, model, dataset, budget, keeps_its_checkpoints)
        if judging.criteria:
            warnings += criteria_warnings(file, model, dataset, judging.criteria)
    if file.data.validation == 0 and (judging is None or judging.has_targets):
        warnings.append("validation is 0, so trials are scored on their training images: this rewards memorising.")

    same_targets: dict[str, str] = {}
    if not source.brings_samples:
        budget = budget.model_copy(update={"first_look": first_look(file, budget, settled)})
        file, same_targets = with_distinct_targets(file, model)
    for left_out, kept in same_targets.items():
        warnings.append(f"lora_targets {left_out} is the same layers as {kept} here, so it isn't tried.")

    return Plan(
        file=file,
        model=model,
        dataset=dataset,
        budget=budget,
        folder=draft.results / file.header.name,
        judging=judging,
        warnings=warnings,
        settled=settled,
        same_targets=tuple(same_targets),
        downloads=tuple(draft.downloads),
        sample_model=draft.sample_model,
        checkpoints_from=source,
        start_digest=draft.start_digest,
    )


def _whether_to_load_the_model(file: SweepFile, source: CheckpointSource, settled: Settled) -> tuple[bool, list[str]]:
    """Decides whether the sweep loads a diffusion model, and returns any warning about that.

    A command's sweep needs one only for the final round, so it does without one that can't be loaded.
    """
    if source != COMMAND:
        return not source.brings_samples, []
    if file.trainer.final_round is not None:
        return file.trainer.final_round, []
    if settled.loads_its_model is not None:
        return settled.loads_its_model, []
    cause = _why_no_final_round(file, settled)
    if cause is None:
        return True, []
    return False, [f"no final round will draw new pictures, so the verdict will rest on the trainer's samples: {cause}"]


def _why_no_final_round(file: SweepFile, settled: Settled) -> str | None:
    if any(problem.key == "model" for problem in file.document.problems):
        return "no model is named."
    if not all(recipe.method_spec.grows_with_rank for recipe in file.recipes_by("lora_variant")):
        return "of another trainer's adapters, only a LoRA or a DoRA is sure to be readable."
    try:
        model_named_in(file.header, settled.revisions)
    except InputError as error:
        return error.problems[0].message
    return None


def _model_to_load(draft: _Draft) -> _CheckedModel:
    """Reads the model's configs, and checks the file against them."""
    file, source, settled = draft.file, draft.source, draft.settled
    model = model_named_in(file.header, settled.revisions).for_data(file.data, (draft.results,))
    warnings: list[str] = []
    start_digest = ""
    if source != COMMAND:  # another trainer reads its own starting LoRA
        file, start_digest, start_warnings = plan_the_start(file, model)
        warnings += start_warnings
    file = with_a_level_for_each_denoiser(file, model)
    file = with_picture_defaults(file, model, settled, warnings)
    file = with_defaults(file, {"samples.negative_prompt": model.family.negative_prompt})

    warnings += _model_warnings(file, model, source)
    problems = [*weight_problems(model), *model_rules.family_problems(file, model), *packing_problems(file, model)]
    if source != COMMAND:
        problems += model_rules.target_problems(file, model)

    is_loaded = source == WORKER or not file.samples.model  # for others' files, only the model that draws is
    downloads = list(model_downloads(model, file.train)) if is_loaded else []
    sample_model = None
    faulty_keys = draft.faulty_keys | {problem.key for problem in problems}
    if not any(key.endswith("lora_targets") for key in faulty_keys):  # the two models are compared at those layers
        sample_model, its_downloads = read_sample_model(file, model, settled.revisions)
        downloads += its_downloads
        file = with_its_way_of_sampling(file, sample_model)
        warnings += sampling_warnings(file, sample_model)
    return _CheckedModel(file, model, problems, warnings, downloads, sample_model, start_digest)


def _model_warnings(file: SweepFile, model: ModelSource, source: CheckpointSource) -> Iterator[str]:
    if source.trains:
        yield from model_rules.distillation_warnings(model)
    if source != WORKER and model.family.warning_for_foreign_files:
        yield model.family.warning_for_foreign_files
    yield from model_rules.tensor_warnings(model)
    yield from model_rules.precision_warnings(file, model)


def _no_model(file: SweepFile) -> _CheckedModel:
    model = unread_model(file.header.model, makes_video=bool(file.data.frames))
    file = with_defaults(file, {"search.objective": PICTURES.name, "data.validation": 0.0})
    return _CheckedModel(file, model, problems=[], warnings=[], downloads=[])


def model_named_in(header: Header, revisions: Mapping[str, str] | None) -> ModelSource:
    """The model that a sweep file's first keys describe, at these revisions of any parts from the Hub."""
    parts = header.base_model, header.vae, header.variant, header.prediction_type, header.image_encoder
    return read_model(header.model, *parts, revisions)


def with_a_number_of_trials(file: SweepFile) -> SweepFile:
    """Turns `trials: auto` into a number, since Tune's searchers can't tell when nothing is left to gain."""
    return replace(file, search=file.search.model_copy(update={"trials": file.search.most_trials}))


def _sets_a_length(key: str) -> bool:
    return key.startswith("search.") and key.endswith(("images", "every"))


def _with_upload_hint(problem: Problem) -> Problem:
    """In a Ray job, adds the likely cause to a problem about a missing file."""
    is_about_a_missing_file = "doesn't exist" in problem.message or "holds no images" in problem.message
    if not (in_job() and is_about_a_missing_file):
        return problem
    hint = (
        "A job's upload leaves out whatever .gitignore or .rayignore lists: "
        "unlist it, or give an absolute path on shared storage."
    )
    return problem._replace(message=f"{problem.message} {hint}")
