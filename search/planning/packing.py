"""What keeps trials from sharing a worker's passes, under resources.trials_per_worker."""

from collections.abc import Iterator

from search.sweep_file.reader import SweepFile
from trainable.errors import Problem
from trainable.models.source import ModelSource


def packing_problems(file: SweepFile, model: ModelSource) -> Iterator[Problem]:
    resources, recipes = file.resources, file.recipes_by("lora_variant")
    if (together := resources.trials_per_worker) == 1:
        return
    obstacles = {
        f"method: {file.train.method}": not file.train.has_rank,
        **{f"lora_variant: {each.lora_variant}": each.has_rank and not each.method_spec.has_bypass for each in recipes},
        "lora_dropout": any(file.values_of("lora_dropout")),
        "train_text_encoder": any(file.values_of("train_text_encoder")),
        "a search over gradient_checkpointing": len(set(file.values_of("gradient_checkpointing"))) > 1,
        "resources.workers_per_trial": resources.workers_per_trial > 1,
        "resources.compile": resources.compile,
        f"a {model.family.title} model": not model.family.keeps_rows_apart,
    }
    for name in (name for name, is_there in obstacles.items() if is_there):
        yield Problem(f"trials can't share a worker with {name}. Set this to 1.", "resources.trials_per_worker")
    if (resources.concurrent_trials or 0) % together:
        yield Problem(f"must be a multiple of resources.trials_per_worker, {together}.", "resources.concurrent_trials")
