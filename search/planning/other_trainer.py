"""How a plan differs where another trainer saves the checkpoints, and draws their samples."""

from collections.abc import Iterator
from dataclasses import replace

from search.planning.checkpoint_source import CheckpointSource
from search.sweep_file.command_words import placeholders_in
from search.sweep_file.reader import SweepFile
from trainable.config import Budget
from trainable.errors import Problem
from trainable.models.source import ModelSource


def with_the_trainers_samples(file: SweepFile) -> SweepFile:
    """Sets `samples.count` to one a prompt, unless the trainer's command is handed prompts of ours."""
    if placeholders_in(file.trainer.command or "") & {"config", "prompts"}:
        return file
    return replace(file, samples=file.samples.model_copy(update={"count": len(file.samples.prompts) or None}))


def without_a_model(file: SweepFile) -> SweepFile:
    """Forgives a missing or wrong `model`, and drops `samples.model`, for a plan that loads neither."""
    problems = [problem for problem in file.document.problems if problem.key != "model"]
    return replace(
        file,
        document=replace(file.document, problems=problems),
        samples=file.samples.model_copy(update={"model": None}),
    )


def trainer_problems(file: SweepFile, source: CheckpointSource, model: ModelSource) -> Iterator[Problem]:
    """Finds whatever in the file can't work with the source of its checkpoints."""
    if not source.brings_samples:
        for key in file.trainer.model_dump(exclude_none=True):
            yield Problem("only applies to trainer.command. Remove it.", f"trainer.{key}")
        return
    if model.starts_from_a_picture:
        yield Problem("can't sweep a model that starts from a picture. Remove it, to train here.", "trainer.command")
    elif not file.samples.prompts:
        which = "for the trainer to draw" if source.trains else "that the trainer draws, in its order"
        yield Problem(f"is required. List the prompts {which}, or name their file.", "samples.prompts")
    elif not file.objective.by_pictures:
        yield Problem("must be pictures, since another trainer measures no score.", "search.objective")
    if not file.train.has_rank:
        yield Problem("must be lora for trainer.command.", "train.method")
    for key in ("workers_per_trial", "trials_per_worker"):
        if getattr(file.resources, key) > 1:
            yield Problem("must be 1 for trainer.command. Remove it.", f"resources.{key}")
    if file.search.first_look:
        yield Problem("doesn't apply to trainer.command, whose checkpoints are evenly spaced.", "search.first_look")


def evenly_spaced(budget: Budget) -> Budget:
    """Rounds a budget so that its checkpoints come at one interval, which is all that a trainer can be asked for."""
    count = max(1, round(budget.max_images / min(budget.validate_every, budget.min_images)))
    interval = round(budget.max_images / count)
    spacing = {
        "max_images": count * interval,
        "min_images": interval * min(count, max(1, round(budget.min_images / interval))),
        "validate_every": interval,
        "checkpoint_gap": interval,
        "first_look": 0,
    }
    return budget.model_copy(update=spacing)
