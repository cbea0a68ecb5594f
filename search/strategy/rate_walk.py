"""The search for the best rate, with the other keys held still.

The best rate lies a little under those that diverge. One that is far too high fails within a few images, and how soon
says how far off it was, while one that is too low takes a whole trial to show it. So the walk starts high, jumps to
where the failures point, and ends when its best rate is bracketed.

A side needs no trial if the best one's own course rules it out. A rate that is still improving at the end would have
learned less if it were lower, and one that is past its best would have overshot sooner if it were higher.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from search.strategy.attempts import Attempt, best_of
from search.sweep_file.space import Range
from trainable.messages import UNFINISHED

STEP = 2
RATES_AT_ONCE = 3  # that are worth trying before any has ended
# A rate that fails after a fraction s of a trial is about 3 / s^0.75 times the best one, on the tasks it was fitted to.
_OVER_THE_BEST = 3
_POWER = 0.75
_DOUBLINGS = (0, -1, 1, *range(-2, -20, -1))  # from a guess, for trials that start before any has ended


@dataclass(frozen=True)
class Walk:
    """The trials that differ only in their rate, and the rates to try after them."""

    rates: Range
    tried: Sequence[Attempt]
    start: float
    max_images: int

    def needed_rate(self) -> float | None:
        """The next rate that the bracket needs, or None if it is closed or waits for a running trial."""
        running = len([attempt for attempt in self.tried if attempt.status in UNFINISHED])
        if best := self._best:
            return None if running else self._first_new(self._open_sides(best))
        failed = len([attempt for attempt in self.tried if attempt.status == "failed"])  # which say nothing of a rate
        return self._first_new(self._guesses(_DOUBLINGS[: running + failed + 1])) if running < RATES_AT_ONCE else None

    def further_rate(self) -> float | None:
        """The next rate for a search that has trials to spare, or None once both sides of the best have been tried."""
        if best := self._best:
            down, up = self._beside(best)
            return self._first_new([down, up] if best.peaked_early else [up, down])
        return self._first_new(self._guesses(_DOUBLINGS))

    @property
    def _best(self) -> Attempt | None:
        return best_of(attempt for attempt in self.tried if attempt.has_ended and not _was_stopped_for_harm(attempt))

    def _open_sides(self, best: Attempt) -> list[float]:
        down, up = self._beside(best)
        if best.status != "completed" or len(best.costs) < 2:  # so that its course says nothing
            return [down, up]
        if best.is_improving:
            return [up]
        has_peaked_late = best.best_images > self.max_images / 2 and not best.has_overshot
        # A lower rate would only be behind at the rung, and be stopped there.
        return [] if has_peaked_late and best.objective.by_pictures else [down]

    def _beside(self, best: Attempt) -> tuple[float, float]:
        """The rates under and over the best. The upper is halfway across any wide gap, as after too low a start."""
        rate = best.recipe.learning_rate
        higher = [attempt.recipe.learning_rate for attempt in self.tried if attempt.recipe.learning_rate > rate]
        lower = rate / STEP
        if best.has_overshot:  # the sooner it peaked, the further it was too fast
            lower = min(lower, rate * (best.best_images / self.max_images) ** _POWER)
        halfway = math.sqrt(rate * min(higher, default=self.rates.high))
        is_a_wide_gap = halfway >= rate * STEP**2
        return lower, halfway if is_a_wide_gap else rate * STEP

    def _guesses(self, doublings: Sequence[int]) -> list[float]:
        """Rates around where the failures point, for as long as no rate has helped."""
        if any(attempt.status == "out_of_memory" for attempt in self.tried):  # no rate would mend that
            return []
        ended = [attempt for attempt in self.tried if attempt.status not in (*UNFINISHED, "failed")]
        guess = self.start
        if nearest_miss := min(ended, key=lambda attempt: attempt.recipe.learning_rate, default=None):
            lasted = max(1, nearest_miss.images) / self.max_images
            if _was_stopped_for_harm(nearest_miss):  # and would have lasted a while longer, had it been left to diverge
                lasted = min(1, 2 * lasted)
            guess = nearest_miss.recipe.learning_rate * lasted**_POWER / _OVER_THE_BEST
        return [guess * STEP**doubling for doubling in doublings]

    def _first_new(self, rates: list[float]) -> float | None:
        for rate in map(self.rates.tidy, rates):
            if all(abs(math.log(rate / attempt.recipe.learning_rate, STEP)) > 1 / 2 for attempt in self.tried):
                return rate
        return None


def _was_stopped_for_harm(attempt: Attempt) -> bool:
    """Whether a trial was stopped at its first pictures, and had made the model worse by then."""
    was_stopped_at_once = attempt.objective.by_pictures and attempt.status == "pruned" and len(attempt.costs) == 1
    return was_stopped_at_once and attempt.has_done_harm
