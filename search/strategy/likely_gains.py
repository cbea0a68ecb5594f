"""What a change of one key is likely to gain, before it is tried.

The figures are rough shares of the leader's gain. They order the changes, and say which are too small to be measured.
"""

import math
from collections.abc import Iterable, Sequence

from search.strategy.attempts import Attempt
from search.strategy.neighbours import Change, size_of
from search.strategy.rate_walk import STEP
from search.sweep_file.space import Range
from trainable.config import MEMORY_KEYS

TRIALS_FOR_A_RATE = 2.5  # that another optimizer needs

# For a smaller value, and for a larger one. The rate is scaled to suit, and that takes out most of their effect.
_BY_DIRECTION = {
    "batch_size": (0.08, 0.02),
    "lora_rank": (0.0, 0.08),
    "lora_targets": (0.01, 0.5),
}
_UNKNOWN = 0.2  # for the order alone: such a change is tried whatever the noise
_SLIGHT = 0.015
_SLIGHT_KEYS = ("beta1", "beta2", "betas", "weight_decay", "adam_epsilon", "amsgrad")
_MORE_STEPS = 0.3  # from a smaller batch, for a leader that the highest rate leaves still improving


def is_tried_regardless(key: str) -> bool:
    """Whether too little is known of a key to leave it out. Whoever put it in the space expects something of it."""
    return key not in (*_BY_DIRECTION, *_SLIGHT_KEYS, *MEMORY_KEYS)


def in_order_of_promise(changes: Iterable[Change], leader: Attempt, rates: Range | None) -> list[Change]:
    """These changes to the leader, by their likely gain for each trial that they take. A smaller adapter is first."""

    def promise(change: Change) -> float:
        if _lowers_the_rank(change, leader):
            return math.inf
        return _likely_gain(change, leader, rates) / (TRIALS_FOR_A_RATE if change.key == "optimizer" else 1)

    return sorted(changes, key=promise, reverse=True)


def is_worth_a_trial(change: Change, leader: Attempt, rates: Range | None, searched: Sequence[Attempt]) -> bool:
    """Whether no trial has made a change yet, and it is likely to gain more than the leader's noise.

    One smaller rank is always worth it, since the same pictures from a smaller file are a gain too.
    """
    if _lowers_the_rank(change, leader):
        return leader.gain > 0 and all(attempt.recipe.lora_rank >= leader.recipe.lora_rank for attempt in searched)
    if any(change.own_values.items() <= dict(attempt.recipe).items() for attempt in searched):
        return False
    if is_tried_regardless(change.key) or _has_no_order(change) or not searched:
        return True
    return _likely_gain(change, leader, rates) * leader.gain > leader.noise


def _likely_gain(change: Change, leader: Attempt, rates: Range | None) -> float:
    """The share of the leader's gain that a change may add."""
    if change.key in MEMORY_KEYS:
        return 0.0
    if change.key in _SLIGHT_KEYS:
        return _SLIGHT
    new, old = size_of(change.own_values), size_of({change.key: getattr(leader.recipe, change.key, None)})
    if change.key not in _BY_DIRECTION or new is None or old is None:
        return _UNKNOWN
    has_the_highest_rate = rates is None or leader.recipe.learning_rate * math.sqrt(STEP) > rates.high
    if change.key == "batch_size" and new < old and leader.is_improving and has_the_highest_rate:
        return _MORE_STEPS
    if_smaller, if_larger = _BY_DIRECTION[change.key]
    return if_smaller if new < old else if_larger


def _has_no_order(change: Change) -> bool:
    """Whether it is to targets of the user's own, which are neither wider nor narrower."""
    return change.key == "lora_targets" and size_of(change.own_values) is None


def _lowers_the_rank(change: Change, leader: Attempt) -> bool:
    return change.key == "lora_rank" and change.own_values["lora_rank"] < leader.recipe.lora_rank
