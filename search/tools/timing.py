"""`check --time`: turns a plan's work into hours, from a few steps on this machine."""

import time
from collections.abc import Callable
from statistics import median

import torch

from search.planning.plan import Plan
from search.runner.in_process import warm_model_here
from search.strategy.neighbours import starting_point
from search.strategy.work import Work
from trainable.config import Recipe
from trainable.errors import SweepError
from trainable.messages import Failure
from trainable.phrases import duration
from trainable.training.micro_batches import is_out_of_memory
from trainable.training.step import step_alone
from trainable.training.warm_model import WarmModel

_FIRST_STEPS = 2  # which are slow, and aren't counted
_STEPS = (5, 50)  # the fewest and the most
_SECONDS = 3


def time_rows(plan: Plan, say: Callable[[str], None]) -> list[tuple[str, str]]:
    """Loads the model, and returns `check`'s rows on how long the sweep would take here, one trial at a time."""
    warm = warm_model_here(plan, say)
    # `Work` adds the cost of sparing the background.
    first_searched = plan.recipe_with(starting_point(plan.file.space, dict(plan.recipe_with({})), by_pictures=False))
    work = Work(plan)
    try:
        full_training = work.full_training * _seconds_an_image(warm, first_searched)
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise SweepError(Failure.out_of_memory().reason) from None
    least, most = (duration(trainings * full_training) for trainings in work.likely_trainings)
    device = torch.cuda.get_device_name() if warm.use_gpu else "CPU"
    return [
        ("Time", f"{least if least == most else f'{least} to {most}'} on this {device}, one trial at a time"),
        ("", f"a full training takes about {duration(full_training)}"),
    ]


def _seconds_an_image(warm: WarmModel, recipe: Recipe) -> float:
    """The median over a few steps, at a rate of zero so that nothing can diverge."""
    fewest, most = _STEPS
    seconds: list[float] = []
    with warm.training(recipe) as (_, trainer):
        for number in range(_FIRST_STEPS + most):
            started = time.perf_counter()
            step_alone(trainer, range(number * recipe.batch_size, (number + 1) * recipe.batch_size), rate_factor=0)
            seconds.append(time.perf_counter() - started)
            if number >= _FIRST_STEPS + fewest and sum(seconds[_FIRST_STEPS:]) > _SECONDS:
                break
    return median(seconds[_FIRST_STEPS:]) / recipe.batch_size
