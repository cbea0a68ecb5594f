"""Whether a recipe from `init` gives as good an adapter the way that kohya trains, once `export` has converted it.

python -m benchmarks.carried_rate DIR

Each recipe is exported as kohya's config and imported again, which gives it kohya's start and layers. All are then
trained here, on the bundled model, and measured by the share of right pictures.
"""

import sys
from pathlib import Path

import torch

from benchmarks.world.jobs import CAT
from benchmarks.world.sweeping import CHOOSING_SEEDS, Truth, write_job
from search.output.recipe_export import export_recipe
from search.store.files import Store
from search.store.manifest import manifest_of
from search.store.records import Record
from search.store.results import Results
from search.trainers.imports import as_sweep, read_job
from trainable.formats.tensor_files import save_tensors
from trainable.training.step import step_alone

IMAGES = 400
RECIPES = ((1e-3, 4, "all"), (1e-3, 16, "all"), (4e-4, 64, "all"))


def trained(truth, recipe):
    with truth.warm.training(recipe) as (adapter, trainer):
        for start in range(0, IMAGES, recipe.batch_size):
            step_alone(trainer, range(start, start + recipe.batch_size))
        return {name: weight.clone() for name, weight in adapter.export().items()}


def main(root):
    write_job(root, CAT)
    truth = Truth(root, CAT)
    results = Results(Store(root / "exports"), manifest_of(truth.plan), {})
    for trial, (rate, rank, targets) in enumerate(RECIPES):
        ours = truth.plan.recipe_with({"learning_rate": rate, "lora_rank": rank, "lora_targets": targets})
        record, weights = Record(trial=trial, recipe=ours), trained(truth, ours)
        save_tensors(results.weights(record), weights)
        [config, _], _ = export_recipe(results, record, "kohya-config", root / f"{trial}.toml")
        converted = as_sweep(read_job([config])).train
        as_it_is = ours.model_copy(update={"lora_init": converted.lora_init, "lora_targets": converted.lora_targets})
        shares = [truth.share_right(ours, weights, 1, CHOOSING_SEEDS)]
        shares += [truth.share_right(each, trained(truth, each), 1, CHOOSING_SEEDS) for each in (converted, as_it_is)]
        print(
            f"rank {rank}: here {shares[0]:.0%}, converted {shares[1]:.0%}, not converted {shares[2]:.0%}", flush=True
        )


if __name__ == "__main__":
    torch.set_num_threads(1)
    Path(sys.argv[1]).mkdir(parents=True)
    main(Path(sys.argv[1]).resolve())
