"""What failed: trials that diverged or may not win, and files that couldn't be used."""

from collections.abc import Iterator

from search.output.advice import Finding
from search.output.wording import named, trials_named
from search.store.files import LEFT_OUT
from search.store.records import Record
from search.store.results import Results
from search.verdict.decision import Verdict
from trainable.phrases import counted

_WHAT_HAPPENED = {"diverged": "diverged", "out_of_memory": "ran out of memory", "failed": "failed"}


def failures_in_brief(results: Results, verdict: Verdict) -> Iterator[str]:
    """A short sentence for each way in which trials came to nothing."""
    by_outcome: dict[str, list[Record]] = {}
    left_out = _left_out(results)
    for record in results.records.values():
        if record.trial in verdict.vetoes:
            by_outcome.setdefault("may not win", []).append(record)
        elif record.not_judged:
            by_outcome.setdefault("couldn't be judged", []).append(record)
        elif record.status in _WHAT_HAPPENED and record not in left_out:
            by_outcome.setdefault(_WHAT_HAPPENED[record.status], []).append(record)
    for outcome, records in by_outcome.items():
        reason = verdict.vetoes.get(records[0].trial, records[0].not_judged)
        why = f": {reason}" if reason and len(records) == 1 else ""
        yield f"{trials_named(results, records, opens_a_sentence=True)} {outcome}{why}."
    if left_out:
        yield f"{counted(len(left_out), 'file')} couldn't be used: {trials_named(results, left_out)}."


def failures_in_full(results: Results, verdict: Verdict) -> Iterator[Finding]:
    """Why each trial that has weights may not win, and why each file was left out."""
    for trial, reason in verdict.vetoes.items():
        yield Finding(f"{named(results, results.records[trial], opens_a_sentence=True)} may not win: {reason}.")
    for record in results.records.values():
        if record.not_judged:
            yield Finding(f"{named(results, record, opens_a_sentence=True)} couldn't be judged: {record.not_judged}.")
    by_reason: dict[str, list[Record]] = {}
    for record in _left_out(results):
        by_reason.setdefault(record.reason, []).append(record)
    for reason, records in by_reason.items():
        yield Finding(f"Left out: {trials_named(results, records)}. {reason}")
    if by_reason and results.store.exists(LEFT_OUT):
        yield Finding(f"The files that were left out have copies in {LEFT_OUT}/, beside this report.")


def _left_out(results: Results) -> list[Record]:
    return [record for record in results.records.values() if record.source and record.status == "failed"]
