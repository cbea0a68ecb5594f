"""What the verdict says once a person has chosen the winner."""

from collections.abc import Iterator

from search.output.advice import Finding
from search.output.wording import figure, named, pick_command, with_interval
from search.store.results import Results
from search.verdict.ballot import Ballot, weights_of
from search.verdict.contender import Contender
from search.verdict.decision import Verdict
from trainable.phrases import counted


def whose_choice(verdict: Verdict) -> str:
    """How the winner was chosen, as the end of a sentence. Nothing, if the judge chose it."""
    if verdict.pick is None:
        return ""
    return "by your vote" if verdict.pick.by_vote else "by your choice"


def pick_headline(results: Results, verdict: Verdict, winner: Contender) -> str:
    """The verdict's first sentence."""
    value = with_interval(winner, results)
    who = f"{named(results, winner.first)}, trial {winner.trial}," if winner.first.file else f"Trial {winner.trial}"
    return f"{who} wins {whose_choice(verdict)}. Its {results.measure} is {value}."


def pick_grounds(results: Results, verdict: Verdict, winner: Contender) -> Iterator[Finding]:
    """How the vote went, and what the judge would have chosen."""
    ballot, chosen = Ballot(results), weights_of(winner.first)
    if verdict.pick and verdict.pick.by_vote and ballot.votes and chosen in ballot.finalists:
        tally = ballot.tally(chosen)
        text = f"In a blind vote, you preferred it in {counted(tally.won, 'pair')}, and its rival in {tally.lost}"
        yield Finding(f"{text}, and called {tally.equal} equal. {agreement(ballot)}")
    elif verdict.pick and verdict.pick.by_vote:
        text = "You voted on other pictures, or among other finalists, than it has now."
        yield Finding(text, f"To vote on these: `{pick_command(results)}`")
    if verdict.overruled_veto:
        yield Finding(f"The judge wouldn't have let it win: {verdict.overruled_veto}.")
    judges = verdict.judges_winner
    if judges is None:
        text = "The judge has no winner."
    elif judges.trial == winner.trial:
        text = "The judge chose it too."
    else:
        text = f"The judge would have chosen {named(results, judges.first)} ({figure(judges.value, results.measure)})."
    yield Finding(text, f"To hand the choice back: `{pick_command(results, '--clear')}`")


def lapsed_pick(results: Results, verdict: Verdict) -> Iterator[Finding]:
    """That a person's choice doesn't count just now."""
    if (pick := results.votes.pick) and verdict.pick is None:
        text = (
            f"You chose trial {pick.weights.trial}, but it has no result just now, so the judge decides until it has."
        )
        yield Finding(text, f"To hand the choice back for good: `{pick_command(results, '--clear')}`")


def agreement(ballot: Ballot) -> str:
    """A sentence on how often the judge preferred the same picture."""
    agreed, decisive = ballot.agreement
    if not decisive:
        return "You called every pair equal."
    return f"Where you preferred a picture, the judge agreed in {agreed} of {counted(decisive, 'pair')}."
