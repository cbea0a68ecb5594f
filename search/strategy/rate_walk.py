"""The search for the best rate, with the other keys held still.

The best rate lies a little under those that diverge. One that is far too high fails within a few images, and how soon
says how far off it was, while one that is too low takes a whole trial to show it. So the walk starts high, jumps to
where the failures point, and ends when the rates on either side of its best have done no better.
"""

import math
from collections.abc import Iterator, Sequence

from search.config.space import Range
from search.strategy.attempts import Attempt, best_of
from trainable.messages import UNFINISHED

STEP = 2
# A rate that fails after a fraction s of a trial is about 3 / s^0.75 times the best one, on the tasks it was fitted to.
_OVER_THE_BEST = 3
_POWER = 0.75
_DOUBLINGS = (0, -1, 1, *range(-2, -20, -1))  # from a guess, for trials that start before any has ended


def next_rate(rates: Range, tried: Sequence[Attempt], start: float, max_images: int) -> float | None:
    """The rate to try after the walk's trials so far, or None once it has nothing to add."""
    for rate in map(rates.tidy, _promising(tried, start, rates.high, max_images)):
        if all(abs(math.log(rate / attempt.recipe.learning_rate, STEP)) > 1 / 2 for attempt in tried):
            return rate
    return None


def _promising(tried: Sequence[Attempt], start: float, highest: float, max_images: int) -> Iterator[float]:
    ended = [attempt for attempt in tried if attempt.status not in UNFINISHED]
    if best := best_of(ended):
        rate = best.recipe.learning_rate
        higher = [attempt.recipe.learning_rate for attempt in tried if attempt.recipe.learning_rate > rate]
        # Halfway across a wide gap, as after too low a start.
        up = max(rate * STEP, math.sqrt(rate * min(higher, default=highest)))
        down = rate / STEP
        yield from (down, up) if best.peaked_early else (up, down)
        return
    if any(attempt.status in ("failed", "out_of_memory") for attempt in ended):  # no rate would mend that
        return
    if nearest_miss := min(ended, key=lambda attempt: attempt.recipe.learning_rate, default=None):
        lasted = max(1, nearest_miss.images) / max_images
        start = nearest_miss.recipe.learning_rate * lasted**_POWER / _OVER_THE_BEST
    yield from (start * STEP**doublings for doublings in _DOUBLINGS)
