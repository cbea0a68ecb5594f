"""Which recipe won, or what must still be judged or trained before that is known.

The verdict retraces a new sweep's steps: rank the trials at strength 1, put the best through the final round with their
repeats, and do so again for any trial that this brings to the top. It reads only the rounds and the repeats that those
steps ask for. So whatever else earlier settings have left in the records has no effect on it.
"""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from search.config.pictures import FINALISTS
from search.store.records import Record
from search.store.results import Results
from search.strategy.contender import Contender
from search.strategy.ranking import rank
from search.strategy.rounds import RoundRequest, best_judgement, round_for_repeats
from trainable.config import Recipe
from trainable.data.order import seed_of
from trainable.messages import UNFINISHED


class Repeat(NamedTuple):
    """A trial that `search.confirm` asks for: an earlier one's recipe, on another seed."""

    recipe: Recipe
    of: int


@dataclass(frozen=True)
class Verdict:
    """The standing of a sweep's recipes. Its winner only leads while the sweep has anything left to do."""

    ranking: list[Contender] = field(default_factory=list)  # those that may win, the best first
    winner: Contender | None = None
    saving: str = ""  # why the winner was preferred, if it hasn't the best value
    baseline: Contender | None = None
    vetoes: dict[int, str] = field(default_factory=dict)  # why a trial with a value may not win
    confirmed: list[int] = field(default_factory=list)  # the trials that `search.confirm` repeats
    final_records: dict[int, Record] = field(default_factory=dict)  # of each trial whose final round counts
    to_repeat: list[Repeat] = field(default_factory=list)
    to_judge: list[RoundRequest] = field(default_factory=list)

    @property
    def others(self) -> list[Contender]:
        """All that may win but the winner, the best first."""
        return [contender for contender in self.ranking if contender is not self.winner]

    @property
    def finalists(self) -> list[Contender]:
        """The winner, and the best of the others."""
        return [self.winner, *self.others][:FINALISTS] if self.winner else []

    @property
    def ties(self) -> list[Contender]:
        """The others that can't be told from the winner."""
        return [contender for contender in self.others if self.winner and contender.ties_with(self.winner)]


def decide(results: Results) -> Verdict:
    """The verdict on a sweep as it stands. It follows from the records and the settings alone."""
    admitted: set[int] = set()  # to the final round
    while True:
        verdict = _Standings(results, admitted).verdict()
        wanted = {contender.trial for contender in (*verdict.finalists, verdict.baseline) if contender}
        wanted.update(verdict.confirmed)
        if verdict.to_judge or wanted <= admitted:
            return verdict
        admitted |= wanted


class _Standings:
    """Works out one step of the verdict, in which only the admitted trials count their final round and their repeats.

    On the way it gathers the final judgements that it has used, and the rounds that it found missing.
    """

    def __init__(self, results: Results, admitted: set[int]) -> None:
        self.manifest, self.search, self.admitted = results.manifest, results.search, admitted
        self.final_records: dict[int, Record] = {}
        self.to_judge: list[RoundRequest] = []
        self.first_runs: list[Record] = []
        self.repeats_of: dict[int, list[Record]] = defaultdict(list)
        for stored in results.records.values():
            record = stored.model_copy(update={"final": None}) if stored.final else stored
            if record.repeat_of is not None:
                self.repeats_of[record.repeat_of].append(record)
            elif record.value is not None:
                self.first_runs.append(record)

    def verdict(self) -> Verdict:
        by_recipe: dict[str, Contender] = {}  # one that was trained twice on one seed is no rival to itself
        vetoes: dict[int, str] = {}
        confirmed: list[Record] = []
        baseline = None
        for record in sorted(self.first_runs, key=lambda record: (record.cost, record.trial)):
            recipe = record.recipe.model_dump_json()
            may_win = record.status not in UNFINISHED and recipe not in by_recipe  # until it ends, it may yet diverge
            is_repeated = may_win and record.status == "completed" and len(confirmed) < self.search.confirm
            contender = self._contender(record, is_repeated)
            if record.trial == 0:
                baseline = contender
            if reason := self._veto(contender):
                vetoes[record.trial] = reason
            elif may_win:
                by_recipe[recipe] = contender
                if is_repeated:
                    confirmed.append(record)
        verdict = Verdict(
            baseline=baseline,
            vetoes=dict(sorted(vetoes.items())),
            confirmed=[record.trial for record in confirmed],
            final_records=self.final_records,
            to_repeat=[repeat for record in confirmed for repeat in self._missing_repeats(record)],
            to_judge=self.to_judge,
        )
        if not by_recipe:
            return verdict
        ranking, winner, saving = rank(list(by_recipe.values()))
        return replace(verdict, ranking=ranking, winner=winner, saving=saving)

    def _contender(self, record: Record, is_repeated: bool) -> Contender:
        """A recipe's runs, each at the strength that would be exported."""
        if record.trial not in self.admitted:
            return Contender(record, self.manifest.held_out)
        repeats = self.repeats_of[record.trial][: self.search.confirm_seeds] if is_repeated else []
        if final_round := self.manifest.final_round:
            record = self._use_round(record, final_round)
            if self._drift_veto(record):
                repeats = []
            elif record.final and (record.strength != 1 or self.search.max_drift):
                name = round_for_repeats(final_round, record.strength)
                repeats = [self._use_round(repeat, name, record.strength) for repeat in repeats]
        return Contender(record, self.manifest.held_out, tuple(repeats))

    def _use_round(self, record: Record, name: str, strength: float | None = None) -> Record:
        """Returns the record with its best judgement of this round as its `final`, or else asks for the round."""
        if final := best_judgement(record.rounds.get(name, []), self.search.max_drift):
            record = self.final_records[record.trial] = record.model_copy(update={"final": final})
        elif record.value is not None and not record.not_judged:
            self.to_judge.append(RoundRequest(record, name, is_final_round=True, strength=strength))
        return record

    def _missing_repeats(self, record: Record) -> list[Repeat]:
        """Every recipe is repeated on the same seeds, so that they stay paired."""
        wanted, repeats = self.search.confirm_seeds, self.repeats_of[record.trial]
        used = {repeat.recipe.seed for repeat in repeats}
        seeds = [seed for number in range(1, wanted + 1) if (seed := seed_of(self.search.seed, number)) not in used]
        lacking = seeds[: max(0, wanted - len(repeats))]
        return [Repeat(record.recipe.model_copy(update={"seed": seed}), record.trial) for seed in lacking]

    def _veto(self, contender: Contender) -> str:
        if reason := self._drift_veto(contender.first):
            return reason
        for repeat in contender.repeats:
            if repeat.status == "diverged":
                return f"it diverged on another seed (trial {repeat.trial})"
            if reason := self._drift_veto(repeat):
                return f"on another seed (trial {repeat.trial}), {reason}"
        return ""

    def _drift_veto(self, record: Record) -> str:
        limit = self.search.max_drift
        drift = record.final.drift if record.final else None
        if limit and drift and drift > limit:
            return f"its drift of {drift:.3g} is over search.max_drift, {limit:g}"
        return ""
