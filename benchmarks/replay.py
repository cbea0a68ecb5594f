"""Searches that run over a recorded grid in place of training.

A search is a function that starts a trial. A trial is a generator: it yields the images at which it next reports, and
returns its place on the grid and its status.
"""

import heapq
import math
import random
from collections import Counter
from itertools import count
from types import SimpleNamespace

import optuna
from ray.tune.schedulers import ASHAScheduler

from benchmarks.curves import GRIDS, read
from benchmarks.detector import stopped_at
from search.config.space import Choice, Option, Range
from search.strategy.attempts import Attempt
from search.strategy.proposals import propose
from search.strategy.pruning import pruning_reason
from trainable.config import Budget, Recipe

BUDGET = Budget(max_images=128, min_images=32, reduction_factor=4, validate_every=32, noise_levels=4)
GIVE_UP = 6000  # images


class Grid:
    def __init__(self, name):
        self.rates, self.batches, self.ranks = GRIDS[name]
        self.runs = {tuple(run["recipe"].values()): run | {"stop": stopped_at(run)} for run in read(name)}
        results = {key: min(run["scores"].values()) for key, run in self.runs.items() if not run["stop"]}
        self.best = min(results.values())
        self.good = {key for key, score in results.items() if score <= 1.05 * self.best}

    def nearest(self, learning_rate, batch_size, lora_rank):
        return min(self.rates, key=lambda rate: abs(math.log(rate / learning_rate))), batch_size, lora_rank


def product(grid, seed, budget=BUDGET):
    """The product's own proposals, pruning and detector. Its baseline is the usual rate at the smallest rank."""
    space = {"learning_rate": Range(grid.rates[0], grid.rates[-1], log=True)}
    for key, values in (("batch_size", grid.batches), ("lora_rank", grid.ranks)):
        space[key] = Choice(tuple(Option({key: value}, {}) for value in values))
    usual = Recipe(learning_rate=1e-4, batch_size=grid.batches[seed % len(grid.batches)], lora_rank=grid.ranks[0])
    attempts = []

    def trial():
        recipe = usual.model_copy(update=propose(space, usual, attempts, 24, seed) if attempts else {})
        attempts.append(attempt := Attempt(recipe, is_baseline=not attempts))
        run = grid.runs[key := grid.nearest(recipe.learning_rate, recipe.batch_size, recipe.lora_rank)]
        for images in budget.checkpoints:
            yield (seen := min(images, run["stop"] or images))
            if seen == images:
                attempt.scores[images] = run["scores"][str(images)]
            may_be_pruned = images in budget.rungs and not attempt.is_baseline
            if seen == run["stop"]:
                attempt.status = "diverged"
            elif may_be_pruned and pruning_reason(attempt, attempts, images, budget.reduction_factor):
                attempt.status = "pruned"
            elif images == budget.max_images:
                attempt.status = "completed"
            if attempt.status != "running":
                return key, attempt.status

    return trial


def random_search(grid, seed, informed=False):
    """Informed, it has what the product has beside its search: the detector, and a start at the largest rank."""
    chance = random.Random(seed)

    def trial():
        rate = grid.rates[0] * (grid.rates[-1] / grid.rates[0]) ** chance.random()
        key = grid.nearest(rate, chance.choice(grid.batches), grid.ranks[-1] if informed else chance.choice(grid.ranks))
        stop = informed and grid.runs[key]["stop"]
        yield stop or BUDGET.max_images
        return key, "diverged" if stop else "completed"

    return trial


def stock(grid, seed):
    """Optuna's TPE and Ray's ASHA as they come, on the product's rungs. As in OptunaSearch, the last score counts."""
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    asha = ASHAScheduler("images", "score", "min", BUDGET.max_images, BUDGET.min_images, BUDGET.reduction_factor)

    def trial():
        asked = study.ask()
        key = grid.nearest(
            asked.suggest_float("learning_rate", grid.rates[0], grid.rates[-1], log=True),
            asked.suggest_categorical("batch_size", grid.batches),
            asked.suggest_categorical("lora_rank", grid.ranks),
        )
        asha.on_trial_add(None, handle := SimpleNamespace(trial_id=asked.number))
        for images in BUDGET.checkpoints:
            yield images
            score = grid.runs[key]["scores"][str(images)]
            if asha.on_trial_result(None, handle, {"images": images, "score": score}) == "STOP":
                break
        study.tell(asked, score)
        return key, "completed" if images == BUDGET.max_images else "pruned"

    return trial


def replay(grid, start_trial, slots=1):
    """Runs until a near-best recipe has finished. Returns where the images went, and whether one was pruned first."""
    spent, missed, numbers = Counter(), False, count()
    reports = [(0, next(numbers), 0, start_trial()) for _ in range(slots)]  # when, which trial, its start, the trial
    while True:
        now, number, started, trial = heapq.heappop(reports)
        try:
            heapq.heappush(reports, (started + next(trial), number, started, trial))
            continue
        except StopIteration as end:
            key, status = end.value
        found = key in grid.good and status == "completed"
        missed |= key in grid.good and status == "pruned"
        spent["the find" if found else "trial 0" if number == 0 else status] += now - started
        if found or now * slots >= GIVE_UP:
            spent["still running"] = now * slots - spent.total()
            return spent, missed
        heapq.heappush(reports, (now, next(numbers), now, start_trial()))
