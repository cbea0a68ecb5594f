"""From a sweep file to a plan: everything that can be checked before a process is started or a weight is loaded."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from search import places
from search.records import read_manifest
from search.sweepfile import rules
from search.sweepfile.reader import BUNDLED, SweepFile, find_sweep_file, read_sweep_file
from trainable.config import Budget
from trainable.data.dataset import Dataset, read_dataset
from trainable.data.images import DIGITS
from trainable.errors import InputError, Problem
from trainable.jobs import Setup
from trainable.model_source import ModelSource, read_model


@dataclass(frozen=True)
class Plan:
    file: SweepFile  # with absolute paths
    model: ModelSource
    dataset: Dataset
    budget: Budget
    folder: Path

    @property
    def trials(self) -> int:
        return self.file.search.trials if self.file.space else 1

    @property
    def setup(self) -> Setup:
        return Setup(
            self.model, self.dataset, self.file.train, self.budget, self.file.search.seed, self.folder.parent / "cache"
        )


def make_plan(space: str, overrides: Sequence[str], results: Path) -> Plan:
    return plan_from(_with_absolute_paths(read_sweep_file(find_sweep_file(space), overrides)), results)


def plan_from(file: SweepFile, results: Path) -> Plan:
    """Raises one InputError with every mistake that can be found."""
    problems = [*file.document.problems, *rules.recipe_problems(file)]
    header, folder = file.header, results / file.header.name
    unread = {problem.key for problem in problems}
    model = dataset = None
    try:
        if "model" not in unread:
            model = read_model(header.model, header.base_model, header.vae, header.variant)
            problems += [*rules.family_problems(file, model.family), *rules.target_problems(file, model)]
        if model and not any(key.startswith("data") for key in unread):
            dataset = read_dataset(file.data, model, file.search.seed, skip=(results,))
            problems += rules.caption_problems(file, dataset)
    except InputError as error:
        problems += error.problems
    manifest = read_manifest(folder)
    budget = _budget(file, len(dataset.training) if dataset else 10**6, manifest.budget if manifest else None)
    if not any(key.startswith("search.") and key.endswith(("images", "every")) for key in unread):
        problems += rules.budget_problems(file, budget)
    if problems or not (model and dataset):
        raise file.document.located(map(_with_upload_hint, problems))
    return Plan(file, model, dataset, budget, folder)


def _budget(file: SweepFile, images: int, stored: Budget | None) -> Budget:
    """A default, once a sweep has started on it, stays: otherwise a wider space could move the rungs."""
    search, batch = file.search, max(file.values_of("batch_size"))
    shortest = max(batch, *file.values_of("warmup_images"))
    most = (
        search.max_images
        or (stored and stored.max_images)
        or max(min(max(80 * images, 800), 12_800), 16 * batch, 4 * shortest)
    )
    # Two rungs, with the first long enough to tell trials apart. A single recipe needs none.
    rung = most / (search.reduction_factor**2 if file.space else 4)
    least = (
        search.min_images or (stored and stored.min_images) or min(most, math.ceil(max(rung, shortest) / batch) * batch)
    )
    every = search.validate_every or (stored and stored.validate_every) or least * math.ceil(most / least / 4)
    return Budget(
        max_images=most,
        min_images=least,
        reduction_factor=search.reduction_factor,
        validate_every=every,
        noise_levels=search.noise_levels,
    )


def _with_absolute_paths(file: SweepFile) -> SweepFile:
    def resolve(key: str, name: str | float | None, may_be_on_hub: bool = False) -> str | float | None:
        if not isinstance(name, str) or name.lower() == DIGITS:
            return name and DIGITS if isinstance(name, str) else name
        # A path typed on the command line, or in a bundled file, starts at the current folder.
        installed = file.document.path.parent == BUNDLED and BUNDLED.name == "bundled"
        start = Path.cwd() if file.document.places.get(key) == "--set" or installed else file.document.path.parent
        try:
            typed = Path(name.replace("\\", "/")).expanduser()
            path = (start / typed).resolve()
            on_hub = may_be_on_hub and not (
                path.exists() or typed.is_absolute() or name.startswith(".") or typed.suffix == ".safetensors"
            )
        except (OSError, RuntimeError) as error:
            raise file.document.located([Problem(f"isn't a usable path ({error}).", key)]) from None
        return name.removeprefix("https://huggingface.co/").rstrip("/") if on_hub else str(path)

    header = {key: resolve(key, getattr(file.header, key), True) for key in ("model", "base_model", "vae")}
    data = {key: resolve(f"data.{key}", getattr(file.data, key)) for key in ("path", "validation", "class_path")}
    return replace(file, header=file.header.model_copy(update=header), data=file.data.model_copy(update=data))


def _with_upload_hint(problem: Problem) -> Problem:
    if not places.in_job() or not ("doesn't exist" in problem.message or "holds no images" in problem.message):
        return problem
    hint = (
        "A job's upload leaves out whatever .gitignore or .rayignore lists: "
        "unlist it, or give an absolute path on shared storage."
    )
    return problem._replace(message=f"{problem.message} {hint}")
