"""ASHA (Li et al. 2020), in its stopping form, without the rivals whose early lead won't last."""

import math
from collections.abc import Iterable

from search.strategy.attempts import Attempt
from trainable.messages import UNFINISHED

_NEIGHBOURING_RATES = 5  # two steps of the walk


def pruning_reason(attempt: Attempt, others: Iterable[Attempt], rung: int, reduction_factor: float) -> str | None:
    """Why a trial that has just reached a rung should stop, if it should. Trials compete by their best score so far."""
    own = attempt.best_score_by(rung)
    if own is None:
        return None
    others = [other for other in others if other is not attempt and rung <= max(other.scores, default=0)]
    rivals = [other for other in others if not _is_withdrawn(other, attempt)]
    scores = sorted(score for other in rivals if (score := other.best_score_by(rung)) is not None)
    kept, place = math.ceil((len(scores) + 1) / reduction_factor), 1 + sum(score < own for score in scores)
    if place <= kept:
        return None
    base, left_out = attempt.base_quality, len(others) - len(rivals)
    measure = "score" if base is None else "quality"
    had, needed = (f"{each:.4f}" if base is None else f"{base + 1 - each:.3f}" for each in (own, scores[kept - 1]))
    field = f"{len(scores) + 1}"
    if left_out:
        field += f", not counting {left_out} that failed, diverged or had a lead that may not last"
    values = f"Its best {measure} by {rung:,} images was {had}, and going on took {needed}."
    return f"{values} It was number {place} of {field}."


def _is_withdrawn(rival: Attempt, attempt: Attempt) -> bool:
    """A rate too high to last leads at the early rungs, and would set a bar that no stable recipe can meet."""
    if rival.score is None:
        return True
    if rival.recipe.optimizer != attempt.recipe.optimizer:  # whose rate means something else
        return rival.has_overshot
    rate, own_rate = (each.recipe.learning_rate * each.recipe.reach for each in (rival, attempt))
    may_yet_overshoot = rival.status in UNFINISHED and rate < _NEIGHBOURING_RATES * own_rate
    return rate > own_rate and (may_yet_overshoot or rival.has_overshot)
