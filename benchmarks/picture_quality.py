"""Whether a sweep hands over good pictures, in the drawn world, where a picture's rightness can be computed.

python -m benchmarks.picture_quality DIR design|unseen [--processes N] [--minutes M]

For each job, sweeps from `init`'s file with only `samples` edited, under each objective and on three seeds, beside a
dense grid. They run in this process, on a GPU if there is one, with no Ray or MLflow. DIR keeps each result, so the
same command carries on.
"""

import argparse
import contextlib
import json
import multiprocessing
import time
from itertools import product
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace

import torch
from ruamel.yaml import YAML

from benchmarks.world.jobs import DESIGN, JOBS, UNSEEN
from search.config.reader import read_sweep_file
from search.config.starter_file import write_sweep_file
from search.driver import make_plan, train_and_judge
from search.runner.in_process import uses_gpu
from search.runner.sweep import Sweep
from search.store.resume import open_results
from tests.support.in_process import searching_here
from trainable.formats.tensor_files import load_tensors
from trainable.messages import Sampling
from trainable.methods import attached
from trainable.training.step import step_alone
from trainable.training.warm_model import WarmModel

SEEDS, OBJECTIVES = range(3), ("pictures", "loss")
SAMPLING = Sampling(steps=8, guidance_scale=2.5)
PICTURES = 48
CHOOSING_SEEDS, REPORTING_SEEDS = range(1000, 1000 + PICTURES), range(2000, 2000 + PICTURES)  # no sweep draws these
GRID_RATES = (5e-4, 1e-3, 2e-3, 4e-3, 8e-3)
GRID_RANKS = (4, 16, 64)
GRID_TARGETS = ("all", "all-linear", "attention+ff", "attention")
GRID_STRENGTHS = (1, 1.3)
UNHEARD = SimpleNamespace(say=lambda _: None, changed=lambda _: None, advance=lambda _: None)


def write_job(root, job):
    path = root / f"{job.name}.yaml"
    if not path.exists():
        job.write_photos(root / job.name)
        write_sweep_file("builtin:toybox", root / job.name, job.prompt, None, None, path)
        content = YAML().load(path)
        content["samples"] = {"prompts": job.sample_prompts, "steps": 8, "guidance_scale": SAMPLING.guidance_scale}
        YAML().dump(content, path)


def plan_of(root, job, *overrides):
    return make_plan(read_sweep_file(root / f"{job.name}.yaml", overrides), root / "results")


def true_quality(job, cache, seeds):
    """The share of pictures that show the job's subject or style where the prompt asks."""
    prompts = job.sample_prompts * (len(seeds) // len(job.sample_prompts))
    return fmean(map(job.is_right, cache.draw(prompts, seeds, 32, SAMPLING), prompts))


def true_quality_of(job, cache, recipe, weights, strength, seeds=REPORTING_SEEDS):
    with attached(cache.model, recipe) as adapter:
        adapter.load(recipe.method_spec.at_strength(weights, strength))
        return true_quality(job, cache, seeds)


def sweep(root, job, objective, seed):
    # Samples at the end would add to the loss objective's time, and nothing to its choice.
    unsampled = ["samples.count=0"] * (objective == "loss")
    name = f"name={job.name}-{objective}-{seed}"
    plan = plan_of(root, job, name, f"search.objective={objective}", f"search.seed={seed}", *unsampled)
    running, started = Sweep(plan, open_results(plan), UNHEARD), time.perf_counter()
    train_and_judge(running, searching_here)
    seconds, results = time.perf_counter() - started, running.results
    cache, winner = (
        WarmModel(plan_of(root, job, "search.objective=loss").setup, uses_gpu(plan)).cache,
        running.verdict.winner,
    )
    outcome = {
        role: true_quality_of(job, cache, each.recipe, load_tensors(results.weights(each))[0], each.strength)
        for role, each in (("winner", winner.first), ("baseline", results.records[0]))
    }
    judging = (
        sum(each.validation_seconds for each in running.records)
        + seconds
        - sum(each.seconds for each in running.records)
    )
    recipe = winner.first.recipe.essentials() | {"strength": winner.first.strength, "images": winner.first.best.images}
    return outcome | {"seconds": seconds, "not_training": judging / seconds, "recipe": recipe}


def grid(root, job, targets, rank):
    """The best point of this part of the grid, by the truth. It is then measured anew, or luck would flatter it."""
    plan, best = plan_of(root, job, "search.objective=loss"), (-1,)
    warm, length = WarmModel(plan.setup, uses_gpu(plan)), plan.budget.max_images
    warm.model.parks = True
    for rate in GRID_RATES:
        recipe = plan.recipe_with({"learning_rate": rate, "lora_rank": rank, "lora_targets": targets})
        checkpoints = {}
        with warm.training(recipe) as (adapter, trainer):
            for start in range(0, length, recipe.batch_size):
                step_alone(trainer, range(start, end := start + recipe.batch_size))
                if end * 3 // length > start * 3 // length:
                    checkpoints[end] = {name: weight.clone() for name, weight in adapter.export().items()}
        for (images, weights), strength in product(checkpoints.items(), GRID_STRENGTHS):
            quality = true_quality_of(job, warm.cache, recipe, weights, strength, CHOOSING_SEEDS)
            best = max(best, (quality, images, rate, strength, recipe, weights), key=lambda point: point[0])
    chosen_at, images, rate, strength, recipe, weights = best
    point = {"rate": rate, "images": images, "strength": strength}
    return {"chosen_at": chosen_at, "quality": true_quality_of(job, warm.cache, recipe, weights, strength)} | point


def result_file(root, task):
    return root / "measured" / f"{'-'.join(map(str, task))}.json"


def measure(root, task):
    torch.set_num_threads(1)
    kind, job, *arguments = task
    outcome = {"sweep": sweep, "grid": grid}[kind](root, JOBS[job], *arguments)
    result_file(root, task).write_text(json.dumps(outcome))
    print(*task, outcome, flush=True)


def measured(root, *start):
    return [json.loads(path.read_text()) for path in sorted((root / "measured").glob(f"{'-'.join(start)}-*.json"))]


def report(root, jobs):
    shares = {objective: [] for objective in OBJECTIVES}
    for job in jobs:
        parts = measured(root, "grid", job.name)
        best = max(parts, key=lambda part: part["chosen_at"])["quality"] if parts else 1
        bar = f"the best of {len(parts) * len(GRID_RATES)} recipes has {best:.0%}" if parts else "with no grid, of 100%"
        print(f"{job.name}: {bar}")
        for objective in OBJECTIVES:
            if runs := measured(root, "sweep", job.name, objective):
                shares[objective].append(fmean(run["winner"] for run in runs) / best)
                winners, baselines = (" ".join(f"{run[role]:.0%}" for run in runs) for role in ("winner", "baseline"))
                seconds, judging = (fmean(run[key] for run in runs) for key in ("seconds", "not_training"))
                print(f"  {objective}: {winners}; baselines {baselines}; {seconds:.0f} s, {judging:.0%} not training")
    for objective, values in shares.items():
        print(f"{objective}: {fmean(values):.0%} of the best, over {len(values)} jobs" if values else "")


def main(root, jobs, processes, minutes):
    (root / "measured").mkdir(parents=True, exist_ok=True)
    for job in jobs:
        write_job(root, job)
    tasks = [("sweep", job.name, objective, seed) for objective in OBJECTIVES for seed in SEEDS for job in jobs]
    tasks += [("grid", job.name, targets, rank) for targets in GRID_TARGETS for rank in GRID_RANKS for job in jobs]
    tasks.sort(key=lambda task: ("pictures" not in task, "all" not in task))  # what matters most, should time run out
    deadline = time.monotonic() + 60 * minutes
    with (
        multiprocessing.get_context("spawn").Pool(processes) as pool,
        contextlib.suppress(multiprocessing.TimeoutError),
    ):
        for pending in [
            pool.apply_async(measure, (root, task)) for task in tasks if not result_file(root, task).exists()
        ]:
            pending.get(max(0, deadline - time.monotonic()))
    report(root, jobs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("jobs", choices=["design", "unseen"])
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--minutes", type=float, default=1e4)
    given = parser.parse_args()
    main(given.folder.resolve(), DESIGN if given.jobs == "design" else UNSEEN, given.processes, given.minutes)
