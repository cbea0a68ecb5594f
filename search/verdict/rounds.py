"""What can be judged of a trial, and the rounds in its record that hold the judgements."""

from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from search.store.records import Record
from search.store.results import Results
from trainable.messages import Judgement


class Candidate(NamedTuple):
    """One way to export a trial: the weights of one of its checkpoints, at one strength."""

    images: int
    strength: float = 1.0


@dataclass(frozen=True)
class RoundRequest:
    """Some judgements that the verdict needs of one trial, and that its record lacks."""

    record: Record
    name: str  # of the round that they go into
    candidates: tuple[Candidate, ...]
    heat: int | None  # of the final round; None takes the place of a judgement at a checkpoint

    @property
    def weights(self) -> set[str]:
        """The files that are to be judged, within the sweep's folder."""
        return {self.record.weights_at(candidate.images) for candidate in self.candidates}


def to_judge_again(results: Results) -> list[RoundRequest]:
    """A round for each trial whose kept weights the present judge hasn't seen."""
    return [
        RoundRequest(record, record.checkpoint_round, (Candidate(record.kept_images),), heat=None)
        for record in results.records.values()
        if record.checkpoint_round and record.is_new_to_the_judge and not record.not_judged
    ]


def heat_name(final_round: str, heat: int) -> str:
    """The name that a heat of the final round has in the records."""
    return f"{final_round}-heat-{heat}" if heat else final_round


def judgements_in(record: Record, name: str) -> dict[Candidate, Judgement]:
    """The judgements that a record has in the round of this name."""
    return {Candidate(judgement.images, judgement.strength): judgement for judgement in record.rounds.get(name, [])}


def with_its_samples(results: Results, record: Record) -> Record:
    """A record that shows its kept weights' pictures from the first heat, if it drew any that no verdict counts."""
    drawn = judgements_in(record, results.manifest.final_round or "").get(Candidate(record.kept_images))
    return record if record.final else record.model_copy(update={"final": drawn})


def joined(heats: list[Judgement]) -> Judgement:
    """One candidate's judgements in several heats, as one judgement of all their pictures."""
    first = heats[0]
    changes: dict[str, object] = {
        "qualities": [quality for judgement in heats for quality in judgement.qualities],
        "pictures": [picture for judgement in heats for picture in judgement.pictures],
    }
    for measure, join in (("likeness", fmean), ("prompt_following", fmean), ("motion", fmean), ("copying", max)):
        if getattr(first, measure) is not None:
            changes[measure] = join([getattr(judgement, measure) for judgement in heats])
    return first.model_copy(update=changes)
