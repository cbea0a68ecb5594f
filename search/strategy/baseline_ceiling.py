"""Finding out that the baseline already draws as well as the photos allow, so that the search can end sooner.

The judge can't know how good a perfect adapter would be. But where a recipe that learns much faster gets no further
than the baseline did, it is the photos that set the limit.
"""

from collections.abc import Sequence

from search.strategy.attempts import Attempt
from search.strategy.scaling import effective_rate

_MUCH_MORE = 2  # times as far as the baseline moved the model
_MOST_TIMES_FASTER = 12  # than the baseline; further out, a tie may lie beyond a peak that no trial has found
_GOOD = 0.5  # of quality, for a baseline of which most pictures would be accepted


def has_outtrained(attempt: Attempt, baseline: Attempt) -> bool:
    """Whether pictures decide, and a trial has moved the model much further than a good baseline did."""
    if not attempt.objective.by_pictures or attempt.recipe.optimizer != baseline.recipe.optimizer:
        return False
    if baseline.status != "completed" or baseline.gain < _GOOD:
        return False
    own_rate, baselines_rate = effective_rate(attempt.recipe), effective_rate(baseline.recipe)
    has_gone_further = own_rate * attempt.images >= _MUCH_MORE * baselines_rate * baseline.images
    return has_gone_further and own_rate <= _MOST_TIMES_FASTER * baselines_rate


def is_at_the_ceiling(attempts: Sequence[Attempt]) -> bool:
    """Whether no trial draws measurably better than the baseline, and one that has outtrained it draws as well."""
    baseline = next((attempt for attempt in attempts if attempt.is_baseline and attempt.costs), None)
    others = [attempt for attempt in attempts if not attempt.is_baseline and attempt.has_ended and attempt.gain]
    if baseline is None:
        return False
    if any(other.lead_over(baseline, other.best_images, baseline.best_images).is_measurable for other in others):
        return False

    def ends_as_well(other: Attempt) -> bool:
        return not baseline.lead_over(other, baseline.best_images, max(other.costs)).is_measurable

    return any(has_outtrained(other, baseline) and ends_as_well(other) for other in others)
