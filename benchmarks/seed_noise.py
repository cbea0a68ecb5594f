"""How often the verdict calls one run clearly better than another of the same recipe, on another seed.

python -m benchmarks.seed_noise record    trains the runs that the table lacks
python -m benchmarks.seed_noise           judges every pair in it
"""

import json
import sys
import tempfile
from collections import defaultdict
from itertools import combinations, product
from pathlib import Path

import torch

from benchmarks.curves import TABLES, photo_crops, read
from benchmarks.world.jobs import JOBS
from benchmarks.world.sweeping import plan_of, write_job
from search.driver import make_plan
from search.store.records import Record
from search.sweep_file.reader import find_sweep_file, read_sweep_file
from search.verdict.contender import Contender
from tests.support.plans import finish
from trainable.config import Recipe
from trainable.runtime.worker import Worker

CHOSEN_ON = ("digits", "cat")  # the jobs on which the allowance for the seed was chosen
CHECKED_ON = ("bunny", "fish", "ghost", "cyanotype", "photos")
SEEDS = range(1, 6)
RECIPES = {  # gentle, good, and near the edge
    "ddpm": [(1e-4, 4, "attention"), (2e-3, 16, "attention"), (3e-3, 64, "attention")],
    "sd": [(1e-4, 4, "attention"), (1e-3, 16, "all"), (4e-3, 16, "all")],
}


def plan_for(root, job):
    if job in JOBS:
        write_job(root, JOBS[job])
        return plan_of(root, JOBS[job], "data.validation=3", "search.max_images=512")
    photos = [f"data.path={photo_crops(root / 'photos')}"] if job == "photos" else []
    return make_plan(read_sweep_file(find_sweep_file("digits"), photos), root / "results")


def record_runs(root, job):
    runs = list(product(range(3), SEEDS))[sum(run["job"] == job for run in read("seeds")) :]
    plan = plan_for(root, job)
    worker = Worker(plan.setup, use_gpu=False)
    for number, seed in runs:
        rate, rank, targets = RECIPES[plan.model.family.name][number]
        recipe = plan.recipe_with({"learning_rate": rate, "lora_rank": rank, "lora_targets": targets, "seed": seed})
        progress = finish(worker, recipe, root / f"{job}-{number}-{seed}")
        bests = (progress.best, min(progress.evaluations, key=lambda each: each.score, default=None))
        progress.evaluations = [each for each in progress.evaluations if each in bests]
        kept = progress.model_dump_json(
            include={"status", "base_losses", "evaluations", "kept_images", "rounds", "checkpoint_round"}
        )
        run = json.loads(kept, parse_float=lambda text: float(f"{float(text):.5g}"))
        run |= {"job": job, "recipe": number, "held_out": len(plan.dataset.validation)}
        with (TABLES / "seeds.jsonl").open("a") as table:
            table.write(json.dumps(run, separators=(",", ":")) + "\n")


def groups(jobs):
    """The completed runs of each recipe on each job, as each objective sees them."""
    found = defaultdict(list)
    for run in read("seeds"):
        if run["job"] in jobs and run["status"] == "completed":
            record = Record(**run | {"trial": 0, "recipe": Recipe()})
            lowest = min(record.evaluations, key=lambda each: each.score)
            key = run["job"], run["recipe"], run["held_out"]
            found["loss", *key].append(
                record.model_copy(update={"checkpoint_round": None, "kept_images": lowest.images})
            )
            if record.checkpoint_round:
                found["pictures", *key].append(record)
    return found


def clear_calls(jobs):
    """By objective, for each pair of runs, whether either is called clearly better."""
    calls = defaultdict(list)
    for (objective, _, _, held_out), runs in groups(jobs).items():
        for one, other in combinations((Contender(run, held_out) for run in runs), 2):
            calls[objective].append(one.clearly_beats(other) or other.clearly_beats(one))
    return calls


def main():
    for name, jobs in (("chosen on", CHOSEN_ON), ("checked on", CHECKED_ON)):
        for objective, calls in clear_calls(jobs).items():
            print(f"{name} {', '.join(jobs)}, by {objective}: {sum(calls)} of {len(calls)} pairs")


if __name__ == "__main__":
    if sys.argv[1:] == ["record"]:
        torch.set_num_threads(1)
        with tempfile.TemporaryDirectory() as scratch:
            for each in (*CHOSEN_ON, *CHECKED_ON):
                record_runs(Path(scratch), each)
    else:
        main()
