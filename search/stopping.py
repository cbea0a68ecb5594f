"""ASHA (Li et al. 2020), in its stopping form, read off the records."""

import math
from collections.abc import Iterable
from itertools import accumulate

from search.records import UNFINISHED, Record
from trainable.config import Budget

_GAIN_KEPT = 0.75
_NEIGHBOURING_RATES = 5  # two steps of the opening walk


def pruning_reason(record: Record, others: Iterable[Record], budget: Budget) -> str | None:
    """Why a trial that has just been scored should stop, if it should. Trials compete by their best score so far."""
    rung = record.images_seen
    own = record.best_score_by(rung)
    if own is None or rung not in budget.rungs or record.trial == 0 or record.repeat_of is not None:
        return None
    rivals = [other for other in others if other.trial != record.trial and not _is_withdrawn(other, record)]
    scores = [score for other in rivals if (score := other.best_score_by(rung)) is not None]
    kept, place = math.ceil((len(scores) + 1) / budget.reduction_factor), 1 + sum(score < own for score in scores)
    if place <= kept:
        return None
    return f"It was number {place} of {len(scores) + 1} at {rung:,} images, where the best {kept} went on."


def _is_withdrawn(rival: Record, record: Record) -> bool:
    """A rate too high to last leads at the early rungs, and would set a bar that no stable recipe can meet."""
    if rival.score is None or rival.repeat_of is not None:
        return True
    rate, own_rate = rival.recipe.learning_rate, record.recipe.learning_rate
    may_yet_overshoot = rival.status in UNFINISHED and rate < _NEIGHBOURING_RATES * own_rate
    return rate > own_rate and (may_yet_overshoot or _overshot(rival))


def _overshot(record: Record) -> bool:
    scores = [evaluation.score for evaluation in record.evaluations]
    return any(1 - score < _GAIN_KEPT * (1 - best) for score, best in zip(scores, accumulate(scores, min), strict=True))
