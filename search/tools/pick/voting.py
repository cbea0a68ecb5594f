"""A blind vote as its page sees it: the pair to show, what a vote or an undo does, and the outcome."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from search.output.best import require_weights
from search.output.ending import still_to_come
from search.output.pick_findings import agreement
from search.output.publishing import publish
from search.output.verdict_lines import verdict_text
from search.output.wording import describe, named, pick_command
from search.store.files import Store
from search.store.results import Results
from search.store.votes import Pair, TrialWeights, Vote
from search.tools.pick.choosing import for_a_change, pick_of
from search.verdict.ballot import MAX_VOTES, Ballot
from search.verdict.decision import Verdict, decide, judges_verdict
from trainable.data.images import is_whole_picture
from trainable.errors import InputError
from trainable.formats.files import digest
from trainable.messages import PHOTOS_AT_FULL_SIZE

PageState = dict[str, Any]


class Voting:
    """One sweep's vote. Until it ends, nothing that this gives the page says which picture is whose."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.pictures: dict[str, Path] = {}  # by the names that the page has been given for them
        with for_a_change(store) as results:
            self.ballot = _ballot_of(results)
            self.photos = results.photos()[:PHOTOS_AT_FULL_SIZE]
            _refuse_damaged_pictures(self.ballot)
            if self.ballot.next_pair is None and (results.votes.pick is None or _has_made_the_pick(self.ballot)):
                self._store(results)  # in case the last vote was stored, and its outcome not yet written

    def state(self) -> PageState:
        """All that the page shows."""
        ballot, pair = self.ballot, self.ballot.next_pair
        state = {"turn": self._turn(), "votes": len(ballot.votes), "photos": list(map(self._name_for, self.photos))}
        return state | ({"pair": self._shown(pair)} if pair else {"outcome": self._outcome()})

    def catch_up(self) -> None:
        """Reads the sweep again, since another command may have changed the choice or cleared the votes."""
        self.ballot = _ballot_of(Results.open(self.store))

    def vote(self, turn: str, better: Literal["left", "right", "equal"]) -> None:
        """Stores a vote on the pair that was shown at this turn, unless another tab has voted on it."""
        with self._as_it_stands() as results:
            if turn == self._turn() and (pair := self.ballot.next_pair):
                results.votes.cast.append(Vote(pair=pair, better=better))
                self._store(results)

    def undo(self, turn: str) -> None:
        """Takes the latest vote back, and with it any choice that it had made."""
        with self._as_it_stands() as results:
            if turn == self._turn() and self.ballot.votes:
                results.votes.cast.remove(self.ballot.votes[-1])
                self._store(results, withdraws_the_pick=self.ballot.next_pair is None)

    @contextmanager
    def _as_it_stands(self) -> Iterator[Results]:
        with for_a_change(self.store) as results:
            self.ballot = _ballot_of(results)
            yield results

    def _store(self, results: Results, withdraws_the_pick: bool = False) -> None:
        """Writes the votes and any choice that follows from them at once, and then all that names the winner."""
        ballot, before = Ballot(results), results.votes.pick
        if ballot.next_pair is None:
            if ballot.winner:
                require_weights(results, judges_verdict(results), record := ballot.records[ballot.winner])
                results.votes.pick = pick_of(results, record, by_vote=True)
        elif withdraws_the_pick and before and before.by_vote:
            results.votes.pick = None
        results.save_votes()
        self.ballot = ballot
        if ballot.next_pair is None or results.votes.pick != before:
            print(f"\n{verdict_text(results, publish(results))}")

    def _turn(self) -> str:
        """A text that changes with each vote, and with the pair. It outlasts a restart, so that an open tab goes on."""
        pair = self.ballot.next_pair
        return digest(self.ballot.results.manifest.id, len(self.ballot.votes), pair and pair.model_dump())

    def _name_for(self, path: Path) -> str:
        """A name for a picture that tells nothing of its trial."""
        name = digest(self._turn(), str(path))
        self.pictures[name] = path
        return name

    def _shown(self, pair: Pair) -> PageState:
        files = (self.ballot.picture(side, pair.heat, pair.picture) for side in (pair.left, pair.right))
        left, right = (self._name_for(self.store.file(name)) for name in files)
        results = self.ballot.results
        shown = {"left": left, "right": right, "prompt": results.manifest.sample_prompts[pair.picture]}
        if start := results.starting_picture(pair.picture):
            shown["start"] = self._name_for(start)
        return shown

    def _outcome(self) -> PageState:
        ballot, results = self.ballot, self.ballot.results
        if ballot.winner is None:
            headline = "Your votes clearly favour no finalist, so they change nothing."
            notes = [agreement(ballot), *_narrow_lead(ballot)]
        else:
            judges = "as it did with the judge" if ballot.winner == ballot.finalists[0] else "over the judge's choice"
            winner = named(results, ballot.records[ballot.winner], opens_a_sentence=True)
            headline = f"{winner} wins your vote, {judges}."
            notes = [agreement(ballot), *_what_the_win_means(ballot)]
        notes.append(f"To let the judge decide, or to vote anew, run: {pick_command(results, '--clear')}")
        leader_first = sorted(ballot.finalists, key=lambda finalist: finalist != ballot.leader)
        verdict = judges_verdict(results)
        finalists = [_standing(ballot, verdict, finalist) for finalist in leader_first]
        return {"headline": headline, "notes": notes, "finalists": finalists}


def _standing(ballot: Ballot, verdict: Verdict, finalist: TrialWeights) -> PageState:
    """One finalist in the outcome: what it is, how its pairs went, and what the judge made of it."""
    results, record, tally = ballot.results, ballot.records[finalist], ballot.tally(finalist)
    value = verdict.final_quality(record.trial) if results.objective.by_pictures else record.value
    judged = "" if value is None else f" The judge's {results.objective.measure}: {results.objective.figure(value)}."
    return {
        "name": f"Trial {record.trial}",
        "tally": f"Won {tally.won}, lost {tally.lost}, equal {tally.equal}.{judged}",
        "what": describe(results, record),
    }


def _what_the_win_means(ballot: Ballot) -> Iterator[str]:
    """Whether the vote's outcome is sure, and whether its winner is still the sweep's."""
    if not ballot.is_settled:
        why = f"at its limit of {MAX_VOTES}" if len(ballot.votes) >= MAX_VOTES else "for lack of pictures"
        yield f"The vote ended {why}, before that was sure."
    if _has_made_the_pick(ballot):
        yield "It is now the winner in best/, the report, MLflow and every export."
    elif winner := decide(ballot.results).winner:
        yield f"Since then, you have made {named(ballot.results, winner.first)} the winner."


def _has_made_the_pick(ballot: Ballot) -> bool:
    """Whether the sweep's pick is the one that this vote came to."""
    pick, winner = ballot.results.votes.pick, ballot.winner
    if pick is None or winner is None or not pick.by_vote:
        return False
    return (pick.weights.trial, *pick.key) == (winner.trial, winner.images, winner.strength)


def _narrow_lead(ballot: Ballot) -> list[str]:
    """A note on the finalist that won most of its pairs, if one did, and how to choose it all the same."""
    ahead = max(ballot.finalists, key=lambda finalist: ballot.tally(finalist).won - ballot.tally(finalist).lost)
    tally = ballot.tally(ahead)
    if tally.won <= tally.lost:
        return []
    lead = f"Trial {ahead.trial} led by {tally.won} to {tally.lost}, which isn't enough to overrule the judge."
    return [f"{lead} To choose it, run: {pick_command(ballot.results, '--trial', str(ahead.trial))}"]


def _ballot_of(results: Results) -> Ballot:
    name, by_number = results.manifest.name, f"`{pick_command(results, '--trial', 'N')}` chooses without a vote."
    if pending := still_to_come(results, judges_verdict(results)):
        raise InputError(f"{name} has no finalists yet. Still to come: {pending}. Run it again first.")
    if not results.manifest.sample_prompts:
        raise InputError(f"{name} drew no pictures. Run it again with `--set samples.count=4`. {by_number}")
    if len((ballot := Ballot(results)).finalists) < 2:
        raise InputError(f"{name} has fewer than two finalists to vote between. {by_number}")
    return ballot


def _refuse_damaged_pictures(ballot: Ballot) -> None:
    results = ballot.results
    for finalist, heats in ballot.heats.items():
        for heat in range(len(heats)):
            for number in range(len(results.manifest.sample_prompts)):
                if not is_whole_picture(path := results.store.file(ballot.picture(finalist, heat, number))):
                    raise InputError(f"{path} is damaged or gone. Running the sweep again draws it.")
