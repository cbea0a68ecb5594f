"""The product's search and its rivals, in the form that benchmarks.replay runs."""

import warnings
from dataclasses import dataclass
from types import SimpleNamespace

import optuna
from ray.tune.schedulers import ASHAScheduler

from search.strategy.attempts import Attempt
from search.strategy.proposals import Guide
from search.strategy.pruning import pruning_reason

_DIVERGED = 2.0  # what a rival is told of one; Optuna would ignore a failed trial, and propose it again
warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)


def guided(table, seed, earlier=()):
    attempts = []
    guide = Guide(table.space(seed), table.baseline, table.budget.max_images, seed, earlier)

    def trial():
        values = guide.propose(attempts) if attempts else {}
        attempt = Attempt(guide.recipe_with(values), is_baseline=not attempts)
        attempts.append(attempt)
        images, cost = yield dict(attempt.recipe)
        while True:
            attempt.images = images
            if cost is None:
                attempt.status = "diverged"
            else:
                attempt.costs[images] = cost
                may_be_pruned = images in table.rungs and not attempt.is_baseline
                if may_be_pruned and pruning_reason(attempt, attempts, images, table.budget.reduction_factor):
                    attempt.status = "pruned"
                elif images == table.budget.max_images:
                    attempt.status = "completed"
            images, cost = yield attempt.status == "running"

    return trial


@dataclass(frozen=True)
class Rival:
    """An Optuna sampler, as `OptunaSearch` would drive it, with Tune's own ASHA on the product's rungs.

    Like the product, it has the detector, is told the baseline's result, and counts a trial by its best checkpoint.
    """

    sampler: str
    largest_first: int  # trials that keep to the largest rank and the widest targets, where the product starts
    at_random_first: int = 10  # Optuna's default

    def __call__(self, table, seed):
        options = {} if self.sampler == "RandomSampler" else {"n_startup_trials": self.at_random_first}
        study = optuna.create_study(sampler=getattr(optuna.samplers, self.sampler)(seed=seed, **options))
        task, budget = table.task, table.budget
        asha = ASHAScheduler("images", "cost", "min", budget.max_images, table.rungs[0], budget.reduction_factor)
        study.enqueue_trial({key: task.baseline[key] for key in ("learning_rate", *task.choices)})
        largest = {key: values[-1] for key, values in task.choices.items() if key in ("lora_rank", "lora_targets")}
        started = []

        def trial():
            if 0 < len(started) <= self.largest_first:
                study.enqueue_trial(largest)
            started.append(asked := study.ask())
            asha.on_trial_add(None, handle := SimpleNamespace(trial_id=asked.number))
            values = {key: asked.suggest_categorical(key, options) for key, options in task.choices.items()}
            values["learning_rate"] = asked.suggest_float("learning_rate", *table.rates(seed), log=True)
            costs, (images, cost) = [], (yield values)
            while cost is not None:
                costs.append(cost)
                stops = asha.on_trial_result(None, handle, {"images": images, "cost": cost}) == "STOP"
                if images == budget.max_images or (stops and asked.number):
                    break
                images, cost = yield True
            study.tell(asked, _DIVERGED if cost is None else min(costs))
            yield False

        return trial
