"""The search for the best rate, with the other keys held still.

The best rate lies a little under those that diverge. One that is far too high fails within a few images, and how soon
says how far off it was, while one that is too low takes a whole trial to show it. So the walk starts at the top of the
range, jumps to where the failures point, and ends when the rates on either side of its best have done no better.
"""

import math
import random
from collections.abc import Iterator, Sequence

from search.config.space import Range
from search.strategy.attempts import Attempt
from trainable.messages import UNFINISHED

STEP = 2
_UNDER_THE_EDGE = 3  # the best rate, below the one that would diverge at a trial's very end
_POWER = 0.75
_LEAP = 4
_STRAIGHT = 1.7
_AROUND = (0, -2, -1, 1, -3, -4)
_BOTH = True


def next_rate(rates: Range, steps: Sequence[Attempt], start: float | None, length: int, seed: int) -> float | None:
    """`steps` are the walk's trials so far, and `length` a full trial's images. None once it has nothing to add."""
    tried = [step.recipe.learning_rate for step in steps]
    for wanted in _promising(steps, start or rates.high / STEP ** random.Random(seed).random(), length):
        rate = rates.tidy(wanted)
        if all(abs(math.log(rate / each, STEP)) > 1 / 2 for each in tried):
            return rate
    return None


def _promising(steps: Sequence[Attempt], start: float, length: int) -> Iterator[float]:
    if any(step.status in ("failed", "out_of_memory") for step in steps):  # no rate would mend that
        return
    ended = [step for step in steps if step.status not in UNFINISHED]
    if gained := [step for step in ended if step.has_gained]:
        best = min(gained, key=lambda step: step.score or 0)
        rate = best.recipe.learning_rate
        if _is_still_climbing(best):
            yield rate * _LEAP
        yield from (rate / STEP, rate * STEP) if best.peaked_early else (rate * STEP, rate / STEP)
        return
    for step in ended:
        start = min(start, step.recipe.learning_rate * (step.images / length)**_POWER / _UNDER_THE_EDGE)
    yield from (start * STEP**power for power in _AROUND)


def _is_still_climbing(step):
    end = max(step.scores)
    half = max((i for i in step.scores if i <= end * 0.7), default=None)
    return half and (1 - step.scores[end]) / end > _STRAIGHT / 2 * (1 - step.scores[half]) / half
