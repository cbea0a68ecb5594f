"""votes.json: what a person made of the finalists, and the trial that they chose."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from search.store.backup_copies import DamagedError, read_stored
from search.store.files import VOTES, Store
from search.store.migrations import migrated_votes
from search.store.weights import Candidate
from trainable.formats.migrations import FORMAT_VERSION


class TrialWeights(BaseModel):
    """One checkpoint of a trial, at one strength."""

    model_config = ConfigDict(frozen=True)

    trial: int
    images: int
    strength: float


class Pair(BaseModel):
    """Two finalists' pictures of one prompt and seed, on the sides on which they are shown."""

    model_config = ConfigDict(frozen=True)

    final_round: str  # its name, which changes whenever its pictures would
    heat: int
    picture: int  # its number in that heat
    left: TrialWeights
    right: TrialWeights


class Vote(BaseModel):
    """Which of a pair was the better."""

    pair: Pair
    better: Literal["left", "right", "equal"]

    @property
    def preferred(self) -> TrialWeights | None:
        """The weights that drew the better picture, unless the two were equal."""
        return {"left": self.pair.left, "right": self.pair.right}.get(self.better)


class Pick(Candidate):
    """A person's choice of the winner: the very weights and the strength that they saw."""

    by_vote: bool  # or else by its number


class Votes(BaseModel):
    """All that `diffsweep pick` has stored of a sweep."""

    format_version: int = FORMAT_VERSION
    cast: list[Vote] = []  # in order
    pick: Pick | None = None
    withdrawn: list[Vote] = []  # those that had been cast when the choice was handed back


def read_votes(store: Store, damage: dict[str, str]) -> Votes:
    """A sweep's votes, if it has any. If they are damaged, that is noted in `damage`."""
    if not store.find(f"{VOTES}*"):
        return Votes()
    try:
        return read_stored(Votes, migrated_votes, store, VOTES, damage)
    except DamagedError:
        damage[VOTES] = f"{store.path(VOTES)} is damaged, so the judge decides. To choose anew, use `diffsweep pick`."
        return Votes()
