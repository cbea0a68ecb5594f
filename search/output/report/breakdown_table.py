"""The report's table of quality for each subject and each prompt, with a column for each adapter."""

from typing import NamedTuple

from search.output.breakdown import Group, by_prompt, by_subject
from search.output.wording import roles
from search.store.results import Results
from search.verdict.decision import Verdict
from trainable.messages import Judgement


class BreakdownRow(NamedTuple):
    """One subject or prompt."""

    name: str
    qualities: list[str]  # one for each column
    fault: str  # the first column's commonest


class BreakdownTable(NamedTuple):
    """The winner's column comes first."""

    titles: list[str]
    rows: list[BreakdownRow]


def breakdown_table(results: Results, verdict: Verdict, is_final: bool) -> BreakdownTable | None:
    """The table, if the built-in judge has seen the winner in the final round."""
    winner = verdict.winner and verdict.winner.first
    if not (winner and winner.final and winner.final.pictures):
        return None
    labels = roles(results, verdict, is_final)
    records = [winner, *(each.first for each in (verdict.baseline, *verdict.finalists) if each)]
    columns = {
        ", ".join([f"trial {record.trial}", *labels[record.trial][:1]]): _groups(results, record.final)
        for record in records
        if record.final and (record is winner or verdict.final_quality(record.trial) is not None)
    }
    rows = [
        BreakdownRow(groups[0].name, [f"{group.quality:z.2f}" for group in groups], groups[0].fault_in_words)
        for groups in zip(*columns.values(), strict=True)
    ]
    return BreakdownTable(list(columns), rows)


def _groups(results: Results, judgement: Judgement) -> list[Group]:
    return [*by_subject(judgement), *by_prompt(results.manifest.sample_prompts, judgement)]
