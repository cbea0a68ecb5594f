"""Whether a sweep hands over good pictures and says true things of them, in the drawn world.

python -m benchmarks.picture_quality DIR design|unseen|JOB... [--seeds N]

For each job it has `diffsweep run` sweep `init`'s file, with only `samples` edited, on one slot and three seeds. Then
it finds the truly best checkpoint of those sweeps and of a grid. DIR keeps each result, so the same command carries on.
"""

import argparse
import json
import multiprocessing
import subprocess
import sys
from itertools import product
from pathlib import Path
from statistics import fmean

import torch
from ruamel.yaml import YAML

from benchmarks.world.jobs import DESIGN, JOBS, UNSEEN
from search.driver import make_plan
from search.planning.starter_file import write_sweep_file
from search.store.files import Store
from search.store.results import Results
from search.strategy.work import Work
from search.sweep_file.reader import read_sweep_file
from search.verdict.decision import decide
from tests.support.isolation import isolate
from trainable.formats.tensor_files import load_tensors
from trainable.messages import Sampling
from trainable.methods import attached
from trainable.training.step import step_alone
from trainable.training.warm_model import WarmModel

SAMPLING = Sampling(steps=8, guidance_scale=2.5)
# No sweep draws these. The best of many is chosen on the first two, and then measured anew, or luck would flatter it.
SCREENING_SEEDS, CHOOSING_SEEDS, REPORTING_SEEDS = range(1000, 1016), range(1100, 1148), range(2000, 2096)
SHORTLIST = 3
GRID_RATES, GRID_RANKS, GRID_STRENGTHS = (2.5e-4, 5e-4, 1e-3, 2e-3), (16, 64), (1, 1.3)
FAR_WORSE = 0.3


def write_job(root, job):
    if not (root / f"{job.name}.yaml").exists():
        job.write_photos(root / job.name)
        write_inits_file(root, job, "builtin:toybox")


def write_inits_file(root, job, model):
    """`init`'s file for the job's folder, with only `samples` edited."""
    path = root / f"{job.name}.yaml"
    write_sweep_file(model, root / job.name, job.prompt, None, None, path)
    content = YAML().load(path)
    content["samples"] = {
        "prompts": job.sample_prompts,
        "steps": SAMPLING.steps,
        "guidance_scale": SAMPLING.guidance_scale,
    }
    YAML().dump(content, path)


def plan_of(root, job, *overrides):
    return make_plan(read_sweep_file(root / f"{job.name}.yaml", overrides), root / "results")


class Truth:
    """Says what share of an adapter's pictures show the job's subject or style where the prompt asks."""

    def __init__(self, root, job):
        self.job, self.plan = job, plan_of(root, job, "search.objective=loss", "data.validation=0")
        self.warm = WarmModel(self.plan.setup, torch.cuda.is_available())
        self.warm.model.parks = True

    def share_right(self, recipe, weights, strength, seeds=REPORTING_SEEDS):
        prompts = self.job.sample_prompts * (len(seeds) // len(self.job.sample_prompts))
        with attached(self.warm.model, recipe) as adapter:
            adapter.load(recipe.method_spec.at_strength(weights, strength))
            return fmean(map(self.job.is_right, self.warm.cache.draw(prompts, seeds, 32, SAMPLING), prompts))

    def best_of(self, adapters):
        """The share of the best of these, each a recipe, weights and a strength, and what it was chosen with."""
        screened = sorted(adapters, key=lambda adapter: -self.share_right(*adapter, SCREENING_SEEDS))[:SHORTLIST]
        shares = [self.share_right(*adapter, CHOOSING_SEEDS) for adapter in screened]
        return {"chosen_at": max(shares), "share": self.share_right(*screened[shares.index(max(shares))])}


def run_sweep(root, name, seed):
    flags = ["--set", f"name={name}-{seed}", "--set", f"search.seed={seed}", "--results", "results"]
    flags += ["--set", "resources.concurrent_trials=1", "--set", "resources.cpus_per_worker=1"]
    with (root / f"{name}-{seed}.log").open("a") as log:
        subprocess.run(
            [sys.executable, "-m", "search", "run", f"{name}.yaml", *flags], cwd=root, stdout=log, check=True
        )


def work_of(root, job, seed):
    """A sweep's work in full trainings, what `check` foretold, and its race's share of one trial's work."""
    results = Results.open(Store(root / "results" / f"{job.name}-{seed}"))
    records = results.records.values()
    sets = sum(len(judged) for record in records for name, judged in record.rounds.items() if "final" in name)
    work = Work(plan_of(root, job, f"name={job.name}-{seed}", f"search.seed={seed}"))
    race_of_a_trial = sets / results.manifest.race.sets
    training = sum(work.up_to(record.images_seen) for record in records)
    return {
        "trainings": (training + race_of_a_trial * work.final_round) / work.full_training,
        "foretold": work.likely_trainings,
        "race_of_a_trial": race_of_a_trial,
    }


def measure_sweep(root, job, seed):
    """The truth about a sweep's winner, its rivals in the final round, and its best checkpoint."""
    truth, results = Truth(root, job), Results.open(Store(root / "results" / f"{job.name}-{seed}"))
    verdict = decide(results)

    def adapter(record, images, strength=1):
        return record.recipe, load_tensors(results.store.file(record.weights_at(images).file))[0], strength

    def as_exported(contender):
        return adapter(contender.first, contender.first.weights.images, contender.first.strength)

    winner = verdict.winner
    rivals = [
        {
            "is_baseline": other.trial == 0,
            "share": truth.share_right(*as_exported(other)),
            "is_called_worse": winner.clearly_beats(other) and winner.beats_the_base_model,
            "is_undecided": other in verdict.undecided,
        }
        for other in verdict.others
        if other.first.final
    ]
    checkpoints = [
        adapter(record, images)
        for record in results.records.values()
        for images in record.saved
        if record.value is not None
    ]
    return work_of(root, job, seed) | {
        "winner": truth.share_right(*as_exported(winner)),
        "quality": winner.value,
        "rivals": rivals,
        "best": truth.best_of(checkpoints),
        "is_an_earlier_checkpoint": winner.first.weights.images != winner.first.images_seen,
        "strength": winner.first.strength,
        "seconds": results.manifest.seconds,
    }


def measure_grid(root, job, rank):
    """The best point of one rank's grid, and what averaging a run's last two checkpoints gains on the better one."""
    truth, adapters, gains = Truth(root, job), [], []
    length = truth.plan.budget.max_images
    for rate in GRID_RATES:
        recipe = truth.plan.recipe_with({"learning_rate": rate, "lora_rank": rank, "lora_targets": "all"})
        checkpoints = []
        with truth.warm.training(recipe) as (adapter, trainer):
            for start in range(0, length, recipe.batch_size):
                step_alone(trainer, range(start, end := start + recipe.batch_size))
                if end * 3 // length > start * 3 // length:
                    checkpoints.append({name: weight.clone() for name, weight in adapter.export().items()})
        adapters += [(recipe, weights, strength) for weights, strength in product(checkpoints, GRID_STRENGTHS)]
        average = {name: (weight + checkpoints[-2][name]) / 2 for name, weight in checkpoints[-1].items()}
        *of_both, of_average = (
            truth.share_right(recipe, each, 1, SCREENING_SEEDS) for each in (*checkpoints[-2:], average)
        )
        gains.append([of_average - max(of_both), of_average - fmean(of_both)])
    return {"best": truth.best_of(adapters), "gains_of_averaging": gains}


def result_file(root, kind, job, number):
    return root / "measured" / f"{kind}-{job.name}-{number}.json"


def measure(root, kind, job, number):
    torch.set_num_threads(1)
    outcome = {"sweep": measure_sweep, "grid": measure_grid}[kind](root, job, number)
    result_file(root, kind, job, number).write_text(json.dumps(outcome))


def measured(root, kind, job):
    return [json.loads(path.read_text()) for path in sorted((root / "measured").glob(f"{kind}-{job.name}-*.json"))]


def report(root, jobs):
    sweeps, ratios, gains = [], [], []
    for job in jobs:
        runs, grids = measured(root, "sweep", job), measured(root, "grid", job)
        best = max((part["best"] for part in runs + grids), key=lambda best: best["chosen_at"])["share"]
        best = max(best, *(run["winner"] for run in runs))
        winners = ", ".join(f"{run['winner']:.0%} (quality {run['quality']:.2f})" for run in runs)
        baselines = ", ".join(
            f"{rival['share']:.0%}" for run in runs for rival in run["rivals"] if rival["is_baseline"]
        )
        print(f"{job.name}: the best known has {best:.0%}; winners {winners}; baselines {baselines}")
        sweeps, ratios = sweeps + runs, ratios + [run["winner"] / best for run in runs]
        gains += [gain for grid in grids for gain in grid["gains_of_averaging"]]
    print(f"The winner has {fmean(ratios):.0%} of the best on average, and {min(ratios):.0%} at the least.")

    pairs = [rival | {"lead": run["winner"] - rival["share"]} for run in sweeps for rival in run["rivals"]]
    far_ahead = [pair["is_called_worse"] for pair in pairs if pair["is_baseline"] and pair["lead"] >= FAR_WORSE]
    claims = [pair["lead"] <= 0 for pair in pairs if pair["is_called_worse"]]
    undecided = [pair["lead"] for pair in pairs if pair["is_undecided"]]
    print(f"Called clearly better than a baseline that is 30 points worse: {sum(far_ahead)} of {len(far_ahead)}.")
    print(f"False claims of clearly better: {sum(claims)} of {len(claims)}.")
    print(f"Undecided rivals: {len(undecided)}, of which {sum(lead >= FAR_WORSE for lead in undecided)} are far worse.")
    print(f"An earlier checkpoint won {sum(run['is_an_earlier_checkpoint'] for run in sweeps)} of {len(sweeps)}.")
    print(f"Another strength won {sum(run['strength'] != 1 for run in sweeps)}.")
    race, seconds = (fmean(run[key] for run in sweeps) for key in ("race_of_a_trial", "seconds"))
    print(f"A sweep takes {seconds:.0f} s, and its race the work of {race:.2f} trials.")
    trainings = [run["trainings"] for run in sweeps]
    as_foretold = sum(run["foretold"][0] <= run["trainings"] <= run["foretold"][1] for run in sweeps)
    print(f"All its work is {fmean(trainings):.1f} full trainings, from {min(trainings):.1f} to {max(trainings):.1f}.")
    print(f"That is within `check`'s range in {as_foretold} of {len(sweeps)}.")
    if gains:
        on_the_better, on_their_mean = map(fmean, zip(*gains, strict=True))
        print(f"An average of two gains {on_the_better:+.0%} on the better, and {on_their_mean:+.0%} on their mean.")


def main(root, jobs, seeds, ranks):
    (root / "measured").mkdir(parents=True, exist_ok=True)
    for job in jobs:
        write_job(root, job)
    tasks = [("sweep", job, seed) for seed in range(seeds) for job in jobs]
    tasks = [
        task
        for task in tasks + [("grid", job, rank) for rank in ranks for job in jobs]
        if not result_file(root, *task).exists()
    ]
    with multiprocessing.get_context("spawn").Pool() as pool:
        pool.starmap(run_sweep, [(root, job.name, seed) for kind, job, seed in tasks if kind == "sweep"], chunksize=1)
        pool.starmap(measure, [(root, *task) for task in tasks], chunksize=1)
    report(root, jobs)


if __name__ == "__main__":
    isolate()
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("jobs", nargs="+", choices=["design", "unseen", *JOBS])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--ranks", type=int, nargs="*", default=GRID_RANKS, help="of the grid")
    given = parser.parse_args()
    groups = {"design": DESIGN, "unseen": UNSEEN} | {name: [job] for name, job in JOBS.items()}
    main(given.folder.resolve(), [job for name in given.jobs for job in groups[name]], given.seeds, given.ranks)
