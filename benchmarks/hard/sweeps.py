"""What `init`'s sweep makes of the hard jobs: python -m benchmarks.hard.sweeps DIR [JOB]... --shapes FOLDER

Each job goes through `diffsweep run` on one slot, and once through `diffsweep train`. The best known adapter is the
truly best of all that those saved, and of a grid.
"""

import subprocess
import sys
from statistics import fmean

from benchmarks.hard.bench import Bench, copy_of, measured, train
from benchmarks.hard.jobs import UNSEEN, read_command_line
from search.store.files import Store
from search.store.results import Results
from search.strategy.work import Work
from search.verdict.decision import decide
from search.verdict.effects import untried_keys
from search.verdict.smallest_rank import smallest_rank
from tests.support.isolation import isolate
from trainable.formats.tensor_files import load_tensors
from trainable.runtime.judging import as_if_cut

GRID = [(4e-4, "tinted"), (8e-4, "tinted"), (1.6e-3, "tinted"), (8e-4, "ignored"), (8e-4, "learned")]
GRID_RANK = 64
SCREENING_SEEDS, SHORTLIST = range(900, 916), 3
FAR_AHEAD = 0.3


def run_the_command(root, command, job, name, seed):
    """Runs `diffsweep run` or `train` on a job's file, and returns the results."""
    edits = [f"name={name}", f"search.seed={seed}", "resources.concurrent_trials=1", "resources.cpus_per_worker=1"]
    flags = [word for edit in edits for word in ("--set", edit)]
    with (root / f"{name}.log").open("a") as log:
        arguments = [sys.executable, "-m", "search", command, f"{job.name}.yaml", "--results", "results", *flags]
        subprocess.run(arguments, cwd=root, stdout=log, check=True)
    return Results.open(Store(root / "results" / name))


def adapter_of(results, record, images, strength=1):
    weights, _ = load_tensors(results.store.file(record.weights_at(images).file))
    return record.recipe, record.recipe.method_spec.at_strength(weights, strength)


def as_exported(results, contender):
    return adapter_of(results, contender.first, *contender.first.candidate.key)


def best_of_many(bench, adapters):
    """The share of right pictures of the truly best. A few pictures of each say which are worth more."""
    screened = sorted(adapters, key=lambda adapter: -bench.share_right_with(*adapter, SCREENING_SEEDS))
    return bench.share_right_with(*bench.best(screened[:SHORTLIST]))


def trainings_in(results, plan):
    """All of a sweep's work, as a multiple of the baseline's: every trial with its pictures, and the final round."""
    work, records = Work(plan), results.records.values()
    sets = sum(len(judged) for record in records for name, judged in record.rounds.items() if "final" in name)
    racing = work.final_round * sets / results.manifest.race.sets
    return (sum(work.of(record.recipe, record.images_seen) for record in records) + racing) / work.full_training


def sweeps(root, job, seed):
    results = run_the_command(root, "run", job, f"{job.name}-{seed}", seed)
    bench, verdict = Bench(root, job, seed), decide(results)
    winner, baseline, length = verdict.winner, results.records[0], bench.plan.budget.max_images
    of_the_baseline = [adapter_of(results, baseline, images) for images in baseline.saved if images <= length]
    whole_trials = [record for record in results.searched if record.status == "completed"]
    called_worse = [other for other in verdict.others if winner.clearly_beats(other) and winner.beats_the_base_model]
    recipe, weights = as_exported(results, winner)
    rank = smallest_rank(results, verdict).rank
    return {
        "winner": bench.share_right_with(recipe, weights),
        "cut": rank and {"rank": rank, "share": bench.share_right_with(recipe, as_if_cut(weights, rank))},
        "usual": bench.share_right_with(*bench.best(of_the_baseline)),
        "best": best_of_many(bench, [adapter_of(results, one, images) for one in whole_trials for images in one.saved]),
        "called_worse": {other.trial: bench.share_right_with(*as_exported(results, other)) for other in called_worse},
        "trainings": trainings_in(results, bench.plan),
        "foretold": Work(bench.plan).likely_trainings,
        "untried": untried_keys(results),
    }


def one_training(root, job, seed):
    results = run_the_command(root, "train", job, f"{job.name}-{seed}-alone", seed)
    return Bench(root, job, seed).share_right_with(*as_exported(results, decide(results).winner))


def grid(root, job, seed):
    bench, adapters = Bench(root, job, seed), []
    length = bench.plan.budget.max_images
    for rate, background in GRID:
        recipe = bench.plan.recipe_with({"learning_rate": rate, "lora_rank": GRID_RANK, "background": background})
        with bench.warm.training(recipe) as (adapter, trainer):
            for third in range(3):
                train(trainer, length * third // 3, length * (third + 1) // 3)
                adapters.append((recipe, copy_of(adapter)))
    return best_of_many(bench, adapters)


def report(by_job, alone, grids):
    every, shares_of_the_best = [], []
    for (name, runs), of_one_training, of_the_grid in zip(by_job.items(), alone, grids, strict=True):
        best = max(of_the_grid, *(run[key] for run in runs for key in ("best", "winner", "usual")))
        usual, winners = (", ".join(f"{run[key]:.0%}" for run in runs) for key in ("usual", "winner"))
        work = ", ".join(f"{run['trainings']:.1f}" for run in runs)
        print(f"{name}: usual {usual}; winner {winners}; best {best:.0%}; alone {of_one_training:.0%}; work {work}")
        every += runs
        shares_of_the_best += [run["winner"] / best for run in runs]

    leads = [run["winner"] - run["usual"] for run in every]
    usual, winner, trainings = (fmean(run[key] for run in every) for key in ("usual", "winner", "trainings"))
    print(f"The winner has {winner:.0%}, the usual recipe {usual:.0%}, and one training alone {fmean(alone):.0%}.")
    print(f"The winner leads by {fmean(leads):+.1%} on average, and by {min(leads):+.0%} at the least.")
    print(f"It has {fmean(shares_of_the_best):.1%} of the best known, and {min(shares_of_the_best):.0%} at the least.")
    far_ahead = ["0" in run["called_worse"] for run, lead in zip(every, leads, strict=True) if lead >= FAR_AHEAD]
    false_calls = [share >= run["winner"] for run in every for share in run["called_worse"].values()]
    print(f"A lead of {FAR_AHEAD:.0%} is called clear in {sum(far_ahead)} of {len(far_ahead)}.")
    print(f"Of {len(false_calls)} calls of clearly better, {sum(false_calls)} are false.")
    as_foretold = sum(run["foretold"][0] <= run["trainings"] <= run["foretold"][1] for run in every)
    print(f"A sweep takes {trainings:.2f} trainings, within `check`'s range in {as_foretold} of {len(every)}.")
    if cuts := [run["cut"]["share"] - run["winner"] for run in every if run["cut"]]:
        ranks = sorted(run["cut"]["rank"] for run in every if run["cut"])
        print(f"Cut to the ranks {ranks}, winners change by {fmean(cuts):+.1%}, and by {min(cuts):+.0%} at worst.")
    print(f"{sum(bool(run['untried']) for run in every)} of them left a key untried.")


def main():
    folder, cases = read_command_line(__doc__, UNSEEN, seeds=2)
    by_job = {}
    for (job, _), outcome in zip(cases, measured(folder, sweeps, cases), strict=True):
        by_job.setdefault(job.name, []).append(outcome)
    once = cases[: len(by_job)]
    report(by_job, measured(folder, one_training, once), measured(folder, grid, once))


if __name__ == "__main__":
    isolate()
    main()
