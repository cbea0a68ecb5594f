"""Learning-rate schedules, as functions of images seen, so that batch size and workers don't change the curve."""

import math

from trainable.config import Recipe

_ONE_CYCLE_RISE, _ONE_CYCLE_START = 0.3, 1 / 25  # as in torch's OneCycleLR


def rate_factor(recipe: Recipe, examples: range, total: int) -> float:
    """The share of the peak rate for the step over `examples`. No step gets a rate of zero from the schedule."""
    one_cycle = recipe.lr_scheduler == "one_cycle"
    warmup = recipe.warmup_of(total)
    if one_cycle and not warmup:
        warmup = round(_ONE_CYCLE_RISE * total)
    if examples.start < warmup:
        risen = min(1.0, examples.stop / warmup)
        if one_cycle:
            return _ONE_CYCLE_START + (1 - _ONE_CYCLE_START) * (1 - _cosine(risen))
        return risen

    done = (examples.start - warmup) / (total - warmup)
    remaining = {
        "constant": 1.0,
        "linear": 1 - done,
        "cosine": _cosine(done),
        "cosine_with_restarts": _cosine(done * recipe.lr_num_cycles % 1),
        "one_cycle": _cosine(done),
    }[recipe.lr_scheduler]
    floor = min(1.0, recipe.lr_end / recipe.learning_rate) if recipe.learning_rate else 0.0
    return 1 - (1 - floor) * (1 - remaining)


def _cosine(done: float) -> float:
    """Falls from 1 to 0 along half a cosine, as `done` goes from 0 to 1."""
    return (1 + math.cos(math.pi * done)) / 2
