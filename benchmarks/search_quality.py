"""Counts the images that each search trains until it holds a near-best recipe, on recorded grids.

python -m benchmarks.search_quality            the product beside its alternatives, on the reporting seeds
python -m benchmarks.search_quality variants   the product with one thing changed, on the tuning seeds and grid
"""

import sys
from collections import Counter
from contextlib import nullcontext
from functools import partial
from unittest.mock import patch

import numpy as np

from benchmarks.replay import BUDGET, Grid, product, random_search, replay, stock
from search.strategy import pruning, rate_walk

TUNING_SEEDS, REPORTING_SEEDS = range(200), range(200, 400)
SLOTS = (1, 4)


def measure(name, grid, search, seeds, slots):
    profiles, missed = zip(*(replay(grid, search(grid, seed), slots) for seed in seeds), strict=True)
    images = [profile.total() for profile in profiles]
    medians = np.median(np.random.default_rng(0).choice(images, (2000, len(images))), axis=1)
    low, high = np.percentile(medians, [2.5, 97.5])
    print(
        f"  {name:<52} median {np.median(images):5.0f} ({low:.0f} to {high:.0f}), mean {np.mean(images):5.0f}; "
        f"pruned a near-best recipe in {np.mean(missed):.0%}",
        flush=True,
    )
    return np.median(images), sum(profiles, Counter())


def beside_the_alternatives():
    for name in ("digits", "photos"):
        grid = Grid(name)
        print(f"{name}: {len(grid.good)} of {len(grid.runs)} recipes are within 5% of the best score, {grid.best}")
        for slots in SLOTS:
            print(f"{slots} at a time")
            ours, profile = measure("diffsweep", grid, product, REPORTING_SEEDS, slots)
            print("    " + ", ".join(f"{use} {images / len(REPORTING_SEEDS):.0f}" for use, images in profile.items()))
            for label, search in (
                ("stock TPE with stock ASHA", stock),
                ("random search with the detector, at the largest rank", partial(random_search, informed=True)),
                ("random search at full length", random_search),
            ):
                print(f"    ratio {measure(label, grid, search, REPORTING_SEEDS, slots)[0] / ours:.2f}")


def variants():
    def with_budget(**changes):
        return nullcontext(), partial(product, budget=BUDGET.model_copy(update=changes))

    def changed(*patches):
        return patch.object(*patches), product

    def in_place_of_the_walk(rates):
        def next_step(self, _):
            return len(self.tried) < len(rates) and self.held | {"learning_rate": rates[len(self.tried)]}

        return changed(rate_walk.RateWalk, "next_step", next_step)

    def at_the_baselines_rank(space, baseline, held_still=rate_walk._held_still):
        return held_still(space, baseline) | {"lora_rank": baseline["lora_rank"]}

    grid = Grid("digits")
    for name, (change, search) in {
        "as it is": with_budget(),
        "no walk": changed(rate_walk, "_rate_range", lambda *_: None),
        "starting from rates that guides advise": in_place_of_the_walk([1.5e-3, 5e-4]),
        "walking at the baseline's rank": changed(rate_walk, "_held_still", at_the_baselines_rank),
        "steps of 3": changed(rate_walk, "_STEP", 3),
        "no scaling with batch and rank": changed(rate_walk, "_pace", lambda _: 1),
        "steps of 3, and no scaling": (patch.multiple(rate_walk, _STEP=3, _pace=lambda _: 1), product),
        "nothing withdrawn from the rungs": changed(pruning, "_is_withdrawn", lambda rival, _: not rival.scores),
        "only the diverged withdrawn": changed(pruning, "_is_withdrawn", lambda rival, _: rival.score is None),
        "a first rung at 16 images": with_budget(min_images=16),
        "a reduction factor of 2": with_budget(reduction_factor=2),
    }.items():
        with change:
            for slots in SLOTS:
                measure(f"{name}, {slots} at a time", grid, search, TUNING_SEEDS, slots)


if __name__ == "__main__":
    variants() if sys.argv[1:] == ["variants"] else beside_the_alternatives()
