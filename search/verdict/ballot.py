"""A blind vote among the finalists: which pair to show next, when enough has been heard, and who has won.

Each finalist has an unknown appeal, and the odds that its picture is preferred are e to the difference (Bradley and
Terry 1952). "Equal" counts as a win for each. What the votes say of the appeals is kept as weights on fixed random
draws of them, so the same votes always give the same next pair.
"""

from collections import Counter
from dataclasses import astuple, dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy.special import entr, expit, log_expit, softmax

from search.store.records import Record
from search.store.results import Results
from search.store.votes import Pair, TrialWeights
from search.verdict.decision import judges_verdict
from search.verdict.rounds import heats_of
from trainable.data.media import file_name
from trainable.formats.files import digest
from trainable.messages import Judgement

MAX_FINALISTS = 5
MAX_VOTES = 40

_FEWEST_PAIRS = 4  # of the leader's, so that it is seen under several prompts
_DRAWS = 50_000
_SPREAD = 1.5  # of the appeals, before any vote
_CLEARLY_BETTER = np.log(2)  # a lead that wins two pairs of three
_DOUBT = 0.1  # the chance, at most, that any rival is clearly better than the leader, once the vote ends
_TO_OVERTURN = 0.9  # the chance that another finalist is the better, which it needs to take the judge's winner's place
# How many times likelier the votes must also be if another finalist is the best, than from a coin. However the pairs
# are chosen and whenever the vote ends, a coin gets there once in so many votes at most (Ville 1939).
_BEYOND_A_COIN = 10


@dataclass(frozen=True)
class Tally:
    """How one finalist's pairs went."""

    won: int
    lost: int
    equal: int


class Ballot:
    """A sweep's finalists, in the judge's order, and the votes that were cast on their present pictures."""

    def __init__(self, results: Results) -> None:
        self.results, self.final_round = results, results.manifest.final_round or ""
        verdict = judges_verdict(results)
        contenders = [verdict.winner, *verdict.others] if verdict.winner and results.manifest.sample_prompts else []
        with_pictures = [contender.first for contender in contenders if contender.first.final]
        self.records = {weights_of(record): record for record in with_pictures[:MAX_FINALISTS]}
        self.finalists = list(self.records)
        self.heats = {finalist: self._heats_of(finalist) for finalist in self.finalists}
        self.votes = [vote for vote in results.votes.cast if self._has(vote.pair)]

    @cached_property
    def next_pair(self) -> Pair | None:
        """The pair that tells most about which finalist is the best, or None once enough has been heard."""
        if self.is_settled or len(self.votes) >= MAX_VOTES:
            return None
        unseen = {rivals: self._unseen(*rivals) for rivals in combinations(self.finalists, 2)}
        most_telling = max((rivals for rivals in unseen if unseen[rivals]), key=self._information, default=None)
        return unseen[most_telling][0] if most_telling else None

    @property
    def is_settled(self) -> bool:
        """Whether each finalist has been seen, and none is likely to be clearly better than the leader."""
        leader = self.finalists.index(self.leader)
        could_be_beaten = self._appeals.max(1) - self._appeals[:, leader] > _CLEARLY_BETTER
        seen = {side for vote in self.votes for side in (vote.pair.left, vote.pair.right)}
        were_seen = len(seen) == len(self.finalists) and sum(astuple(self.tally(self.leader))) >= _FEWEST_PAIRS
        return were_seen and bool(self._weights @ could_be_beaten < _DOUBT)

    @cached_property
    def leader(self) -> TrialWeights:
        """The finalist that the votes favour. Where they can't tell it from the judge's winner, it is that one."""
        best = int(np.argmax(self._weights @ self._appeals))
        overturns = self._weights @ (self._appeals[:, best] > self._appeals[:, 0]) > _TO_OVERTURN
        return self.finalists[best if overturns and self._odds_against_a_coin > _BEYOND_A_COIN else 0]

    @property
    def winner(self) -> TrialWeights | None:
        """The leader, if it was preferred more often than not."""
        tally = self.tally(self.leader)
        return self.leader if tally.won > tally.lost else None

    @property
    def agreement(self) -> tuple[int, int]:
        """The votes with which the judge agrees, and all those that preferred a picture, as two counts."""
        decisive = [vote for vote in self.votes if vote.preferred]
        return sum(vote.preferred == self._judges_preference(vote.pair) for vote in decisive), len(decisive)

    def tally(self, finalist: TrialWeights) -> Tally:
        """How a finalist's pairs went."""
        outcomes = [vote.preferred for vote in self.votes if finalist in (vote.pair.left, vote.pair.right)]
        won, equal = outcomes.count(finalist), outcomes.count(None)
        return Tally(won, len(outcomes) - won - equal, equal)

    def picture(self, finalist: TrialWeights, heat: int, number: int) -> str:
        """One picture's file, within the sweep's folder."""
        name = file_name(number, self.results.manifest.sample_frames)
        return f"{self.records[finalist].folder}/{self.heats[finalist][heat].samples}/{name}"

    def _heats_of(self, finalist: TrialWeights) -> list[Judgement]:
        return heats_of(self.records[finalist], self.final_round, (finalist.images, finalist.strength))

    def _has(self, pair: Pair) -> bool:
        were_drawn = all(pair.heat < len(self.heats.get(side, [])) for side in (pair.left, pair.right))
        return pair.final_round == self.final_round and were_drawn

    def _unseen(self, one: TrialWeights, other: TrialWeights) -> list[Pair]:
        """Their pairs that have had no vote. Those come first whose seed, and then whose prompt, was shown least."""
        prompts, seen = self.results.manifest.sample_prompts, [vote.pair for vote in self.votes]
        heats = range(min(len(self.heats[one]), len(self.heats[other])))
        pairs = [self._pair(one, other, heat, picture) for heat in heats for picture in range(len(prompts))]
        of_seeds = Counter((pair.heat, pair.picture) for pair in seen)
        of_prompts = Counter(prompts[pair.picture] for pair in seen)
        unseen = [pair for pair in pairs if pair not in seen]
        return sorted(unseen, key=lambda pair: (of_seeds[pair.heat, pair.picture], of_prompts[prompts[pair.picture]]))

    def _pair(self, one: TrialWeights, other: TrialWeights, heat: int, picture: int) -> Pair:
        """The sides follow from the sweep's random id, so a reload keeps them, and they say nothing."""
        left, right = sorted((one, other), key=lambda side: digest(self.results.manifest.id, side.trial, heat, picture))
        return Pair(final_round=self.final_round, heat=heat, picture=picture, left=left, right=right)

    def _judges_preference(self, pair: Pair) -> TrialWeights:
        """The side that the judge prefers, by the two pictures' qualities, or else by the two trials' scores."""

        def merit(side: TrialWeights) -> float:
            qualities = self.heats[side][pair.heat].qualities
            return qualities[pair.picture] if qualities else -self.records[side].cost

        return max((pair.left, pair.right), key=lambda side: (merit(side), -self.finalists.index(side)))

    @cached_property
    def _appeals(self) -> np.ndarray:
        return np.random.default_rng(0).normal(0, _SPREAD, (_DRAWS, len(self.finalists)))

    @cached_property
    def _weights(self) -> np.ndarray:
        """How likely each draw of the appeals is, given the votes."""
        return np.asarray(softmax(self._fits))

    @cached_property
    def _fits(self) -> np.ndarray:
        """For each draw of the appeals, the log of how many times likelier it makes the votes than a coin would."""
        wins: Counter[tuple[TrialWeights, TrialWeights]] = Counter()
        for vote in self.votes:
            wins[vote.pair.left, vote.pair.right] += vote.better != "right"
            wins[vote.pair.right, vote.pair.left] += vote.better != "left"
        fits = (times * (log_expit(self._lead(*rivals)) + np.log(2)) for rivals, times in wins.items())
        return sum(fits, np.zeros(_DRAWS))

    @property
    def _odds_against_a_coin(self) -> float:
        another_is_best = self._appeals.argmax(1) != 0
        return float(np.exp(self._fits[another_is_best]).mean())

    def _lead(self, one: TrialWeights, other: TrialWeights) -> np.ndarray:
        return np.asarray(self._appeals[:, self.finalists.index(one)] - self._appeals[:, self.finalists.index(other)])

    def _information(self, rivals: tuple[TrialWeights, TrialWeights]) -> float:
        """The mutual information between a vote on these two, and which finalist is the best."""
        best, first_wins = self._appeals.argmax(1), expit(self._lead(*rivals))
        joint = np.array([np.bincount(best, self._weights * chance) for chance in (first_wins, 1 - first_wins)])
        return float(entr(joint.sum(0)).sum() + entr(joint.sum(1)).sum() - entr(joint).sum())


def weights_of(record: Record) -> TrialWeights:
    """The checkpoint and the strength that stand for a trial."""
    return TrialWeights(trial=record.trial, images=record.weights.images, strength=record.strength)
