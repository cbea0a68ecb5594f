"""What the verdict says once a person has chosen the winner."""

from collections.abc import Iterator

from search.output.advice import Finding
from search.output.ending import still_to_come
from search.output.wording import named, pick_command
from search.store.results import Results
from search.verdict.ballot import Ballot, weights_of
from search.verdict.decision import Verdict
from trainable.phrases import counted


def whose_choice(verdict: Verdict) -> str:
    """How the winner was chosen, as the end of a sentence. Nothing, if the judge chose it."""
    if verdict.pick is None:
        return ""
    return "by your vote" if verdict.pick.by_vote else "by your choice"


def against_the_judge(results: Results, verdict: Verdict) -> str:
    """A sentence or two on what the judge would have chosen."""
    judges, veto = verdict.judges_winner, ""
    if verdict.overruled_veto:
        veto = f" It wouldn't have let this one win: {verdict.overruled_veto}."
    if still_to_come(results, verdict):
        return f"The judge has yet to decide.{veto}"
    if judges is None or verdict.winner is None:
        return f"The judge has no winner.{veto}"
    value = results.objective.figure(verdict.final_quality(judges.trial) if verdict.course else judges.value)
    if judges.trial != verdict.winner.trial:
        return f"The judge would have chosen {named(results, judges.first)} ({value}).{veto}"
    theirs = judges.first.candidate
    if theirs.key == verdict.winner.first.candidate.key:
        return "The judge chose it too."
    weights = "it" if judges.first.source else f"its weights from {theirs.weights.images:,} images"
    return f"The judge would have chosen {weights} at strength {theirs.strength:g} ({value}).{veto}"


def pick_grounds(results: Results, verdict: Verdict) -> Iterator[Finding]:
    """How the vote went, if there was one, and how to hand the choice back."""
    if results.votes.pick is None:
        return
    if verdict.pick and verdict.pick.by_vote and verdict.winner:
        ballot, chosen = Ballot(results), weights_of(verdict.winner.first)
        if ballot.votes and chosen in ballot.finalists:
            tally = ballot.tally(chosen)
            text = f"In a blind vote, you preferred it in {counted(tally.won, 'pair')}, and its rival in {tally.lost}"
            yield Finding(f"{text}, and called {tally.equal} equal. {agreement(ballot)}")
        else:
            text = "You voted on other pictures, or among other finalists, than it has now."
            yield Finding(text, f"To vote on these: `{pick_command(results)}`")
    if verdict.to_show:
        yield Finding("Your choice hasn't drawn all the final round's pictures.", "Running the sweep again draws them.")
    yield Finding("To hand the choice back to the judge:", f"`{pick_command(results, '--clear')}`")


def lapsed_pick(results: Results, verdict: Verdict) -> Iterator[str]:
    """A sentence that a person's choice doesn't count just now, if that is so."""
    if (pick := results.votes.pick) and verdict.pick is None:
        yield f"You chose trial {pick.weights.trial}, but it has no result just now, so the judge decides until it has."


def agreement(ballot: Ballot) -> str:
    """A sentence on how often the judge preferred the same picture."""
    agreed, decisive = ballot.agreement
    if not decisive:
        return "You called every pair equal."
    return f"Where you preferred a picture, the judge agreed in {agreed} of {counted(decisive, 'pair')}."
