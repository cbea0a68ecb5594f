"""ASHA (Li et al. 2020), in its stopping form, without the rivals whose early lead won't last."""

import math
from collections.abc import Iterable

from search.store.results import Results
from search.strategy.attempts import Attempt
from search.strategy.boundary import effective_rate
from trainable.messages import UNFINISHED, Progress

_SAME_RATE = 0.01  # a rate that was carried to another batch or rank has been rounded
_NEIGHBOURING_RATES = 5  # two steps of the rate search


def reason_to_prune(results: Results, trial: int, progress: Progress) -> str | None:
    """Why a trial that has just reported this progress should stop, if it should."""
    before, budget = results.records[trial], results.manifest.budget
    # A resumed trial repeats its last report, which was let through already.
    if not any(before.images_seen < rung <= progress.images_seen for rung in budget.rungs):
        return None
    others = [Attempt.of(record) for record in results.searched if record is not before]
    return pruning_reason(Attempt.of(before.after(progress)), others, progress.images_seen, budget.reduction_factor)


def pruning_reason(attempt: Attempt, others: Iterable[Attempt], rung: int, reduction_factor: float) -> str | None:
    """Why a trial that has just reached a rung should stop, if it should. Trials compete by their best cost so far."""
    own = attempt.best_cost_by(rung)
    if own is None:
        return None
    others = [other for other in others if other is not attempt and rung <= max(other.costs, default=0)]
    rivals = [other for other in others if not _is_withdrawn(other, attempt)]
    costs = sorted(cost for rival in rivals if (cost := rival.best_cost_by(rung)) is not None)
    kept = math.ceil((len(costs) + 1) / reduction_factor)
    rank = 1 + len([cost for cost in costs if cost < own])
    if rank <= kept:
        return None
    measure = "score" if attempt.base_quality is None else "quality"
    reason = (
        f"Its best {measure} by {rung:,} images was {_as_value(own, attempt)}, and it needed "
        f"{_as_value(costs[kept - 1], attempt)} to continue. It was number {rank} of {len(costs) + 1}"
    )
    if withdrawn := len(others) - len(rivals):
        reason += f", not counting {withdrawn} that failed, diverged or had a lead that may not last"
    return f"{reason}."


def _as_value(cost: float, attempt: Attempt) -> str:
    if attempt.base_quality is None:
        return f"{cost:.4f}"
    return f"{attempt.base_quality + 1 - cost:.3f}"


def _is_withdrawn(rival: Attempt, attempt: Attempt) -> bool:
    """Whether a rival is left out. A rate too high to last leads early, and sets a bar that no stable one can meet."""
    if rival.cost is None:
        return True
    if rival.recipe.optimizer != attempt.recipe.optimizer:  # whose rate means something else
        return rival.has_overshot
    rate, own_rate = effective_rate(rival.recipe), effective_rate(attempt.recipe)
    is_faster = rate > own_rate
    if math.isclose(rate, own_rate, rel_tol=_SAME_RATE):  # the scaling is rough, so the larger step is the riskier
        is_faster = rival.recipe.learning_rate > attempt.recipe.learning_rate
    may_yet_overshoot = rival.status in UNFINISHED and rate < _NEIGHBOURING_RATES * own_rate
    return is_faster and (may_yet_overshoot or rival.has_overshot)
