"""Replays searches over the recorded grid, and counts the images trained until one holds a near-best recipe.

python -m benchmarks.search_quality            the product beside its alternatives, on the reporting seeds
python -m benchmarks.search_quality variants   other settings, on the tuning seeds
"""

import math
import random
import sys
from collections import Counter
from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
import optuna
from ray.tune.schedulers import ASHAScheduler

from benchmarks.curves import BATCHES, RANKS, RATES, read
from benchmarks.detector import stopped_at
from search.proposals import SPREAD_TRIALS, propose
from search.records import Record
from search.space import Choice, Option, Range
from search.stopping import pruning_reason
from trainable.config import Budget, Recipe
from trainable.events import Evaluation

TUNING_SEEDS, REPORTING_SEEDS = range(100), range(100, 200)
FULL, GIVE_UP = 128, 6000  # images
USUAL = {"learning_rate": 1e-4, "batch_size": 2, "lora_rank": 4}

GRID = {tuple(run["recipe"].values()): run | {"stop": stopped_at(run)} for run in read("grid")}
RESULT = {key: min(run["scores"].values()) for key, run in GRID.items() if not run["stop"]}
GOOD = {key for key, score in RESULT.items() if score <= 1.05 * min(RESULT.values())}


def nearest(learning_rate, batch_size, lora_rank):
    return min(RATES, key=lambda rate: abs(math.log(rate / learning_rate))), batch_size, lora_rank


@dataclass(frozen=True)
class Product:
    spread_trials: int = SPREAD_TRIALS
    min_images: int = 32
    reduction_factor: int = 4
    withdraw: bool = True
    first_guesses: tuple = ()
    scale_rate: bool = False

    def __call__(self, seed):
        """Yields, for each trial, its place on the grid, the images that it took, and whether it ran to the end."""
        choices = {
            key: Choice(tuple(Option({key: value}, {}) for value in values))
            for key, values in (("batch_size", BATCHES), ("lora_rank", RANKS))
        }
        space = {"learning_rate": Range(RATES[0], RATES[-1], log=True), **choices}
        budget = Budget(
            max_images=FULL,
            min_images=self.min_images,
            reduction_factor=self.reduction_factor,
            validate_every=32,
            noise_levels=4,
        )
        records, given = [], [USUAL, *self.first_guesses]
        while True:
            values = given.pop(0) if given else propose(space, records, seed, self.spread_trials)
            factor = (
                math.sqrt(values["batch_size"] / 4 * 16 / values["lora_rank"]) if self.scale_rate and records else 1
            )
            key = nearest(values["learning_rate"] * factor, values["batch_size"], values["lora_rank"])
            records.append(record := Record(trial=len(records), recipe=Recipe(**values)))
            self._train(record, GRID[key], records, budget)
            yield key, record.images_seen, record.status

    def _train(self, record, run, records, budget):
        rivals = records if self.withdraw else [each.model_copy(update={"status": "pruned"}) for each in records]
        for images in budget.checkpoints:
            if run["stop"] and run["stop"] <= images:
                record.status, record.images_seen = "diverged", run["stop"]
                return
            record.images_seen = images
            record.evaluations.append(
                Evaluation(images=images, score=run["scores"][str(images)], val_loss=0, losses=[])
            )
            if pruning_reason(record, rivals, budget):
                record.status = "pruned"
                return
        record.status = "completed"


def random_search(seed):
    chance = random.Random(seed)
    while True:
        yield (
            nearest(RATES[0] * (RATES[-1] / RATES[0]) ** chance.random(), chance.choice(BATCHES), chance.choice(RANKS)),
            FULL,
            "completed",
        )


def stock(seed, settings=Product()):
    """Optuna's TPE and Ray's ASHA as they come, on the product's rungs. As in OptunaSearch, the last score counts."""
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    asha = ASHAScheduler("images", "score", "min", FULL, settings.min_images, settings.reduction_factor)
    while True:
        trial = study.ask()
        rate = trial.suggest_float("learning_rate", RATES[0], RATES[-1], log=True)
        key = nearest(
            rate, trial.suggest_categorical("batch_size", BATCHES), trial.suggest_categorical("lora_rank", RANKS)
        )
        asha.on_trial_add(None, handle := SimpleNamespace(trial_id=trial.number))
        for images, score in GRID[key]["scores"].items():
            if asha.on_trial_result(None, handle, {"images": int(images), "score": score}) == "STOP":
                break
        study.tell(trial, score)
        yield key, int(images), "completed" if int(images) == FULL else "pruned"


def replay(search, seed):
    """The images spent, and for each time that a near-best recipe was tried, whether it was pruned."""
    spent, pruned = 0, []
    for key, images, status in search(seed):
        spent += images
        if key in GOOD:
            pruned.append(status == "pruned")
        if (key in GOOD and status == "completed") or spent >= GIVE_UP:
            return min(spent, GIVE_UP), pruned
    raise AssertionError("a search never ends by itself")


def measure(name, search, seeds):
    spent, pruned = zip(*(replay(search, seed) for seed in seeds), strict=True)
    low, high = np.percentile(
        np.median(np.random.default_rng(0).choice(spent, (2000, len(spent))), axis=1), [2.5, 97.5]
    )
    first_pruned = sum(any(each) for each in pruned)
    print(
        f"{name:<38} median {np.median(spent):5.0f} images ({low:.0f} to {high:.0f}), mean {np.mean(spent):5.0f}; "
        f"a near-best recipe was pruned in {first_pruned} of {len(seeds)} searches",
        flush=True,
    )
    return np.median(spent)


def profile(search, seeds):
    """Where the images go."""
    spent = Counter()
    for seed in seeds:
        for trial, (key, images, status) in enumerate(search(seed)):
            found = key in GOOD and status == "completed"
            spent["the baseline" if trial == 0 else "the find" if found else status] += images / len(seeds)
            if found:
                break
    print("  a search's mean images: " + ", ".join(f"{name} {images:.0f}" for name, images in spent.items()))


def main(variants):
    print(f"{len(GOOD)} of {len(GRID)} recipes are within 5% of the best score, {min(RESULT.values())}")
    product = Product()
    if not variants:
        ours = measure("diffsweep", product, REPORTING_SEEDS)
        profile(product, REPORTING_SEEDS)
        measure("diffsweep, without withdrawal", replace(product, withdraw=False), REPORTING_SEEDS)
        for name, search in (("random search at full length", random_search), ("stock TPE with stock ASHA", stock)):
            print(f"  ratio {measure(name, search, REPORTING_SEEDS) / ours:.2f}")
        return
    known_good = tuple(
        {"learning_rate": rate, "batch_size": 2, "lora_rank": 16} for rate in (5e-4, 1.5e-3)
    )  # what guides advise
    changes = [
        {},
        *({"spread_trials": count} for count in (3, 10)),
        {"min_images": 16},
        {"reduction_factor": 2},
    ]
    for change in [*changes, {"withdraw": False}, {"first_guesses": known_good}, {"scale_rate": True}]:
        measure(str(change)[:36], replace(product, **change), TUNING_SEEDS)


if __name__ == "__main__":
    main(sys.argv[1:] == ["variants"])
