"""The product's search and its rivals, in the form that benchmarks.replay runs."""

import warnings
from dataclasses import dataclass
from types import SimpleNamespace

import optuna
from ray.tune.schedulers import ASHAScheduler

from search.strategy.attempts import Attempt
from search.strategy.proposals import Guide
from search.strategy.pruning import stop_for
from trainable.objective import Objective

_DIVERGED = 2.0  # what a rival is told of one; Optuna would ignore a failed trial, and propose it again
warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)


def guided(table, seed):
    """The default search, with `search.trials: auto`."""
    attempts = []
    objective = Objective(table.task.objective)
    guide = Guide(table.space(seed), table.baseline, table.budget.max_images, seed, objective.by_pictures)

    def stop_at(attempt, images_before):
        others = [other for other in attempts if other is not attempt]
        return stop_for(attempt, others, table.budget, images_before, keeps_trials_short=True)

    def trial(attempt):
        report = yield dict(attempt.recipe)
        while True:
            images_before, attempt.images = attempt.images, report.images
            if report.cost is None:
                attempt.status = "diverged"
            else:
                attempt.costs[report.images], attempt.qualities[report.images] = report.cost, report.qualities
                if report.images == table.budget.max_images:
                    attempt.status = "completed"
                elif not attempt.is_baseline and (stop := stop_at(attempt, images_before)):
                    attempt.status = "completed" if stop.has_peaked else "pruned"
            report = yield attempt.status == "running"

    def start():
        values = guide.worth_trying(attempts) if attempts else {}
        if values is None:
            return None
        attempts.append(Attempt(guide.recipe_with(values), is_baseline=not attempts, objective=objective))
        return trial(attempts[-1])

    return start


@dataclass(frozen=True)
class Rival:
    """An Optuna sampler, as `OptunaSearch` would drive it, with Tune's own ASHA on the product's rungs.

    Like the product, it has the detector, is told the baseline's result, starts with the very same recipe, and counts
    a trial by its best checkpoint. It never ends by itself.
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
        first = Guide(table.space(seed), table.baseline, budget.max_images, seed).worth_trying([])
        study.enqueue_trial(first)
        largest = {key: value for key, value in first.items() if key in ("lora_rank", "lora_targets")}
        started = []

        def trial():
            if 1 < len(started) <= self.largest_first:
                study.enqueue_trial(largest)
            started.append(asked := study.ask())
            asha.on_trial_add(None, handle := SimpleNamespace(trial_id=asked.number))
            values = {key: asked.suggest_categorical(key, options) for key, options in task.choices.items()}
            values["learning_rate"] = asked.suggest_float("learning_rate", *table.rates(seed), log=True)
            costs, (images, cost, _) = [], (yield values)
            while cost is not None:
                costs.append(cost)
                stops = asha.on_trial_result(None, handle, {"images": images, "cost": cost}) == "STOP"
                if images == budget.max_images or (stops and asked.number):
                    break
                images, cost, _ = yield True
            study.tell(asked, _DIVERGED if cost is None else min(costs))
            yield False

        return trial
