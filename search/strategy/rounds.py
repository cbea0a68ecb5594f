"""Which rounds of judging a trial still needs, and which of its judgements counts."""

import math
from dataclasses import dataclass

from search.store.records import Record
from search.store.results import Results
from trainable.messages import Judgement


@dataclass(frozen=True)
class RoundRequest:
    """A round that the verdict needs of one trial's kept weights, and that its record lacks."""

    record: Record
    name: str
    is_final_round: bool  # if not, it takes the place of a judgement at a checkpoint, and measures no drift
    strength: float | None = None  # None tries each of the final round's


def to_judge_again(results: Results) -> list[RoundRequest]:
    """A round for each trial whose kept weights only an earlier judge has seen."""
    return [
        RoundRequest(record, record.checkpoint_round, is_final_round=False, strength=1.0)
        for record in results.records.values()
        if record.checkpoint_round and record.is_new_to_the_judge and not record.not_judged
    ]


def round_for_repeats(final_round: str, strength: float) -> str:
    """The name of the round in which a recipe's repeats are judged at its first run's strength."""
    return f"{final_round}-at-{strength:g}"


def best_judgement(judgements: list[Judgement], max_drift: float | None) -> Judgement | None:
    """The judgement with the highest quality among those within the drift's limit, or else the least drifted."""
    allowed = [judgement for judgement in judgements if (judgement.drift or 0) <= (max_drift or math.inf)]
    if allowed:
        return max(allowed, key=lambda judgement: judgement.quality or 0)
    return min(judgements, key=lambda judgement: judgement.drift or 0, default=None)
