"""The verdict in five lines. The report has the details."""

from collections import Counter
from typing import NamedTuple

from search.output.breakdown import weakest_prompt
from search.output.ending import still_to_come
from search.output.failures import failures_in_brief
from search.output.findings import next_step
from search.output.lead import lead_of
from search.output.pick_findings import lapsed_pick, whose_choice
from search.output.run_findings import state_of_the_run, sureness, the_course, what_went_wrong
from search.output.what_mattered import mattered_in_brief
from search.output.wording import describe, named
from search.store.records import Record
from search.store.results import Results
from search.verdict.decision import Verdict
from search.verdict.smallest_rank import smallest_rank


class VerdictLines(NamedTuple):
    """What won, by how much and how surely, what failed, what mattered, and the one next step."""

    winner: str
    lead: str
    failed: str
    mattered: str
    next: str  # with any flags or command in backticks

    @property
    def by_label(self) -> dict[str, str]:
        """Each line under the word that stands before it."""
        return {name.capitalize(): line for name, line in self._asdict().items()}


def verdict_lines(results: Results, verdict: Verdict) -> VerdictLines:
    """The five lines on a sweep as it stands."""
    winner, is_final = verdict.winner, not still_to_come(results, verdict)
    failed = [*lapsed_pick(results, verdict), *failures_in_brief(results, verdict)]
    if winner and (weakest := weakest_prompt(results, winner.first)):
        failed.insert(0, weakest.text)
    if course := verdict.course:
        failed = [*what_went_wrong(results, verdict, course), *failed]
        state, lead = state_of_the_run(results, verdict), sureness(results, verdict, course)
        step = str(next_step(results, verdict))
        return VerdictLines(state, lead, " ".join(failed) or "Nothing.", the_course(course), step)
    return VerdictLines(
        winner=_who_won(results, verdict, winner.first, is_final) if winner else _that_none_won(results, is_final),
        lead=lead_of(results, verdict, winner) if winner else _what_became_of_the_trials(results, verdict),
        failed=" ".join(failed) or "Nothing.",
        mattered=mattered_in_brief(results, verdict) if is_final else "That isn't known yet.",
        next=str(next_step(results, verdict)),
    )


def verdict_text(results: Results, verdict: Verdict) -> str:
    """The five lines as plain text."""
    return "\n".join(f"{label:<10}{line}" for label, line in verdict_lines(results, verdict).by_label.items())


def _who_won(results: Results, verdict: Verdict, winner: Record, is_final: bool) -> str:
    who = named(results, winner, opens_a_sentence=True)
    wins = f"wins {whose_choice(verdict)}" if verdict.pick else "wins" if is_final else "leads"
    if winner.source:
        return f"{who} {wins}, at strength {winner.strength:g}. It is trial {winner.trial}."
    weights = []
    if winner.weights.images != winner.images_seen:
        weights.append(f"uses its checkpoint at {winner.weights.images:,} of {winner.images_seen:,} images seen")
    if winner.strength != 1:
        weights.append(f"has a strength of {winner.strength:g} built in")
    which = f" The export {', and '.join(weights)}." if weights else ""
    rank = smallest_rank(results, verdict).rank
    smaller = f" Cut to rank {rank}, it is about as good." if rank else ""
    return f"{who} {wins}, with {describe(results, winner)}.{which}{smaller}"


def _that_none_won(results: Results, is_final: bool) -> str:
    if results.manifest.ranks_files:
        return "No file can win." if is_final else "No file has been judged yet."
    return "No trial gave a usable result." if is_final else "No trial has a result yet."


def _what_became_of_the_trials(results: Results, verdict: Verdict) -> str:
    def status(record: Record) -> str:
        if record.trial in verdict.vetoes:
            return "vetoed"
        return "not judged" if record.is_new_to_the_judge else record.status.replace("_", " ")

    counts = Counter(map(status, results.records.values()))
    return f"None: {', '.join(f'{count} {name}' for name, count in counts.items())}." if counts else "None."
