"""A set of weights as a stored thing. A judging job, the race, a pick and an export each name one."""

from collections.abc import Iterable
from typing import Self

from pydantic import BaseModel, ConfigDict

from search.store.files import HELD, Store


class Weights(BaseModel):
    """One file of weights, and where it came from."""

    model_config = ConfigDict(frozen=True)

    file: str  # within the sweep's folder
    digest: str  # of its content; empty where the release that saved it took none
    trial: int
    images: int  # that it had been trained on
    is_foreign: bool = False  # whether its own tensors say how it attaches to the model, and not its trial's recipe

    def is_same_as(self, other: "Weights") -> bool:
        """Whether the two hold the same tensors, wherever each is stored."""
        return (self.trial, self.images, self.digest) == (other.trial, other.images, other.digest)


class Candidate(BaseModel):
    """Something that could be exported: a set of weights, at one strength."""

    model_config = ConfigDict(frozen=True)

    weights: Weights
    strength: float = 1.0

    @property
    def key(self) -> tuple[int, float]:
        """Its images and its strength, by which a trial's judgements are told apart."""
        return self.weights.images, self.strength

    def held(self, store: Store) -> Self:
        """The same, in a copy that no trial writes to. A trial's own file changes if it trains on."""
        weights = self.weights
        name = f"{HELD}/{weights.trial:04}-{weights.images}-{weights.digest[:8] or 'saved'}.safetensors"
        if not store.has_whole_tensors(name):
            store.write_a_copy(store.file(weights.file), name)
        return self.model_copy(update={"weights": weights.model_copy(update={"file": name})})


def release_all_but(store: Store, named: Iterable[Weights]) -> None:
    """Deletes the held copies that nothing names any more."""
    for name in set(store.find(f"{HELD}/[0-9]*-*-*.safetensors")) - {weights.file for weights in named}:
        store.remove(name)
    store.remove_if_empty(HELD)
