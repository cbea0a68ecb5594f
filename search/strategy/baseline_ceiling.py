"""Finding out that the baseline already draws as well as the photos allow, so that the search can end sooner.

The judge can't know how good a perfect adapter would be. But where a recipe that learns much faster gets no further
than the baseline did, it is the photos that set the limit.
"""

from collections.abc import Sequence

from search.strategy.attempts import Attempt, best_of
from search.strategy.scaling import effective_rate

_MUCH_MORE = 2  # times as far as the baseline moved the model


def has_outtrained(attempt: Attempt, baseline: Attempt) -> bool:
    """Whether pictures decide, and a trial has moved the model much further than the finished baseline did."""
    if not attempt.objective.by_pictures or attempt.recipe.optimizer != baseline.recipe.optimizer:
        return False
    if baseline.status != "completed" or baseline.gain <= baseline.noise:
        return False
    own, baselines = (effective_rate(each.recipe) * each.images for each in (attempt, baseline))
    return own >= _MUCH_MORE * baselines


def is_at_the_ceiling(attempts: Sequence[Attempt]) -> bool:
    """Whether the best other trial has outtrained the baseline, at a sound rate, and draws no better or worse."""
    baseline = next((attempt for attempt in attempts if attempt.is_baseline), None)
    best = best_of(attempt for attempt in attempts if not attempt.is_baseline and attempt.has_ended)
    if baseline is None or best is None or not has_outtrained(best, baseline):
        return False
    is_too_fast = best.has_overshot or best.best_images == min(best.costs)
    lead = best.lead_over(baseline, best.best_images, baseline.best_images)
    return not is_too_fast and abs(lead.size) < lead.noise
