"""The verdict on files that were trained elsewhere. It speaks of these very weights, and of no recipe."""

from collections.abc import Iterator

from search.output.advice import Finding, again
from search.output.wording import figure, named, pick_command, with_interval
from search.planning.judging_plan import MIN_PICTURES
from search.store.results import Results
from search.verdict.contender import Contender
from search.verdict.decision import Verdict
from trainable.phrases import counted, first_few

_MAX_NAMED = 8


def ranking_headline(results: Results, verdict: Verdict, is_final: bool) -> str:
    """Which file wins or leads."""
    if (winner := verdict.winner) is None:
        return "No file can win." if is_final else "No file has been judged yet."
    wins, value = "wins" if is_final else "leads", with_interval(winner, results)
    return f"{named(results, winner.first)} {wins}, as trial {winner.trial}, with a quality of {value}."


def ranking_grounds(results: Results, verdict: Verdict, winner: Contender) -> Iterator[Finding]:
    """How the winner stands against the base model and the other files, and what that rests on."""
    if winner.cost >= 1 or (winner.has_enough_cases and not winner.beats_the_base_model):
        text = f"It {'is no' if winner.cost >= 1 else 'is not clearly'} better than the base model."
        yield Finding(text, "Do samples.prompts have the words that these files were trained on?")
    if undecided := verdict.undecided:
        rivals = first_few([_with_its_value(results, other) for other in undecided], _MAX_NAMED)
        yield Finding(f"The judge can't tell it from {rivals}.", f"To let your eye decide: `{pick_command(results)}`")
    elif verdict.others:
        second = verdict.others[0]
        opening = "It is clearly better than the runner-up," if winner.clearly_beats(second) else "The runner-up is"
        yield Finding(f"{opening} {_with_its_value(results, second)}.")
    pictures = counted(winner.cases, "picture")
    if winner.awaits_a_race:
        yield Finding(f"This rests on {pictures}, which also chose it.")
    elif winner.has_enough_cases:
        yield Finding(f"This rests on {pictures}. In all, the files drew {_pictures_drawn(results):,}.")
    else:
        text = f"This rests on {pictures}: too few to call any file clearly better."
        yield Finding(text, f"For enough, {again({'samples.count': MIN_PICTURES})}")


def files_left_out(results: Results) -> Iterator[Finding]:
    """A finding for each reason why files couldn't be applied."""
    names_by_reason: dict[str, list[str]] = {}
    for record in results.records.values():
        if record.file and record.status == "failed":
            names_by_reason.setdefault(record.reason, []).append(results.file_name(record))
    for reason, names in names_by_reason.items():
        yield Finding(f"Left out: {first_few(names, _MAX_NAMED)}. {reason}")


def _with_its_value(results: Results, contender: Contender) -> str:
    return f"{named(results, contender.first)} ({figure(contender.value, results.measure)})"


def _pictures_drawn(results: Results) -> int:
    """Under the present settings."""
    names = (results.manifest.checkpoint_round or "", results.manifest.final_round or "")
    rounds = [item for record in results.records.values() for item in record.rounds.items()]
    return sum(len(found.qualities) for name, judgements in rounds if name.startswith(names) for found in judgements)
