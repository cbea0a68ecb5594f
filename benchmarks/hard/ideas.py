"""What each way of training gains on the usual recipe: python -m benchmarks.hard.ideas DIR --shapes FOLDER

The usual recipe learns too slowly on these jobs, so anything that hastens it would seem to pay. Each idea is therefore
tried at a good rate, beside a plain run at that rate. Every run counts by the truly better of its last two checkpoints.
"""

from contextlib import nullcontext
from itertools import product
from statistics import fmean, stdev
from unittest.mock import patch

from benchmarks.hard.bench import Bench, copy_of, measured, train
from benchmarks.hard.jobs import DESIGN, read_command_line
from tests.support.isolation import isolate

GOOD_RATE = 6  # times the usual one
SEEDS = range(2000, 2048)
BLOCK_STRENGTHS = (0.5, 1.4)
LOW_NOISE_POWER = 1.8  # which puts 30% of the steps in the lowest ninth of the noise levels


def run(bench, recipe):
    """Its last two checkpoints, as they are trained and as they are saved, and the last one's quality."""
    plain, saved, done = [], [], 0
    length = bench.plan.budget.max_images
    with bench.warm.training(recipe) as (adapter, trainer):
        for images in (length * 2 // 3, length):
            train(trainer, done, done := images)
            plain.append((recipe, copy_of(adapter)))
            with trainer.evaluating():
                saved.append((recipe, copy_of(adapter)))
        return plain, saved, fmean(bench.qualities())


def at_lower_noise(process):
    usual = process.training_levels
    return patch.object(process, "training_levels", lambda levels, recipe: usual(levels**LOW_NOISE_POWER, recipe))


def with_the_best_block_strengths(bench, recipe, weights):
    """The weights with the first or the second half of their layers at another strength, if the judge prefers that."""
    ups = [name for name in weights if ".lora_B." in name]
    candidates = [weights]
    for half, strength in product((ups[: len(ups) // 2], ups[len(ups) // 2 :]), BLOCK_STRENGTHS):
        candidates.append(weights | {name: weights[name] * strength for name in half})

    def quality(candidate):
        with bench.wearing(recipe, candidate):
            return fmean(bench.qualities())

    return recipe, max(candidates, key=quality)


def ideas(root, job, seed):
    bench = Bench(root, job)  # so that every seed is judged on the same pictures
    usual = bench.plan.recipe_with({"seed": seed})
    good = usual.model_copy(update={"learning_rate": GOOD_RATE * usual.learning_rate})
    adapters, qualities = {}, {}
    adapters["the usual recipe"], _, qualities["usual"] = run(bench, usual)
    with_an_average = good.model_copy(update={"ema_decay": 0.98})
    adapters["a good rate"], adapters["an EMA of 0.98"], qualities["good"] = run(bench, with_an_average)
    adapters["block strengths"] = [with_the_best_block_strengths(bench, *bench.best(adapters["a good rate"]))]
    changes = {
        "more low noise": ({}, at_lower_noise(bench.warm.model.process)),
        "background: ignored": ({"background": "ignored"}, nullcontext()),
        "background: tinted": ({"background": "tinted"}, nullcontext()),
    }
    for name, (values, patched) in changes.items():
        with patched:
            adapters[name], _, qualities[name] = run(bench, good.model_copy(update=values))
    shares = {name: bench.share_right_with(*bench.best(its), SEEDS) for name, its in adapters.items()}
    return {"job": job.name, "shares": shares, "qualities": qualities}


def report(outcomes):
    by_job, by_world = {}, {}
    for outcome in outcomes:
        by_job.setdefault(outcome["job"], []).append(outcome)
        by_world.setdefault(outcome["job"].partition("-")[0], []).append(outcome)
    for name in outcomes[0]["shares"]:
        shares = [f"{world} {fmean(one['shares'][name] for one in its):.0%}" for world, its in by_world.items()]
        gains = [outcome["shares"][name] - outcome["shares"]["a good rate"] for outcome in outcomes]
        print(
            f"{name}: {', '.join(shares)}; {fmean(gains):+.1%} ± {stdev(gains) / len(gains) ** 0.5:.1%} on a good rate"
        )
    for job, its in by_job.items():
        of_recipes = [[outcome["qualities"][name] for outcome in its] for name in its[0]["qualities"]]
        spread = fmean(stdev(qualities) / fmean(qualities) for qualities in of_recipes)
        usual = fmean(outcome["shares"]["the usual recipe"] for outcome in its)
        print(
            f"{job}: the usual recipe has {usual:.0%}. From seed to seed, a quality varies by {spread:.0%} of itself."
        )


if __name__ == "__main__":
    isolate()
    folder, cases = read_command_line(__doc__, DESIGN, seeds=3)
    report(measured(folder, ideas, cases))
