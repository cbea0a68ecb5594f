"""By how much the winner won, and how surely. Every number here is of the measurement that decided."""

from search.output.pick_findings import against_the_judge
from search.output.wording import named, of_the_base_model, trials_named
from search.store.results import Results
from search.verdict.contender import Contender
from search.verdict.decision import Verdict
from trainable.messages import UNFINISHED
from trainable.phrases import counted


def lead_of(results: Results, verdict: Verdict, winner: Contender) -> str:
    """The winner's value and what it rests on, and how it stands against the baseline and its rivals."""
    if verdict.pick:
        own = f"{_its_value(results, winner)}. " if _has_a_figure(results, verdict, winner) else ""
        return f"{own}{against_the_judge(results, verdict)}"
    sentences = [_its_value(results, winner) + _against_the_baseline(results, verdict, winner)]
    if not results.manifest.loads_its_model:
        sentences.append("Those are the trainer's own samples, which also chose it, so they flatter it.")
    if winner.awaits_a_race:
        return f"{sentences[0]} Only the final round can tell whether that holds."
    if not winner.has_enough_cases:
        sentences.append("That is too little to call anything clearly better.")
    if is_no_clear_gain(winner):
        sentences.append(f"It {'is no' if winner.cost >= 1 else 'is not clearly'} better than the base model.")
    return " ".join(filter(None, [*sentences, _against_its_rivals(results, verdict, winner)]))


def is_no_clear_gain(winner: Contender) -> bool:
    """Whether the winner is no better than the base model, or was measured well enough to say that it may not be."""
    return winner.cost >= 1 or (winner.has_enough_cases and not winner.beats_the_base_model)


def _its_value(results: Results, winner: Contender) -> str:
    objective = results.objective
    measure = "final quality" if objective.by_pictures and not winner.awaits_a_race else objective.measure
    if len(winner.runs) > 1:
        measure = f"mean {measure}"
    case = "training image" if results.manifest.settings["data"]["validation"] == 0 else "held-out image"
    basis = counted(winner.cases, "picture" if objective.by_pictures else case)
    if len(winner.runs) > 1:
        basis += f" and {len(winner.runs)} seeds"
    return f"Its {measure} is {objective.figure(winner.value)}{_interval(results, winner)} on {basis}"


def _interval(results: Results, winner: Contender) -> str:
    if not winner.has_enough_cases:
        return ""
    objective, low, high = results.objective, winner.value - winner.margin, winner.value + winner.margin
    if not objective.by_pictures:
        low = max(0, low)
    if objective.by_our_judge and winner.value <= 1:
        high = min(1, high)
    return f" (95% interval {objective.figure(low)} to {objective.figure(high)})"


def _against_the_baseline(results: Results, verdict: Verdict, winner: Contender) -> str:
    """The end of the sentence that gives the winner's value."""
    baseline, objective = verdict.baseline, results.objective
    if results.manifest.ranks_files or len(results.searched) == 1:
        return f", against {of_the_base_model(results)} for the base model."
    if winner.trial == 0:
        return f". It is the baseline{', and the best of those that may win' if verdict.vetoes else ''}."
    if baseline is None or baseline.first.status in UNFINISHED:
        return ". The baseline has no result."
    if 0 in verdict.vetoes:
        return "."
    is_comparable = _has_a_figure(results, verdict, baseline) or winner.awaits_a_race
    theirs = f"the baseline's {objective.figure(baseline.value)}" if is_comparable else "the baseline"
    if _is_clearly_better(winner, baseline):
        return f", clearly better than {theirs}."
    if winner.is_undecided_against(baseline):
        return f". Whether that is better than {theirs} is undecided."
    return f", against {theirs}." if is_comparable else "."


def _against_its_rivals(results: Results, verdict: Verdict, winner: Contender) -> str:
    """A sentence on the winner's nearest rival. The baseline counts as one only if it is ahead, or had won."""
    rivals = [other for other in verdict.others if not other.awaits_a_race]
    comparable = [other for other in rivals if _has_a_figure(results, verdict, other)]
    if ahead := [other for other in comparable if other.cost < winner.cost]:
        best = min(ahead, key=lambda other: other.cost)
        rival = _with_its_value(results, verdict, best)
        if verdict.saving:
            return f"{rival} can't be told from it, so {verdict.saving}."
        if winner.is_defending:
            return f"{rival} is ahead, but not by enough to take the earlier winner's place."
        return f"{rival} is ahead on one seed, but only repeated recipes could win."
    if beaten := [other for other in rivals if other.is_defending]:
        return f"{_with_its_value(results, verdict, beaten[0])} had won before, and is now beaten."
    rivals = [other for other in rivals if other.trial != 0]
    if undecided := [other for other in verdict.undecided if other.trial != 0]:
        nearest, *more = undecided
        call = f"{_with_its_value(results, verdict, nearest)} is too close to call"
        if more:
            call += f", as {'is' if len(more) == 1 else 'are'} {trials_named(results, [each.first for each in more])}"
        return f"{call}."
    if not rivals:
        return ""
    is_clear = verdict.is_clearly_behind(rivals[0]) and winner.beats_the_base_model
    outcome = "is clearly behind" if is_clear else "comes next"
    return f"{_with_its_value(results, verdict, rivals[0])} {outcome}."


def _with_its_value(results: Results, verdict: Verdict, contender: Contender) -> str:
    name = named(results, contender.first, opens_a_sentence=True)
    if not _has_a_figure(results, verdict, contender):
        return name
    return f"{name} ({'mean ' if len(contender.runs) > 1 else ''}{results.objective.figure(contender.value)})"


def _has_a_figure(results: Results, verdict: Verdict, contender: Contender) -> bool:
    """Whether its value was measured as the winner's was. One that dropped out of the race drew fewer pictures."""
    return not results.objective.by_pictures or verdict.final_quality(contender.trial) is not None


def _is_clearly_better(winner: Contender, other: Contender) -> bool:
    """Whether the winner clearly beats the other, and the base model too: beating a harmful recipe is no feat."""
    return winner.clearly_beats(other) and winner.beats_the_base_model
