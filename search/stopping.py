"""ASHA (Li et al. 2020), in its stopping form, read off the records."""

import math
from collections.abc import Iterable

from search.records import Record
from trainable.config import Budget


def pruning_reason(record: Record, others: Iterable[Record], budget: Budget) -> str | None:
    """Why a trial that has just been scored should stop, if it should.

    Trials compete by their best score so far. One that diverged later is withdrawn from every rung: early leaders
    often do, and would otherwise set a bar that no stable recipe can meet.
    """
    rung = record.images_seen
    own = record.best_score_by(rung)
    if own is None or rung not in budget.rungs or record.trial == 0 or record.repeat_of is not None:
        return None
    rivals = [
        other for other in others if other.trial != record.trial and other.repeat_of is None and other.score is not None
    ]
    scores = [score for other in rivals if (score := other.best_score_by(rung)) is not None]
    kept, place = math.ceil((len(scores) + 1) / budget.reduction_factor), 1 + sum(score < own for score in scores)
    if place <= kept:
        return None
    return f"It was number {place} of {len(scores) + 1} at {rung:,} images, where the best {kept} went on."
