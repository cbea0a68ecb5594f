"""Putting contenders in order, and choosing among the best. Only their values count, never how long a trial took."""

from search.verdict.contender import Contender

_NEARLY_ALL = 0.97  # of the best value's gain, which a cheaper recipe must keep to win a close call
_ALSO_SET_THE_SIZE = ("lora_targets", "train_text_encoder", "lora_variant", "lokr_factor")  # beside the rank
_MATERIALLY = 2  # times fewer images, or a smaller adapter


def rank(contenders: list[Contender]) -> tuple[list[Contender], Contender | None, str]:
    """The contenders from best to worst, the winner, and what it saves if it hasn't the best value.

    The best of many is flattered by luck, so the choice is among those that were tested furthest: that stayed longest
    in the final round, and that were repeated, once two are. An earlier winner keeps its place unless one beats it.
    """
    if not contenders:
        return [], None, ""
    are_repeated = len([contender for contender in contenders if len(contender.runs) > 1]) > 1

    def how_far_tested(contender: Contender) -> tuple[bool, int, bool]:
        return not contender.awaits_a_race, contender.cases, are_repeated and len(contender.runs) > 1

    by_value = sorted(contenders, key=lambda contender: (contender.cost, contender.trial))
    ranking = sorted(by_value, key=how_far_tested, reverse=True)
    leader = ranking[0]
    ranking.sort(key=lambda contender: not contender.clearly_beats(leader))  # no test makes up for being clearly worse
    eligible = [contender for contender in ranking if how_far_tested(contender) == how_far_tested(ranking[0])]
    defender = next((each for each in eligible if each.is_defending and not each.awaits_a_race), None)
    if defender and not any(contender.unseats(defender) for contender in eligible):
        return [defender, *(contender for contender in ranking if contender is not defender)], defender, ""
    best, *rivals = (contender for contender in eligible if contender is not defender)
    for rival in rivals:
        if saving := _saving(rival, best):
            return ranking, rival, saving
    return ranking, best, ""


def _saving(rival: Contender, best: Contender) -> str:
    """Why a rival is the better buy, if it has nearly the same value, is stable, and is much cheaper."""
    gain, best_gain = 1 - rival.cost, 1 - best.cost
    if best_gain <= 0 or gain < _NEARLY_ALL * best_gain or not rival.is_stable or not rival.is_undecided_against(best):
        return ""
    own, other = rival.first.recipe, best.first.recipe
    if any(getattr(own, key) != getattr(other, key) for key in _ALSO_SET_THE_SIZE):
        return ""  # the records don't say which adapter is the smaller
    images = max(run.weights.images for run in rival.runs)
    others_images = max(run.weights.images for run in best.runs)
    if images > others_images or own.lora_rank > other.lora_rank:
        return ""
    if own.is_smaller_than(other, _MATERIALLY):
        return f"the smaller wins (rank {own.lora_rank}, against {other.lora_rank})"
    if images * _MATERIALLY <= others_images:
        return f"the quicker wins ({images:,} images, against {others_images:,})"
    return ""
