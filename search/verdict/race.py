"""The final round: a race between the finalists and the baseline, on seeds that chose none of them.

In each heat they all draw on the same new seeds, so they are compared picture by picture. A trial that is clearly
behind drops out. The others go on while any call is close, and while the race has work left to spend.

A trial runs as its latest good checkpoint, at full strength. In the first heat it also enters another checkpoint and
other strengths, but one of those takes that place only on evidence: the best of several is usually just the luckiest.

The race is replayed from the records. At the first judgement that they lack, it stops and asks for that.
"""

import math
from dataclasses import dataclass

from search.planning.final_round import RacePlan
from search.store.records import Record
from search.store.results import Results
from search.store.weights import Candidate
from search.verdict.contender import Contender, shows_a_lead
from search.verdict.rounds import RoundRequest, heat_name, heats_of, joined, judgements_in
from trainable.messages import Judgement

_CONFIDENCE_AT_CHECKPOINTS = 0.9  # lower than in the race, since they are looked at only once
_LEAST_GAIN_KEPT = 0.5  # of the best checkpoint's; a few pictures may prove no lead even over a collapse


@dataclass(frozen=True)
class Entrant:
    """A trial in the race. Each record is a copy, with one candidate and its judgement over the heats so far."""

    record: Record
    challenger: Record | None = None  # another of its candidates that is ahead, though not yet beyond luck

    @property
    def candidates(self) -> list[Candidate]:
        """Those that would draw in its next heat."""
        return [record.candidate for record in (self.record, self.challenger) if record]


class Race:
    """Replays a sweep's final round. Once a step has added to `lacking`, what it returns isn't the outcome yet.

    Where the loss decides, there is no plan for a race. The first heat then draws the samples and measures the drift.
    """

    def __init__(self, results: Results) -> None:
        manifest = results.manifest
        self.results, self.manifest = results, manifest
        self.name, self.plan = manifest.final_round or "", manifest.race or RacePlan()
        self.defender, self.max_drift = manifest.defender, results.search.max_drift
        self.is_closed = manifest.race_is_closed
        self.heats_run = 1
        self.lacking: list[RoundRequest] = []

    def first_heat(self, record: Record) -> Entrant | None:
        """Enters a trial, without the candidates that may not win. If none may, it keeps the one that drifts least."""
        if self.is_closed:
            return Entrant(stored) if (stored := self.results.records[record.trial]).final else None
        judged = self._judged(record, self._candidates_of(record), heats=1)
        if judged is None:
            return None
        allowed = {each: judgement for each, judgement in judged.items() if not veto_of(judgement, self.max_drift)}
        least_drift = min(judged, key=lambda each: (judged[each].is_broken, judged[each].drift or 0))
        return _entrant(record, allowed or {least_drift: judged[least_drift]})

    def later_heats(self, entrants: list[Entrant]) -> list[Entrant]:
        """Runs heats until no call is close, or the work is spent."""
        field, running = {entrant.record.trial: entrant for entrant in entrants}, entrants
        newcomers = [entrant.record for entrant in entrants if not self.manifest.is_defending(entrant.record.trial)]
        sets_left = self.plan.sets - sum(len(self._candidates_of(record)) for record in newcomers)
        while running and self.heats_run < self.plan.heats and not self.is_closed:
            runners = self._next_heat(running, sets_left)
            judged = [self._judged(runner.record, runner.candidates, self.heats_run + 1) for runner in runners]
            if self.lacking or not any(judged):
                break
            self.heats_run += 1
            sets_left -= sum(map(self._sets_for, runners))
            running = [_entrant(runner.record, its) for runner, its in zip(runners, judged, strict=True) if its]
            field |= {entrant.record.trial: entrant for entrant in running}
        return list(field.values())

    def in_every_heat(self, record: Record, strength: float) -> Record:
        """The record with its checkpoint's judgement, at this strength, over all the heats that were run."""
        if self.is_closed:
            return self.results.records[record.trial]
        weights = record.chosen.weights if record.chosen else record.weights_at(_latest_good_checkpoint(record))
        judged = self._judged(record, [Candidate(weights=weights, strength=strength)], self.heats_run)
        return _entrant(record, judged).record if judged else record

    def as_picked(self, record: Record, pick: Candidate, heats_run: int | None) -> Record:
        """The record of a trial that a person chose, with what they chose, judged in as many heats as it has run.

        If the race is over and ran more than that, the next of those is added to `lacking`.
        """
        candidate = Candidate(weights=pick.weights, strength=pick.strength)
        most = self.plan.heats
        if heats_run and not self.is_closed:
            most = heats_run
            self._judged(record, [candidate], heats_run)  # only to note what is lacking
        heats = min(most, len(heats_of(record, self.name, candidate.key)))
        judged = self._judged(record, [candidate], heats) if heats else None
        return _entrant(record, judged).record if judged else record.model_copy(update={"chosen": candidate})

    def _candidates_of(self, record: Record) -> list[Candidate]:
        """A trial's entries in the first heat. The first is the one that the others must beat."""
        usual = _latest_good_checkpoint(record)
        others = sorted(record.saved.keys() - {usual}, key=lambda images: record.costs.get(images, math.inf))
        candidates = [Candidate(weights=record.weights_at(images)) for images in (usual, *others[:1])]
        candidates += [Candidate(weights=candidates[0].weights, strength=each) for each in self.plan.other_strengths]
        is_a_long_shot = record.status == "pruned"
        candidates = candidates[: 1 if is_a_long_shot else self.plan.candidates]
        if self.defender and self.manifest.is_defending(record.trial):
            return [self.defender, *(candidate for candidate in candidates if candidate.key != self.defender.key)]
        return candidates

    def _next_heat(self, running: list[Entrant], sets_left: int) -> list[Entrant]:
        """Those that draw next, if any do. The baseline and the defender stay, since they are the yardsticks."""
        leader, *others = sorted(
            running, key=lambda entrant: (self._contender(entrant.record).cost, entrant.record.trial)
        )
        close = [other for other in others if self._is_close(leader, other)]
        if not close and not leader.challenger and self._contender(leader.record).beats_the_base_model:
            return []
        behind = [Entrant(other.record) for other in others if other not in close and self._must_stay(other)]
        runners = [leader, *close, *behind]
        for place in reversed(range(len(runners))):  # challengers make room, the last one's first
            if sum(map(self._sets_for, runners)) > sets_left:
                runners[place] = Entrant(runners[place].record)
        return runners if sum(map(self._sets_for, runners)) <= sets_left else []

    def _must_stay(self, entrant: Entrant) -> bool:
        return entrant.record.trial == 0 or self.manifest.is_defending(entrant.record.trial)

    def _sets_for(self, entrant: Entrant) -> int:
        """The work of its next heat. A defender comes on top of the planned finalists, so its own set isn't counted."""
        return len(entrant.candidates) - self.manifest.is_defending(entrant.record.trial)

    def _is_close(self, leader: Entrant, other: Entrant) -> bool:
        """Among finalists, only these very weights are in question. The baseline's recipe is, with its seed's luck."""
        ahead = self._contender(leader.record)
        beats = ahead.clearly_beats if other.record.trial == 0 else ahead.draws_better_than
        return not all(beats(self._contender(record)) for record in (other.record, other.challenger) if record)

    def _contender(self, record: Record) -> Contender:
        return Contender(record, self.manifest.held_out)

    def _judged(self, record: Record, candidates: list[Candidate], heats: int) -> dict[Candidate, Judgement] | None:
        """Each candidate's judgement over so many heats, or None if the record lacks any of that."""
        rounds = [judgements_in(record, heat_name(self.name, heat)) for heat in range(heats)]
        for heat, judgements in enumerate(rounds):
            if missing := tuple(candidate for candidate in candidates if candidate.key not in judgements):
                if not record.not_judged:
                    self.lacking.append(RoundRequest(record, heat_name(self.name, heat), missing, heat))
                return None
        return {candidate: joined([judgements[candidate.key] for judgements in rounds]) for candidate in candidates}


def veto_of(judgement: Judgement | None, max_drift: float | None) -> str:
    """Why weights with this judgement in the final round may not win, if they may not."""
    if judgement and judgement.is_broken:
        return "it makes the model's output NaN or infinite"
    if judgement and max_drift and (judgement.drift or 0) > max_drift:
        return f"its drift of {judgement.drift:.3g} is over search.max_drift, {max_drift:g}"
    return ""


def _latest_good_checkpoint(record: Record) -> int:
    """The images at the latest saved checkpoint that the search's pictures don't show to be worse than the best."""
    judgements, costs, best = record.judgements, record.costs, record.best_images

    def is_worse(images: int) -> bool:
        has_collapsed = costs[best] < 1 and 1 - costs[images] < _LEAST_GAIN_KEPT * (1 - costs[best])
        return has_collapsed or shows_a_lead(judgements[best], judgements[images], _CONFIDENCE_AT_CHECKPOINTS)

    later = [images for images in record.saved if images > best and images in judgements]
    return max((images for images in later if not is_worse(images)), default=best)


def _entrant(record: Record, judged: dict[Candidate, Judgement]) -> Entrant:
    """A trial as the first of these candidates, unless the pictures show another to be better."""

    def quality(candidate: Candidate) -> float:
        return judged[candidate].quality or 0

    def running_as(candidate: Candidate) -> Record:
        return record.model_copy(update={"chosen": candidate, "final": judged[candidate]})

    usual, *others = judged
    proven = [other for other in others if shows_a_lead(judged[other], judged[usual])]
    standing, best = max(proven, key=quality, default=usual), max(judged, key=quality)
    return Entrant(running_as(standing), running_as(best) if quality(best) > quality(standing) else None)
