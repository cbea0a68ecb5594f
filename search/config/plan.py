"""From a sweep file to a plan: everything that can be checked before a process is started or a weight is loaded."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from search.config import rules
from search.config.clashes import clashes
from search.config.packing import packing_problems
from search.config.pictures import picture_problems, plan_pictures, sample_prompts
from search.config.ray_job import in_job
from search.config.reader import SweepFile
from search.config.space import Values, extremes, locate, size, values_at
from trainable.config import MAX_IMAGES, Budget, Recipe
from trainable.data.dataset import Dataset, read_dataset
from trainable.errors import InputError, Problem
from trainable.messages import Judging
from trainable.models.source import ModelSource, read_model
from trainable.training.setup import Setup

_USUAL_SAMPLES = 8


@dataclass(frozen=True)
class Settled:
    """What a sweep keeps once it has started, whatever a new one would be given."""

    budget: Budget | None = None
    revisions: dict[str, str] | None = None
    parts_lookalikes: bool = False  # whether its split pays no heed to near-duplicates


@dataclass(frozen=True)
class Plan:
    file: SweepFile  # with absolute paths
    model: ModelSource
    dataset: Dataset
    budget: Budget
    folder: Path
    judging: Judging | None  # None if the loss alone decides
    warnings: list[str]  # of what will be read in a way that its user may not expect
    settled: Settled
    earlier: tuple[Recipe, ...] = ()  # the best of each sweep in search.learn_from

    @property
    def trials(self) -> int:
        """How many a new sweep searches, the baseline included."""
        return self.trials_after([self.recipe_with({})])

    def trials_after(self, tried: Sequence[Recipe]) -> int:
        """How many the sweep will have searched in the end, if it has tried these."""
        space, search = self.file.space, self.file.search
        if not space:
            return 1
        places = (picks for recipe in tried if (picks := locate(space, dict(recipe))))
        used = {self.identity(self.recipe_with(values_at(space, picks))) for picks in places}
        room = len(tried) + size(space) - len(used & set(map(self.identity, tried)))
        return int(room if search.searcher == "grid" else min(room, search.trials))

    def recipe_with(self, values: Values) -> Recipe:
        return self.file.train.model_copy(update=values).resolved(self.file.search.seed)

    def identity(self, recipe: Recipe) -> str:
        return recipe.identity(extremes(self.file.space))

    @property
    def setup(self) -> Setup:
        file, cache = self.file, self.folder.parent / "cache"
        count = self.budget.pictures or file.samples.count or max(len(file.samples.prompts), _USUAL_SAMPLES)
        texts = (
            sample_prompts(file, self.dataset, count),
            file.samples.negative_prompt,
            any(file.values_of("caption_dropout")),
        )
        speed = file.resources.trials_per_worker, file.resources.compile
        return Setup(
            self.model, self.dataset, file.train, self.budget, file.search.seed, cache, self.judging, *texts, *speed
        )


def plan_from(file: SweepFile, results: Path, settled: Settled) -> Plan:
    """The file's paths are absolute. Raises one InputError with every mistake that can be found."""
    problems = [*file.document.problems, *rules.recipe_problems(file), *clashes(file), *rules.grid_problems(file)]
    header, folder = file.header, results / file.header.name
    unread = {problem.key for problem in problems}
    model = dataset = None
    warnings = list(file.document.warnings)
    try:
        if "model" not in unread:
            model = read_model(
                header.model,
                header.base_model,
                header.vae,
                header.variant,
                header.prediction_type,
                header.image_encoder,
                settled.revisions,
            )
            warnings += [*rules.distillation_warnings(model), *rules.tensor_warnings(model)]
            problems += [*rules.family_problems(file, model), *rules.target_problems(file, model)]
            problems += [*picture_problems(file, model), *packing_problems(file, model)]
        if model and not any(key.startswith("data") for key in unread):
            masked = any(file.values_of("masked_loss"))
            dataset = read_dataset(file.data, model, file.search.seed, (results,), masked, settled.parts_lookalikes)
            problems += rules.caption_problems(file, dataset)
            warnings += [*dataset.warnings, *rules.length_warnings(file, model, dataset)]
    except InputError as error:
        problems += error.problems
    budget = _budget(file, dataset, settled.budget)
    if not any(key.startswith("search.") and key.endswith(("images", "every")) for key in unread):
        problems += rules.budget_problems(file, budget)
    if problems or not (model and dataset):
        raise file.document.located(map(_with_upload_hint, problems))
    judging = None
    if file.search.objective != "loss":
        judging, budget = plan_pictures(file, model, dataset, budget)
    return Plan(file, model, dataset, budget, folder, judging, warnings, settled)


def _budget(file: SweepFile, dataset: Dataset | None, stored: Budget | None) -> Budget:
    """A default, once a sweep has started on it, stays: otherwise a wider space could move the rungs."""
    search, batch = file.search, max(file.values_of("batch_size"))
    most, least, every = search.max_images, search.min_images, search.validate_every
    images = len(dataset.training) if dataset else 10**6
    if search.epochs and dataset:
        most = most or min(MAX_IMAGES, math.ceil(search.epochs * dataset.epoch))
    if stored:
        most, least, every = most or stored.max_images, least or stored.min_images, every or stored.validate_every
    shortest = max(batch, *file.values_of("warmup_images"))
    most = most or max(min(max(80 * images, 800), 12_800), 16 * batch, 4 * shortest)
    shortest = max(shortest, file.slowest_to_warm_up(most).warmup_of(most))
    rungs = 2 if search.objective == "loss" else 1  # pictures are dear, and tell little very early
    first = most / (search.reduction_factor**rungs if file.space else 4)  # a single recipe has no rung
    least = least or min(most, math.ceil(max(first, shortest) / batch) * batch)
    every = every or least * math.ceil(most / least / 4)
    return Budget(
        max_images=most,
        min_images=least,
        reduction_factor=search.reduction_factor,
        validate_every=every,
        noise_levels=search.noise_levels,
        pictures=stored.pictures if stored else 0,
    )


def _with_upload_hint(problem: Problem) -> Problem:
    if not in_job() or not ("doesn't exist" in problem.message or "holds no images" in problem.message):
        return problem
    hint = (
        "A job's upload leaves out whatever .gitignore or .rayignore lists: "
        "unlist it, or give an absolute path on shared storage."
    )
    return problem._replace(message=f"{problem.message} {hint}")
