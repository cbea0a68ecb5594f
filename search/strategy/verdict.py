"""Which recipe won, or what must still be judged or trained before that is known.

The verdict retraces a new sweep's steps: screen the trials by their checkpoints, put the best through the final round
with their repeats, and start over without any that this vetoes. It reads only the rounds and the repeats that those
steps ask for. So whatever else earlier settings have left in the records has no effect on it.
"""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from search.config.final_round import FINALISTS
from search.config.schema import Search
from search.store.records import Record
from search.store.results import Results
from search.strategy.contender import Contender
from search.strategy.race import Race
from search.strategy.ranking import rank
from search.strategy.rounds import RoundRequest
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
    def undecided(self) -> list[Contender]:
        """The others that were measured against the winner, and may be better or worse."""
        return [other for other in self.others if self.winner and other.is_undecided_against(self.winner)]


def decide(results: Results) -> Verdict:
    """The verdict on a sweep as it stands. It follows from the records and the settings alone."""
    drifted: dict[int, str] = {}
    their_records: dict[int, Record] = {}
    while True:
        screened = replace(_screen(results, drifted), final_records=their_records)
        if not results.manifest.final_round:
            return screened
        race = Race(results, results.manifest.final_round)
        judged = _run_the_final_round(results, screened, race)
        if race.lacking:
            return replace(screened, to_judge=race.lacking)
        vetoes = {trial: _drift_veto(contender, results.search) for trial, contender in judged.items()}
        new_vetoes = {trial: reason for trial, reason in vetoes.items() if reason and trial not in drifted}
        if not new_vetoes:
            return _after_the_final_round(screened, judged)
        drifted |= new_vetoes
        their_records |= _final_records([judged[trial] for trial in new_vetoes])


def _screen(results: Results, drifted: dict[int, str]) -> Verdict:
    """The standing by the trials' checkpoints alone, without the trials that are known to drift too far."""
    search, manifest = results.search, results.manifest
    records = [
        record.model_copy(update={"final": None}) if record.final else record for record in results.records.values()
    ]
    repeats_of: dict[int | None, list[Record]] = defaultdict(list)
    for record in records:
        repeats_of[record.repeat_of].append(record)
    first_runs = [record for record in repeats_of[None] if record.value is not None]

    by_recipe: dict[str, Contender] = {}  # one that was trained twice on one seed is no rival to itself
    vetoes, confirmed, baseline = dict(drifted), list[Record](), None
    for record in sorted(first_runs, key=lambda record: (record.cost, record.trial)):
        recipe = record.recipe.model_dump_json()
        may_win = record.status not in UNFINISHED and recipe not in by_recipe  # until it ends, it may yet diverge
        is_repeated = may_win and record.status == "completed" and len(confirmed) < search.confirm
        repeats = repeats_of[record.trial][: search.confirm_seeds] if is_repeated else []
        contender = Contender(record, manifest.held_out, tuple(repeats), is_flattered=manifest.race is not None)
        if record.trial == 0:
            baseline = contender
        if diverged := [repeat.trial for repeat in repeats if repeat.status == "diverged"]:
            vetoes.setdefault(record.trial, f"it diverged on another seed (trial {diverged[0]})")
        if may_win and record.trial not in vetoes:
            by_recipe[recipe] = contender
            if is_repeated:
                confirmed.append(record)

    ranking, winner, saving = rank(list(by_recipe.values()))
    return Verdict(
        ranking,
        winner,
        saving,
        baseline,
        vetoes=dict(sorted(vetoes.items())),
        confirmed=[record.trial for record in confirmed],
        to_repeat=[
            repeat for first in confirmed for repeat in _missing_repeats(first, repeats_of[first.trial], search)
        ],
    )


def _missing_repeats(first: Record, repeats: list[Record], search: Search) -> list[Repeat]:
    """Every recipe is repeated on the same seeds, so that they stay paired."""
    used = {repeat.recipe.seed for repeat in repeats}
    seeds = [seed_of(search.seed, number) for number in range(1, search.confirm_seeds + 1)]
    lacking = [seed for seed in seeds if seed not in used][: max(0, search.confirm_seeds - len(repeats))]
    return [Repeat(first.recipe.model_copy(update={"seed": seed}), first.trial) for seed in lacking]


def _run_the_final_round(results: Results, screened: Verdict, race: Race) -> dict[int, Contender]:
    """The finalists, the baseline and the confirmed recipes, with their runs as the final round has judged them."""
    confirmed = [contender for contender in screened.ranking if contender.trial in screened.confirmed]
    entered = {each.trial: each for each in (*screened.finalists, screened.baseline, *confirmed) if each}
    first_heat = [race.first_heat(contender.first) for contender in entered.values()]
    entrants = {entrant.record.trial: entrant for entrant in first_heat if entrant}
    judged = {trial: Contender(entrant.record, race.held_out) for trial, entrant in entrants.items()}
    may_win = [contender.trial for contender in screened.ranking if contender.trial in entrants]
    if race.lacking or any(_drift_veto(judged[trial], results.search) for trial in may_win):
        return judged

    raced = race.later_heats([entrants[trial] for trial in may_win])
    if race.lacking:
        return judged
    heats = max((entrant.heats for entrant in raced), default=1)
    for entrant in raced:
        first, repeats = entrant.record, entered[entrant.record.trial].repeats
        if first.trial in screened.confirmed:  # their means are compared, so all draw the same pictures
            first = race.judged_as(first, first.strength, heats, first.chosen_images)
        if results.manifest.race or results.search.max_drift or first.strength != 1:
            repeats = tuple(
                race.judged_as(repeat, first.strength, heats) if repeat.status == "completed" else repeat
                for repeat in repeats
            )
        judged[first.trial] = Contender(first, race.held_out, repeats)
    return judged


def _after_the_final_round(screened: Verdict, judged: dict[int, Contender]) -> Verdict:
    ranking, winner, saving = rank([judged.get(contender.trial, contender) for contender in screened.ranking])
    return replace(
        screened,
        ranking=ranking,
        winner=winner,
        saving=saving,
        baseline=judged.get(0, screened.baseline),
        final_records=screened.final_records | _final_records(list(judged.values())),
    )


def _final_records(contenders: list[Contender]) -> dict[int, Record]:
    runs = [run for contender in contenders for run in (contender.first, *contender.repeats)]
    return {run.trial: run for run in runs if run.final}


def _drift_veto(contender: Contender, search: Search) -> str:
    """Why a recipe may not win, if any of its runs drifts too far."""
    for run in (contender.first, *contender.repeats):
        drift = run.final.drift if run.final else None
        if search.max_drift and drift and drift > search.max_drift:
            which = "" if run is contender.first else f"on another seed (trial {run.trial}), "
            return f"{which}its drift of {drift:.3g} is over search.max_drift, {search.max_drift:g}"
    return ""
