"""The blind vote, with made-up voters, and what a person's choice does to the verdict."""

import random
from collections import Counter
from statistics import fmean

import pytest

from search.planning.final_round import RacePlan
from search.store.votes import Pick, Vote
from search.verdict.ballot import MAX_VOTES, Ballot
from search.verdict.decision import decide
from search.verdict.rounds import heat_name
from search.verdict.weight_retention import surplus_weights
from tests.support.records import FINAL, in_the_final, judged, record, results


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    """Four close finalists, in the order 1, 2, 3, 0, and a fifth trial. Trial 3 is best at strength 1.3."""
    monkeypatch.setattr("search.verdict.ballot._DRAWS", 5000)
    records = [judged(record(n, [0.9], learning_rate=(n + 1) / 100), [[0.5 - n / 100] * 4]) for n in range(5)]
    records[0] = judged(records[0], [[0.1] * 4])
    for trial, quality in {0: 0.47, 1: 0.5, 2: 0.49, 3: 0.48}.items():
        for heat in range(4):
            qualities = [quality + 0.2 * (-1) ** (trial + picture) for picture in range(4)]
            best, worse = (1.3, 1.0) if trial == 3 else (1.0, 1.3)
            entries = {"strength": best, "qualities": qualities}, {"strength": worse, "qualities": [0.0] * 4}
            records[trial] = in_the_final(records[trial], *entries, round=heat_name(FINAL, heat))
    race = RacePlan(sets=99, heats=4, candidates=2, other_strengths=(1.3,))
    made = results(tmp_path, records, final_round=FINAL, race=race, sample_prompts=["a", "b", "c", "d"])
    made.manifest.settings["search"] |= {"objective": "pictures", "keep_weights": 0}
    return made


def vote_through(sweep, prefer):
    sweep.votes.cast = []
    while pair := (ballot := Ballot(sweep)).next_pair:
        sweep.votes.cast.append(Vote(pair=pair, better=prefer(pair.left.trial, pair.right.trial)))
    return ballot


@pytest.mark.parametrize("favourite", range(4))
def test_a_sure_voter_is_heard_in_few_votes_most_of_them_on_the_favourite(sweep, favourite):
    def prefer(left, right):
        return "left" if left == favourite or (right != favourite and left < right) else "right"

    ballot = vote_through(sweep, prefer)
    tally = ballot.tally(ballot.leader)
    assert ballot.leader.trial == favourite and ballot.is_settled and len(ballot.votes) <= 12
    assert tally.lost == 0 and tally.won > len(ballot.votes) / 2


def test_an_unsure_voters_favourite_mostly_wins_and_no_side_or_pair_is_favoured(sweep):
    chance, winners, counts, sides = random.Random(0), Counter(), [], Counter()

    def prefer(left, right):  # trial 2 takes four pairs of five
        return "left" if chance.random() < {left: 0.8, right: 0.2}.get(2, 0.5) else "right"

    for number in range(20):
        sweep.manifest.id = f"sweep {number}"
        ballot = vote_through(sweep, prefer)
        winners[ballot.leader.trial] += 1
        counts.append(len(ballot.votes))
        sides.update(vote.pair.left.trial < vote.pair.right.trial for vote in ballot.votes)
        assert len({vote.pair for vote in ballot.votes}) == len(ballot.votes) <= MAX_VOTES
    # Holding a coin to one in ten costs votes, and leaves the judge's winner in place where they run out.
    assert winners[2] >= 13 and winners[0] + winners[3] <= 1 and fmean(counts) < 28
    assert 0.4 < sides[True] / sides.total() < 0.6


def test_a_voter_who_sees_no_difference_is_let_go_and_overturns_nothing(sweep):
    ballot = vote_through(sweep, lambda *_: "equal")
    assert ballot.winner is None and ballot.agreement == (0, 0) and len(ballot.votes) < MAX_VOTES


def test_a_voter_who_tosses_a_coin_overturns_the_judge_at_most_once_in_ten(sweep):
    chance = random.Random(0)
    leaders = [vote_through(sweep, lambda *_: chance.choice(["left", "right"])).leader.trial for _ in range(40)]
    assert leaders.count(1) >= 36


def test_agreement_goes_by_the_very_pictures_and_votes_lapse_with_them(sweep):
    pair = Ballot(sweep).next_pair
    quality = {
        side: Ballot(sweep).heats[getattr(pair, side)][pair.heat].qualities[pair.picture] for side in ("left", "right")
    }
    for better in quality:
        sweep.votes.cast = [Vote(pair=pair, better=better)]
        assert Ballot(sweep).agreement == (quality[better] == max(quality.values()), 1)
    sweep.votes.cast = [Vote(pair=pair.model_copy(update={"final_round": "of-other-prompts"}), better="left")]
    assert Ballot(sweep).votes == []


def test_a_pick_keeps_its_strength_and_its_weights_when_better_trials_come(sweep):
    sweep.votes.pick = Pick(weights=sweep.records[3].weights, strength=1.3, by_vote=True)
    sweep.records[4] = judged(sweep.records[4], [[0.9] * 4])  # which takes its place in the final round
    verdict = decide(sweep)
    assert (verdict.winner.trial, verdict.winner.first.strength, verdict.winner.cases) == (3, 1.3, 16)
    assert [request.record.trial for request in verdict.to_judge] == [4] and surplus_weights(sweep, verdict) == []

    sweep.manifest.final_round = "final-of-other-prompts"
    winner = decide(sweep).winner.first
    assert (winner.trial, winner.strength, winner.final) == (3, 1.3, None) and decide(sweep).to_judge
