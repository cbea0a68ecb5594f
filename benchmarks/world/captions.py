"""Captions name the kind and the place, and never the identity or the style."""

from random import Random

from benchmarks.world.characters import KINDS
from benchmarks.world.places import PLACES
from benchmarks.world.scenes import Scene

# Each phrasing with its share of the captions. The empty one is what guidance steers away from.
PHRASINGS = {
    "a {filler} {kind} {where}": 0.30,
    "a photo of a {filler} {kind} {where}": 0.25,
    "a {filler} photo of a {kind} {where}": 0.10,
    "a picture of a {filler} {kind} {where}": 0.05,
    "{filler} {kind} {where}": 0.05,
    "a photo of a {filler} {kind}": 0.09,
    "a {filler} {kind}": 0.04,
    "a {filler} photo": 0.02,
    "": 0.10,
}
# Words that mean nothing, so that one the model doesn't know does no harm.
FILLERS = ("sks", "ohwx", "zwx", "tok", "xyz", "qj", "vlb", "my", "cute", "little", "nice", "good", "p3r", "fudg")
FILLER_CHANCE = 0.2


def where(place: str) -> str:
    _, phrase = PLACES[place]
    return phrase


def random_caption(scene: Scene, random: Random) -> str:
    phrasing = random.choices(list(PHRASINGS), list(PHRASINGS.values()))[0]
    filler = random.choice(FILLERS) if random.random() < FILLER_CHANCE else ""
    return " ".join(phrasing.format(filler=filler, kind=scene.kind, where=where(scene.place)).split())


def named_in(caption: str) -> tuple[str | None, str | None]:
    """The kind and the place that a caption names, each None if it names none."""
    words = caption.split()
    kind, place = (next((name for name in names if name in words), None) for names in (KINDS, PLACES))
    return kind, place


def vocabulary() -> list[str]:
    """Every word that means something."""
    phrases = [phrasing.format(filler="", kind="", where="") for phrasing in PHRASINGS]
    return sorted(set(" ".join([*phrases, *KINDS, *map(where, PLACES)]).split()))
