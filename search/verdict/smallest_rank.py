"""The smallest rank to which the winner's LoRA can be cut, and still draw as well.

A cut draws on the seeds of the race's first heats, so it is held against the winner picture by picture. The ranks are
searched by halving their range. Like the race, this is replayed from the records, and asks for what they lack.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from search.planning.judging_plan import MIN_PICTURES
from search.store.records import Record
from search.store.results import Results
from search.verdict.decision import Verdict
from search.verdict.rounds import RoundRequest, heat_name, heats_of, judgements_in
from trainable.messages import SAMPLES_FOLDER, Judgement

_HALVINGS = 4
_MOST_HEATS = 2
_ALLOWED_LOSS = 0.1  # of the winner's gain over the base model
_CONFIDENCE = 0.8  # that no more is lost


class SmallestRank(NamedTuple):
    """What is known of the winner's cuts."""

    rank: int | None = None  # the smallest that is known to draw as well
    was_measured: bool = False
    lacking: RoundRequest | None = None  # the next judgement, which may find a smaller good rank


def smallest_rank(results: Results, verdict: Verdict) -> SmallestRank:
    """The smallest good rank of a LoRA that was trained here, and has won a race."""
    winner, manifest = verdict.winner, results.manifest
    if not (winner and manifest.race and manifest.final_round and verdict.heats) or manifest.race_is_closed:
        return SmallestRank()
    record = winner.first
    if record.source or not record.recipe.method_spec.grows_with_rank or not winner.beats_the_base_model:
        return SmallestRank()
    if not (heats := heats_of(record, manifest.final_round, record.candidate.key)[:_MOST_HEATS]):
        return SmallestRank()

    ranks = sorted({record.recipe.lora_rank // 2**times for times in range(1, _HALVINGS + 1)} - {0})
    good = None
    while ranks:
        middle = (len(ranks) - 1) // 2  # the lower of two, since most cuts are good
        outcome = _draws_as_well(record, manifest.final_round, heats, ranks[middle], 1 - winner.cost)
        if isinstance(outcome, RoundRequest):
            return SmallestRank(good, good is not None, outcome)
        good, ranks = (ranks[middle], ranks[:middle]) if outcome else (good, ranks[middle + 1 :])
    return SmallestRank(good, was_measured=True)


def judgement_of_a_cut(record: Record, final_round: str, rank: int, heat: int = 0) -> Judgement | None:
    """What the judge found of a trial's exported weights at a lower rank, if it has seen those."""
    return judgements_in(record, _round_name(final_round, rank, heat)).get(record.candidate.key)


def _round_name(final_round: str, rank: int, heat: int) -> str:
    return f"{heat_name(final_round, heat)}-rank-{rank}"


def _draws_as_well(
    record: Record, final_round: str, heats: list[Judgement], rank: int, gain: float
) -> bool | RoundRequest:
    """Whether a cut is shown to lose next to nothing, or else the request for the pictures that would tell."""
    losses: list[float] = []
    for heat, whole in enumerate(heats):
        if (cut := judgement_of_a_cut(record, final_round, rank, heat)) is None:
            images, strength = record.candidate.key
            folder = f"{SAMPLES_FOLDER}-rank-{rank}/{images}-at-{strength:g}-heat-{heat + 1}"
            return RoundRequest(record, _round_name(final_round, rank, heat), (record.candidate,), heat, folder, rank)
        losses += np.subtract(whole.qualities, cut.qualities).tolist()
        if len(losses) >= MIN_PICTURES:
            doubt = stdtrit(len(losses) - 1, _CONFIDENCE) * np.std(losses, ddof=1) / math.sqrt(len(losses))
            if np.mean(losses) + doubt < _ALLOWED_LOSS * gain:
                return True
            if np.mean(losses) > _ALLOWED_LOSS * gain:
                return False
    return False
