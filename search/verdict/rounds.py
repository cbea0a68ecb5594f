"""What can be judged of a trial, and the rounds in its record that hold the judgements."""

from dataclasses import dataclass
from statistics import fmean

from search.store.records import Record
from search.store.results import Results
from search.store.weights import Candidate
from trainable.messages import SAMPLES_FOLDER, Judgement

_SEEDS_OF_FURTHER_LOOKS = 1000  # as a heat's number, which no race reaches


@dataclass(frozen=True)
class RoundRequest:
    """Some judgements that the verdict needs of one trial, and that its record lacks."""

    record: Record
    name: str  # of the round that they go into
    candidates: tuple[Candidate, ...]
    heat: int | None  # whose seeds they draw; None takes the place of a judgement at a checkpoint
    folder: str | None = None  # for their pictures, where those must not replace the final round's
    rank: int | None = None  # to which the weights are cut first

    @property
    def files(self) -> set[str]:
        """The weights that are to be judged, within the sweep's folder."""
        return {candidate.weights.file for candidate in self.candidates}

    def samples_of(self, candidate: Candidate) -> str:
        """The folder of a candidate's pictures, within its trial's."""
        if self.folder:
            return self.folder
        name = SAMPLES_FOLDER if candidate.strength == 1 else f"{SAMPLES_FOLDER}-at-{candidate.strength:g}"
        later_heat = f"/heat-{self.heat + 1}" if self.heat else ""
        return f"{self.record.prefix_of(candidate.weights.images)}{name}{later_heat}"


def as_searched(record: Record) -> Candidate:
    """A trial's best checkpoint at full strength, which is what the search measured."""
    return Candidate(weights=record.weights_at(record.best_images))


def to_judge_again(results: Results) -> list[RoundRequest]:
    """A round for each trial whose saved weights the present judge hasn't seen. For a file, it is the first look."""
    requests = []
    for record in results.records.values():
        if (name := record.checkpoint_round) and record.is_new_to_the_judge and not record.not_judged:
            folder = f"{SAMPLES_FOLDER}-{name}" if record.source else None  # a first look is shown in the report
            saved = tuple(Candidate(weights=record.weights_at(images)) for images in record.saved)
            requests.append(RoundRequest(record, name, saved, heat=None, folder=folder))
    return requests


def further_look(record: Record, final_round: str, look: int) -> RoundRequest:
    """The request for another set of a ranked file's pictures, on seeds that the race doesn't draw."""
    heat, folder = _SEEDS_OF_FURTHER_LOOKS + look, f"{SAMPLES_FOLDER}-look-{look + 1}"
    return RoundRequest(record, f"{final_round}-look-{look}", (as_searched(record),), heat, folder)


def heat_name(final_round: str, heat: int) -> str:
    """The name that a heat of the final round has in the records."""
    return f"{final_round}-heat-{heat}" if heat else final_round


def judgements_in(record: Record, name: str) -> dict[tuple[int, float], Judgement]:
    """The judgements that a record has in the round of this name, by their candidates' keys."""
    return {(judgement.images, judgement.strength): judgement for judgement in record.rounds.get(name, [])}


def heats_of(record: Record, final_round: str, key: tuple[int, float]) -> list[Judgement]:
    """The judgements of the candidate with this key, from the first heat up to the first that it didn't run."""
    heats: list[Judgement] = []
    while judgement := judgements_in(record, heat_name(final_round, len(heats))).get(key):
        heats.append(judgement)
    return heats


def with_its_samples(results: Results, record: Record) -> Record:
    """A record that shows its kept weights' pictures from the first heat, if it drew any that no verdict counts."""
    drawn = judgements_in(record, results.manifest.final_round or "").get(record.candidate.key)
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
