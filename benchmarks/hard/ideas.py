"""What each way of training gains on the usual recipe: python -m benchmarks.hard.ideas DIR --shapes FOLDER

Stable Diffusion's usual recipe learns too slowly on these jobs, so anything that hastens it would seem to pay. Each
idea is therefore tried at a good rate, beside a plain run at that rate. On the flow model, the usual rate is a good
one. Every run counts by the truly better of its last two checkpoints.
"""

from contextlib import nullcontext
from itertools import product
from statistics import fmean, stdev
from unittest.mock import patch

from benchmarks.hard.bench import Bench, copy_of, measured, train
from benchmarks.hard.jobs import DESIGN, read_command_line
from tests.support.isolation import isolate

GOOD_RATES = {"toybox": 6, "shapes": 6, "flow": 1}  # times the usual one
SEEDS = range(2000, 2048)
OVERALL_STRENGTHS, BLOCK_STRENGTHS = (0.75, 1.3), (0.5, 1.4)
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


def with_block_strengths(weights):
    """The weights with the first or the second half of their layers at each other strength."""
    ups = [name for name in weights if ".lora_B." in name]
    halves = (ups[: len(ups) // 2], ups[len(ups) // 2 :])
    return [weights | {name: weights[name] * each for name in half} for half, each in product(halves, BLOCK_STRENGTHS)]


def judges_choice(bench, recipe, candidates):
    def quality(candidate):
        with bench.wearing(recipe, candidate):
            return fmean(bench.qualities())

    return recipe, max(candidates, key=quality)


def at_a_good_rate(usual, job):
    return usual.model_copy(update={"learning_rate": GOOD_RATES[job.world.name] * usual.learning_rate})


def ideas(root, job, seed):
    bench = Bench(root, job)  # so that every seed is judged on the same pictures
    usual = bench.plan.recipe_with({"seed": seed})
    good = at_a_good_rate(usual, job)
    adapters, qualities = {}, {}
    with_an_average = good.model_copy(update={"ema_decay": 0.98})
    adapters["a good rate"], adapters["an EMA of 0.98"], qualities["good"] = run(bench, with_an_average)
    adapters["the usual recipe"] = adapters["a good rate"]
    if usual != good:
        adapters["the usual recipe"], _, qualities["usual"] = run(bench, usual)
    recipe, weights = bench.best(adapters["a good rate"])
    adapters["block strengths"] = [judges_choice(bench, recipe, [weights, *with_block_strengths(weights)])]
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


def on_top_of_a_tint(root, job, seed):
    """What the ideas that need no training of their own add to the best one that does."""
    bench = Bench(root, job)
    tinted = at_a_good_rate(bench.plan.recipe_with({"seed": seed, "background": "tinted", "ema_decay": 0.98}), job)
    plain, averaged, _ = run(bench, tinted)
    recipe, weights = bench.best(plain)
    overall = [weights, *(recipe.method_spec.at_strength(weights, strength) for strength in OVERALL_STRENGTHS)]
    adapters = {
        "nothing": (recipe, weights),
        "an EMA of 0.98": bench.best(averaged),
        "an overall strength": judges_choice(bench, recipe, overall),
        "that or block strengths": judges_choice(bench, recipe, overall + with_block_strengths(weights)),
    }
    return {name: bench.share_right_with(*adapter, SEEDS) for name, adapter in adapters.items()}


def mean_and_error(gains):
    return f"{fmean(gains):+.1%} ± {stdev(gains) / len(gains) ** 0.5:.1%}"


def report(outcomes):
    by_job, by_world = {}, {}
    for outcome in outcomes:
        by_job.setdefault(outcome["job"], []).append(outcome)
        by_world.setdefault(outcome["job"].partition("-")[0], []).append(outcome)
    for name in outcomes[0]["shares"]:
        shares = [f"{world} {fmean(one['shares'][name] for one in its):.0%}" for world, its in by_world.items()]
        gains = [outcome["shares"][name] - outcome["shares"]["a good rate"] for outcome in outcomes]
        print(f"{name}: {', '.join(shares)}; {mean_and_error(gains)} on a good rate")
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
    with_a_tint = measured(folder, on_top_of_a_tint, cases)
    for idea in list(with_a_tint[0])[1:]:
        print(f"On top of a tint, {idea} adds {mean_and_error([one[idea] - one['nothing'] for one in with_a_tint])}")
