"""Which recipe won, or what must still be judged or trained before that is known.

The verdict retraces a new sweep's steps: screen the trials by their checkpoints, put the best through the final round
with their repeats, and start over without any that this vetoes. It reads only the rounds and the repeats that those
steps ask for. So whatever else earlier settings have left in the records has no effect on it. The one thing that it
remembers is the winner from before the latest trials or files, which defends its place.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

from search.planning.final_round import FINALISTS
from search.store.records import Record
from search.store.results import Results
from search.store.votes import Pick
from search.sweep_file.schema import Search
from search.verdict.contender import Contender
from search.verdict.course import Course, course_of
from search.verdict.race import Race, veto_of
from search.verdict.rounds import RoundRequest
from search.verdict.shortlist import shortlist
from search.verdict.standings import rank
from trainable.config import Recipe
from trainable.data.order import seed_of
from trainable.messages import UNFINISHED


class Repeat(NamedTuple):
    """A trial that `search.confirm` asks for: an earlier one's recipe, on another seed."""

    recipe: Recipe
    of: int
    length: int | None  # where the first run ended, if that wasn't at the budget's end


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
    to_show: list[RoundRequest] = field(default_factory=list)  # pictures of a person's choice, which decide nothing
    heats: int | None = None  # of its final round, once that is over
    final_pictures: int = 0  # that each trial drew in those, unless it dropped out; 0 where the loss decides
    pick: Pick | None = None  # if a person chose the winner
    overruled: Contender | None = None  # who would have won otherwise
    overruled_veto: str = ""  # why the judge wouldn't have let the person's choice win
    course: Course | None = None  # of a watched run

    @property
    def judges_winner(self) -> Contender | None:
        """The judge's winner, whether or not a person has chosen another."""
        return self.overruled if self.pick else self.winner

    @property
    def others(self) -> list[Contender]:
        """All that may win but the winner, the best first."""
        return [contender for contender in self.ranking if contender is not self.winner]

    @property
    def finalists(self) -> list[Contender]:
        """The winner, and the best of the others."""
        return [self.winner, *self.others][:FINALISTS] if self.winner else []

    def best_completed(self, count: int) -> list[Contender]:
        """The best few trials that trained to the end. Only those can be repeated."""
        return [contender for contender in self.ranking if contender.first.status == "completed"][:count]

    @property
    def undecided(self) -> list[Contender]:
        """The others that were measured against the winner, and may be better or worse."""
        measured = [other for other in self.others if self.winner and other.is_undecided_against(self.winner)]
        return [other for other in measured if not self.is_clearly_behind(other)]

    def is_clearly_behind(self, other: Contender) -> bool:
        """Whether the judge's winner is clearly better than another, or left that one behind in the race."""
        winner = self.judges_winner
        if winner is None or other.trial == winner.trial:
            return False
        return winner.clearly_beats(other) or (other.cases < winner.cases and winner.draws_better_than(other))

    def as_exported(self, record: Record) -> Record:
        """A trial's record, with the choice and the final judgement that it has in this verdict, if any."""
        return self.final_records.get(record.trial, record.before_the_final())

    def final_quality(self, trial: int) -> float | None:
        """The quality that decided: a trial's in the final round, if it drew all of that, or else a smoothed one."""
        if self.course:
            return self.course.smoothed.get(trial)
        final = self.final_records[trial].final if trial in self.final_records else None
        return final.quality if final and len(final.qualities) == self.final_pictures else None

    def mean_of_seeds(self, trial: int) -> float | None:
        """The value of a trial's recipe over all its runs, if `search.confirm` has repeated it."""
        return self._means_of_seeds.get(trial)

    @property
    def has_repeats(self) -> bool:
        """Whether any recipe that may win counts by several runs."""
        return bool(self._means_of_seeds)

    @cached_property
    def _means_of_seeds(self) -> dict[int, float]:
        return {contender.trial: contender.value for contender in self.ranking if len(contender.runs) > 1}


def decide(results: Results) -> Verdict:
    """The verdict on a sweep as it stands: the judge's, unless a person has chosen the winner."""
    verdict, pick = judges_verdict(results), results.votes.pick
    record = results.records.get(pick.weights.trial) if pick else None
    if pick is None or record is None or record.value is None or record.images_seen < pick.weights.images:
        return verdict
    return _with_the_pick(results, verdict, record.before_the_final(), pick)


def judges_verdict(results: Results) -> Verdict:
    """The verdict that follows from the records and the settings alone."""
    if results.manifest.watched:
        return _of_a_watched_run(results)
    vetoes: dict[int, str] = {}
    their_records: dict[int, Record] = {}
    while True:
        verdict = _as_far_as_a_veto(results, _screen(results, vetoes, their_records))
        if not (new_vetoes := _new_vetoes(verdict, results.search)):
            return verdict
        vetoes |= new_vetoes
        their_records |= _final_records([contender for contender in verdict.ranking if contender.trial in new_vetoes])


def _of_a_watched_run(results: Results) -> Verdict:
    """No picture can be drawn anew, so the likeliest checkpoint wins, of those whose weights have been kept."""
    if (course := course_of(results.records.values())) is None:
        return Verdict()
    kept = [results.records[trial].before_the_final() for trial in course.smoothed if results.records[trial].saved]
    as_drawn = [each.model_copy(update={"chosen": each.candidate, "final": each.judgement}) for each in kept]
    ranking = [Contender(record, results.manifest.held_out, awaits_a_race=True) for record in as_drawn]
    return Verdict(
        ranking,
        winner=next(iter(ranking), None),
        final_records=_final_records(ranking),
        heats=1,
        final_pictures=len(results.manifest.sample_prompts),
        course=course,
    )


def _with_the_pick(results: Results, verdict: Verdict, record: Record, pick: Pick) -> Verdict:
    """Makes a person's choice the winner, with the very weights and the strength that they chose."""
    manifest, race = results.manifest, Race(results)
    record = race.as_picked(record, pick, verdict.heats)
    winner = Contender(record, manifest.held_out, awaits_a_race=manifest.race is not None and record.final is None)
    if ranked := next((other for other in verdict.ranking if other.trial == record.trial), None):
        winner = replace(winner, repeats=ranked.repeats)
    return replace(
        verdict,
        ranking=[winner, *(other for other in verdict.ranking if other is not ranked)],
        winner=winner,
        saving="",
        baseline=winner if record.trial == 0 else verdict.baseline,
        vetoes={trial: reason for trial, reason in verdict.vetoes.items() if trial != record.trial},
        final_records=verdict.final_records | {record.trial: record},
        to_show=race.lacking,
        pick=pick,
        overruled=verdict.winner,
        overruled_veto=verdict.vetoes.get(record.trial) or veto_of(record.final, results.search.max_drift),
    )


def _as_far_as_a_veto(results: Results, verdict: Verdict) -> Verdict:
    """Takes the verdict through its steps, until one of them lacks a judgement or finds a reason for a veto."""
    manifest = results.manifest
    if not manifest.final_round:
        return _with_repeats(results, verdict)
    race = Race(results)
    repeat, run_the_race = partial(_with_repeats, results), partial(_after_the_race, results, race)
    # The recipes to repeat are the best ones, and where there is a race, only that can tell which they are.
    first_steps = [run_the_race, repeat] if manifest.race else [repeat, run_the_race]
    for step in (*first_steps, partial(_with_repeats_judged, results, race)):
        after = step(verdict)
        if race.lacking:
            return replace(verdict, to_judge=race.lacking)
        verdict = after
        if _new_vetoes(verdict, results.search):
            break
    return verdict


def _screen(results: Results, vetoes: dict[int, str], their_records: dict[int, Record]) -> Verdict:
    """The standing by the trials' checkpoints alone, without the trials that are known to be vetoed."""
    manifest = results.manifest
    first_runs = [record for record in map(Record.before_the_final, results.searched) if record.value is not None]
    by_recipe: dict[str, Contender] = {}  # one that was trained twice on one seed is no rival to itself
    baseline = None
    for record in sorted(first_runs, key=lambda record: (record.cost, record.trial)):
        contender = Contender(
            record,
            manifest.held_out,
            awaits_a_race=manifest.race is not None,
            is_defending=manifest.is_defending(record.trial),
        )
        if record.trial == 0:
            baseline = contender
        if record.status not in UNFINISHED and record.trial not in vetoes:  # until it ends, it may yet diverge
            by_recipe.setdefault(record.weights.digest if record.source else record.recipe.model_dump_json(), contender)
    ranking, winner, saving = rank(list(by_recipe.values()))
    return Verdict(ranking, winner, saving, baseline, dict(sorted(vetoes.items())), final_records=their_records)


def _with_repeats(results: Results, verdict: Verdict) -> Verdict:
    """Gives the best recipes the repeats that `search.confirm` asks for, and lists those that are yet to be trained."""
    search = results.search
    best = [contender for contender in verdict.best_completed(search.confirm) if not contender.awaits_a_race]
    repeated, to_repeat = [], []
    for contender in best:
        repeats = [
            record.before_the_final() for record in results.records.values() if record.repeat_of == contender.trial
        ]
        repeated.append(replace(contender, repeats=tuple(repeats[: search.confirm_seeds])))
        to_repeat += _missing_repeats(contender.first, repeats, search)
    return replace(_updated(verdict, repeated), confirmed=[contender.trial for contender in best], to_repeat=to_repeat)


def _after_the_race(results: Results, race: Race, verdict: Verdict) -> Verdict:
    """Puts the finalists, the baseline, an earlier winner and any that are to be confirmed through the final round."""
    confirmed = [contender for contender in verdict.ranking if contender.trial in verdict.confirmed]
    may_be_confirmed = verdict.best_completed(results.search.confirm) if results.manifest.race else confirmed
    defending = [contender for contender in verdict.ranking if contender.is_defending]
    finalists = _finalists(results, race, verdict)
    if race.lacking:
        return verdict
    entered = {each.trial: each for each in (*finalists, verdict.baseline, *defending, *may_be_confirmed) if each}
    first_heat = (race.first_heat(contender.first) for contender in entered.values())
    entrants = {entrant.record.trial: entrant for entrant in first_heat if entrant}
    may_win = [entrants[contender.trial] for contender in verdict.ranking if contender.trial in entrants]
    if not race.lacking and not any(veto_of(entrant.record.final, race.max_drift) for entrant in may_win):
        entrants |= {entrant.record.trial: entrant for entrant in race.later_heats(may_win)}
    raced = [replace(entered[trial], first=entrant.record, awaits_a_race=False) for trial, entrant in entrants.items()]
    pictures = max((contender.cases for contender in raced), default=0) if results.objective.by_pictures else 0
    return replace(_updated(verdict, raced), heats=race.heats_run, final_pictures=pictures)


def _finalists(results: Results, race: Race, verdict: Verdict) -> list[Contender]:
    """The best by the search's own measure. Among files, that takes more pictures, which the race may then lack."""
    if race.is_closed or verdict.winner is None:  # a closed race knows who ran in it
        return verdict.ranking
    if not results.manifest.ranks_files:
        return [verdict.winner, *verdict.others][: race.plan.finalists]
    files = {contender.trial: contender for contender in verdict.ranking}
    trials, lacking = shortlist([files[trial].first for trial in sorted(files)], race.name, race.plan.finalists)
    race.lacking += lacking
    return [files[trial] for trial in trials if not files[trial].first.not_judged][: race.plan.finalists]


def _with_repeats_judged(results: Results, race: Race, verdict: Verdict) -> Verdict:
    """Has each run of a confirmed recipe draw all the race's pictures, at its first run's strength."""
    judged = []
    for contender in verdict.ranking:
        first = contender.first
        if contender.trial in verdict.confirmed and first.final:
            repeats = contender.repeats
            if results.manifest.race or results.search.max_drift or first.strength != 1:
                repeats = tuple(
                    race.in_every_heat(repeat, first.strength) if repeat.status == "completed" else repeat
                    for repeat in repeats
                )
            judged.append(replace(contender, first=race.in_every_heat(first, first.strength), repeats=repeats))
    return _updated(verdict, judged)


def _updated(verdict: Verdict, contenders: list[Contender]) -> Verdict:
    """The verdict with these in the place of the same trials, ranked anew."""
    by_trial = {contender.trial: contender for contender in contenders}
    ranking, winner, saving = rank([by_trial.get(contender.trial, contender) for contender in verdict.ranking])
    baseline, final_records = by_trial.get(0, verdict.baseline), verdict.final_records | _final_records(contenders)
    return replace(
        verdict, ranking=ranking, winner=winner, saving=saving, baseline=baseline, final_records=final_records
    )


def _missing_repeats(first: Record, repeats: list[Record], search: Search) -> list[Repeat]:
    """Every recipe is repeated on the same seeds, so that they stay paired."""
    used = {repeat.recipe.seed for repeat in repeats}
    seeds = [seed_of(search.seed, number) for number in range(1, search.confirm_seeds + 1)]
    lacking = [seed for seed in seeds if seed not in used][: max(0, search.confirm_seeds - len(repeats))]
    return [Repeat(first.recipe.model_copy(update={"seed": seed}), first.trial, first.length) for seed in lacking]


def _final_records(contenders: list[Contender]) -> dict[int, Record]:
    runs = [run for contender in contenders for run in (contender.first, *contender.repeats)]
    return {run.trial: run for run in runs if run.final}


def _new_vetoes(verdict: Verdict, search: Search) -> dict[int, str]:
    """Why any of those that are still ranked may not win."""
    vetoes = {}
    for contender in verdict.ranking:
        reasons = [veto_of(contender.first.final, search.max_drift)]
        for repeat in contender.repeats:
            if repeat.status == "diverged":
                reasons.append(f"it diverged on another seed (trial {repeat.trial})")
            elif reason := veto_of(repeat.final, search.max_drift):
                reasons.append(f"on another seed (trial {repeat.trial}), {reason}")
        if any(reasons):
            vetoes[contender.trial] = next(filter(None, reasons))
    return vetoes
