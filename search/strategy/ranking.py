"""Putting contenders in order, and choosing among the best. Only their values count, never how long a trial took."""

from search.strategy.contender import Contender

_NEARLY_ALL = 0.97  # of the best value's gain, which a cheaper recipe must keep to win a tie
_MATERIALLY = 2  # times fewer images, or a smaller adapter


def rank(contenders: list[Contender]) -> tuple[list[Contender], Contender, str]:
    """The contenders from best to worst, the winner, and what it saves if it hasn't the best value."""
    by_value = sorted(contenders, key=lambda contender: (contender.cost, contender.trial))
    repeated = [contender for contender in by_value if len(contender.runs) > 1]
    # The best of many single runs is flattered by luck, so once two are repeated the choice is among the repeated.
    if len(repeated) > 1:
        eligible = repeated
        ranking = repeated + [contender for contender in by_value if len(contender.runs) == 1]
    else:
        eligible = ranking = by_value
    best, *rivals = eligible
    for rival in rivals:
        if saving := _saving(rival, best):
            return ranking, rival, saving
    return ranking, best, ""


def _saving(rival: Contender, best: Contender) -> str:
    """What makes a rival the better buy, if it is as good as far as anything shows, stable, and much cheaper."""
    gain, best_gain = 1 - rival.cost, 1 - best.cost
    if best_gain <= 0 or gain < _NEARLY_ALL * best_gain or not rival.is_stable or not rival.ties_with(best):
        return ""
    own, other = rival.first.recipe, best.first.recipe
    if (own.lora_targets, own.train_text_encoder) != (other.lora_targets, other.train_text_encoder):
        return ""  # the records don't say which adapter is the smaller
    images = max(run.kept_images for run in rival.runs)
    others_images = max(run.kept_images for run in best.runs)
    if images > others_images or own.lora_rank > other.lora_rank:
        return ""
    if own.lora_rank * _MATERIALLY <= other.lora_rank:
        return f"its adapter is smaller (rank {own.lora_rank}, against {other.lora_rank})"
    if images * _MATERIALLY <= others_images:
        return f"it gets there sooner ({images:,} images, against {others_images:,})"
    return ""
