"""What keeps trials from sharing a worker's passes, under resources.trials_per_worker."""

from collections.abc import Iterator

from search.sweep_file.reader import SweepFile
from trainable.errors import Problem
from trainable.models.source import ModelSource


def packing_problems(file: SweepFile, model: ModelSource) -> Iterator[Problem]:
    together = file.resources.trials_per_worker
    if together == 1:
        return
    for obstacle in dict.fromkeys(_obstacles(file, model)):
        yield Problem(f"trials can't share a worker with {obstacle}. Set this to 1.", "resources.trials_per_worker")
    if (file.resources.concurrent_trials or 0) % together:
        yield Problem(f"must be a multiple of resources.trials_per_worker, {together}.", "resources.concurrent_trials")


def _obstacles(file: SweepFile, model: ModelSource) -> Iterator[str]:
    """Names each thing in the file that makes a trial need the model to itself."""
    if not file.train.has_rank:
        yield f"method: {file.train.method}"
    for recipe in file.recipes_by("lora_variant"):
        if recipe.has_rank and not recipe.method_spec.has_bypass:
            yield f"lora_variant: {recipe.lora_variant}"
    for key in ("lora_dropout", "train_text_encoder"):
        if any(file.values_of(key)):
            yield key
    if len(set(file.values_of("gradient_checkpointing"))) > 1:
        yield "a search over gradient_checkpointing"
    if file.resources.workers_per_trial > 1:
        yield "resources.workers_per_trial"
    if file.resources.compile:
        yield "resources.compile"
    if not model.family.keeps_rows_apart:
        yield f"a {model.family.title} model"
