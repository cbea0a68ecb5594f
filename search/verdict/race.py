"""The final round: a race between the finalists and the baseline, on seeds that chose none of them.

In the first heat each trial enters several candidates: its two best checkpoints, and other strengths. All draw on the
same seeds, so they are compared picture by picture. A trial runs another heat, with the better half of its candidates,
only while its call against the leader is close, and while the race has work left to spend.

The race is replayed from the records. At the first judgement that they lack, it stops and asks for that.
"""

import math
from dataclasses import dataclass, replace

from search.store.records import Record
from search.store.results import Results
from search.verdict.contender import Contender
from search.verdict.rounds import Candidate, RoundRequest, heat_name, joined, judgements_in


@dataclass(frozen=True)
class Entrant:
    """A trial in the race: its candidates that are still in, the best first, and how many heats they have run."""

    record: Record  # a copy, whose `final` is the best candidate's judgement over those heats
    candidates: tuple[Candidate, ...]
    heats: int
    has_failed: bool = False  # to be judged in a later heat, so that it stays where it is

    @property
    def better_half(self) -> tuple[Candidate, ...]:
        """The candidates that go on to its next heat."""
        return self.candidates[: math.ceil(len(self.candidates) / 2)]


class Race:
    """Replays a sweep's final round. Once a step has added to `lacking`, what it returns isn't the outcome yet.

    Where the loss decides, there is no plan for a race. The first heat then draws the samples and measures the drift.
    """

    def __init__(self, results: Results, name: str) -> None:
        self.name, self.plan = name, results.race_plan
        self.held_out = results.manifest.held_out
        self.max_drift = results.search.max_drift or math.inf
        self.heats_run = 1
        self.lacking: list[RoundRequest] = []

    def first_heat(self, record: Record) -> Entrant | None:
        """Enters a trial, without the candidates that drift too far. If all do, it keeps the one that drifts least."""
        # A first heat is stored whole, so one that is there says who ran in it.
        candidates = tuple(judgements_in(record, self.name)) or self._candidates_of(record)
        if (entrant := self._after(record, candidates, heats=1)) is None:
            return None
        drifts = {candidate: judgement.drift or 0 for candidate, judgement in judgements_in(record, self.name).items()}
        allowed = tuple(candidate for candidate in entrant.candidates if drifts[candidate] <= self.max_drift)
        return self._after(record, allowed or (min(drifts, key=drifts.__getitem__),), heats=1)

    def later_heats(self, entrants: list[Entrant]) -> list[Entrant]:
        """Runs heats until no call is close, or the work is spent."""
        field = {entrant.record.trial: entrant for entrant in entrants}
        sets_left = self.plan.sets - sum(len(self._candidates_of(entrant.record)) for entrant in entrants)
        while field and (runners := self._next_heat(list(field.values()), sets_left)):
            sets_left -= sum(len(runner.better_half) for runner in runners)
            after = [self._after(runner.record, runner.better_half, runner.heats + 1) for runner in runners]
            if self.lacking:
                break
            for runner, went_on in zip(runners, after, strict=True):
                field[runner.record.trial] = went_on or replace(runner, has_failed=True)
        self.heats_run = max((entrant.heats for entrant in field.values()), default=1)
        return list(field.values())

    def in_every_heat(self, record: Record, strength: float) -> Record:
        """The record with its chosen checkpoint's judgement, at this strength, over all the heats that were run."""
        entrant = self._after(record, (Candidate(record.chosen_images, strength),), self.heats_run)
        return entrant.record if entrant else record

    def as_picked(self, record: Record, candidate: Candidate) -> Record:
        """The record of a trial that a person chose, with the final judgement of the weights that they chose."""
        if not judgements_in(record, self.name) and candidate == Candidate(record.kept_images):
            return record  # which needn't race to be exported as it is
        if (entrant := self.first_heat(record)) is None:
            return record
        heats = 0
        while candidate in judgements_in(record, heat_name(self.name, heats)):
            heats += 1
        picked = self._after(record, (candidate,), heats) if heats else None  # it has none if it has trained on since
        return (picked or entrant).record

    def _candidates_of(self, record: Record) -> tuple[Candidate, ...]:
        candidates = [Candidate(record.kept_images)]
        if record.second_best:
            candidates.append(Candidate(record.second_best))
        candidates += [Candidate(record.kept_images, strength) for strength in self.plan.other_strengths]
        return tuple(candidates[: self.plan.candidates])

    def _next_heat(self, field: list[Entrant], sets_left: int) -> list[Entrant]:
        """Those that draw next. Any that the leader has left behind, but not beaten, catch up before it goes on."""
        leader, *others = sorted(field, key=lambda one: (-one.heats, one.record.cost, one.record.trial))
        close = [other for other in others if not other.has_failed and self._is_close(leader, other)]
        close.sort(key=lambda other: other.record.trial != 0)  # the call against the baseline matters most
        if behind := [other for other in close if other.heats < leader.heats]:
            return _as_many_as_fit(behind, sets_left)
        is_settled = len(leader.better_half) == 1 and self._contender(leader).beats_the_base_model
        if leader.has_failed or leader.heats >= self.plan.heats or (is_settled and not close):
            return []
        runners = _as_many_as_fit([leader, *close], sets_left)
        return runners if len(runners) > 1 or not close else []  # alone, the leader would settle no call

    def _is_close(self, leader: Entrant, other: Entrant) -> bool:
        """Among finalists, only these very weights are in question. The baseline's recipe is, with its seed's luck."""
        ahead, behind = self._contender(leader), self._contender(other)
        return not (ahead.clearly_beats(behind) if other.record.trial == 0 else ahead.draws_better_than(behind))

    def _contender(self, entrant: Entrant) -> Contender:
        return Contender(entrant.record, self.held_out)

    def _after(self, record: Record, candidates: tuple[Candidate, ...], heats: int) -> Entrant | None:
        """A trial once these candidates have run so many heats, or None if its record lacks any of that."""
        judged = [judgements_in(record, heat_name(self.name, heat)) for heat in range(heats)]
        for heat, judgements in enumerate(judged):
            if missing := tuple(candidate for candidate in candidates if candidate not in judgements):
                if not record.not_judged:
                    self.lacking.append(RoundRequest(record, heat_name(self.name, heat), missing, heat))
                return None
        totals = {candidate: joined([judgements[candidate] for judgements in judged]) for candidate in candidates}
        in_order = tuple(sorted(candidates, key=lambda candidate: -(totals[candidate].quality or 0)))
        return Entrant(record.model_copy(update={"final": totals[in_order[0]]}), in_order, heats)


def _as_many_as_fit(entrants: list[Entrant], sets: int) -> list[Entrant]:
    fitting = []
    for entrant in entrants:
        sets -= len(entrant.better_half)
        if sets >= 0:
            fitting.append(entrant)
    return fitting
