"""Which trials stop early: those that fall behind, and those whose best is past.

The first is ASHA (Li et al. 2020), in its stopping form, without the rivals whose early lead won't last. A search that
ends by itself has the stricter rules of `short_trials` too.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from search.store.results import Results
from search.strategy.attempts import Attempt
from search.strategy.scaling import effective_rate
from search.strategy.short_trials import reason_to_keep_it_short
from trainable.config import Budget
from trainable.evaluation.score import has_lost_its_gain
from trainable.messages import UNFINISHED, Progress

_SAME_RATE = 0.01  # a rate that was carried to another batch or rank has been rounded
_NEIGHBOURING_RATES = 5  # two steps of the rate search
_PATIENCE = 2  # checkpoints
_NO_GAIN = 0.01  # of the gain so far


class Stop(NamedTuple):
    """Why a trial stops early. One that has peaked is complete, and any other is pruned."""

    reason: str
    has_peaked: bool = False


def stop_after(results: Results, trial: int, progress: Progress) -> Stop | None:
    """Why a trial that has just reported this progress should stop, if it should."""
    before = results.records[trial]
    # A resumed trial repeats its last report, which was let through already.
    if progress.status != "running" or progress.images_seen <= before.images_seen:
        return None
    others = [Attempt.of(record) for record in results.searched if record is not before]
    attempt = Attempt.of(before.after(progress))
    return stop_for(attempt, others, results.manifest.budget, before.images_seen, results.ends_by_itself)


def stop_for(
    attempt: Attempt, others: Sequence[Attempt], budget: Budget, images_before: int, keeps_trials_short: bool
) -> Stop | None:
    """Why a trial that has just gone from so many images to a checkpoint should stop there, if it should."""
    is_a_rung = any(images_before < rung <= attempt.images for rung in budget.rungs)
    is_a_first_look = attempt.images == budget.first_look
    reason = _reason_of_harm(attempt, others) if is_a_first_look else None
    if keeps_trials_short and (is_a_rung or is_a_first_look):
        reason = reason or reason_to_keep_it_short(attempt, others, is_a_rung)
    if is_a_rung:
        reason = reason or pruning_reason(attempt, others, attempt.images, budget.reduction_factor)
    if reason:
        return Stop(reason)
    if has_peaked(attempt):
        peak = f"Its {attempt.objective.measure} had peaked by {attempt.best_images:,} images"
        return Stop(f"{peak}, so it ended at {attempt.images:,}.", has_peaked=True)
    return None


def has_peaked(attempt: Attempt) -> bool:
    """Whether a trial has clearly lost its gain, or has long added nothing. A rate that decays may yet recover."""
    costs = list(attempt.costs.values())
    if attempt.recipe.lr_scheduler != "constant" or attempt.gain <= attempt.noise:
        return False
    if has_lost_its_gain(costs) and costs[-1] - min(costs) > attempt.noise:
        return True
    earlier = costs[:-_PATIENCE]
    return bool(earlier) and min(earlier) - min(costs) < _NO_GAIN * attempt.gain


def pruning_reason(attempt: Attempt, others: Iterable[Attempt], rung: int, reduction_factor: float) -> str | None:
    """Why a trial that has just reached a rung should stop, if it should. Trials compete by their best cost so far."""
    own = attempt.best_cost_by(rung)
    if own is None:
        return None
    others = [other for other in others if other is not attempt and other.best_cost_by(rung) is not None]
    rivals = [other for other in others if not _is_withdrawn(other, attempt)]
    costs = sorted(cost for rival in rivals if (cost := rival.best_cost_by(rung)) is not None)
    kept = math.ceil((len(costs) + 1) / reduction_factor)
    rank = 1 + len([cost for cost in costs if cost < own])
    if rank <= kept or _is_a_useful_tie(attempt, rivals, rung):
        return None
    had, needed = _told_apart(attempt, own, costs[kept - 1])
    return f"Its best {attempt.objective.measure} by {rung:,} images was {had}, and it needed {needed} to continue."


def _reason_of_harm(attempt: Attempt, others: Sequence[Attempt]) -> str | None:
    """A trial that has made the model worse at its own photos stops, unless its pictures say otherwise."""
    images = attempt.images
    baseline = next((other for other in others if other.is_baseline and images in other.costs), None)
    draws_well = attempt.lead_over(baseline, images, images).is_measurable if baseline else attempt.gain > attempt.noise
    if draws_well or not attempt.has_done_harm:
        return None
    return f"Its rate is too high: by {images:,} images, its loss on your photos was worse than before any training."


def _is_a_useful_tie(attempt: Attempt, rivals: list[Attempt], rung: int) -> bool:
    """Whether it is within the noise of the best rival, and only the baseline has gone on so far."""
    best = min(cost for rival in rivals if (cost := rival.best_cost_by(rung)) is not None)
    would_be_alone = all(rival.is_baseline or rival.status == "pruned" for rival in rivals)
    return would_be_alone and attempt.gain > 0 and 1 - attempt.gain - best < attempt.noise


def _told_apart(attempt: Attempt, *costs: float) -> list[str]:
    """These costs as scores or qualities, with more than the usual digits if they would read alike."""
    for digits in range(attempt.objective.digits, 10):
        written = [f"{attempt.value_of(cost):.{digits}f}" for cost in costs]
        if len(set(written)) == len(costs):
            break
    return written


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
