"""What a change of one key is likely to gain, before it is tried.

Every key is tried once. The figures are rough shares of the leader's gain, which order the changes, and say which
further ones are too small to be measured.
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


def shows_early(key: str) -> bool:
    """Whether a short run is known to show what a key does. One like `lr_scheduler` may only pay at the end."""
    return key in (*_BY_DIRECTION, *_SLIGHT_KEYS, *MEMORY_KEYS, "background")


def shows_in_the_score(key: str) -> bool:
    """Whether the score can speak for pictures that show nothing yet. It always favours learning the background."""
    return shows_early(key) and key != "background"


def in_order_of_promise(changes: Iterable[Change], leader: Attempt, rates: Range | None) -> list[Change]:
    """These changes to the leader, by their likely gain for each trial that they take."""

    def promise(change: Change) -> float:
        return _likely_gain(change, leader, rates) / (TRIALS_FOR_A_RATE if change.key == "optimizer" else 1)

    return sorted(changes, key=promise, reverse=True)


def is_worth_a_trial(change: Change, leader: Attempt, rates: Range | None, searched: Sequence[Attempt]) -> bool:
    """Whether no trial has made a change yet, and its key is untried or it is likely to gain more than the noise."""
    if any(change.own_values.items() <= dict(attempt.recipe).items() for attempt in searched):
        return False
    if not was_varied(change, [leader, *searched]) or not shows_early(change.key) or _has_no_order(change):
        return True
    if change.key == "background":  # `ignored` lies between the others, so it is for where a tint hasn't led
        return not leader.recipe.learns_the_subject_alone
    return _likely_gain(change, leader, rates) * leader.gain > leader.noise


def was_varied(change: Change, attempts: Sequence[Attempt]) -> bool:
    """Whether these trials differ in the key that a change is to."""
    return any(len({str(getattr(attempt.recipe, key)) for attempt in attempts}) > 1 for key in change.own_values)


def _likely_gain(change: Change, leader: Attempt, rates: Range | None) -> float:
    """The share of the leader's gain that a change may add."""
    if change.key in MEMORY_KEYS:
        return 0.0
    if change.key == "background":  # the plain way comes first, since it shows what the others are worth
        return _UNKNOWN if change.own_values["background"] == "learned" else _UNKNOWN / 2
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
