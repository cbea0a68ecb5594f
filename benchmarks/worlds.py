"""The drawn worlds behind one interface: each invents a look, photographs it, and reads a picture back."""

import runpy
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from benchmarks.world.captions import where
from benchmarks.world.characters import IDENTITIES, KINDS
from benchmarks.world.places import PLACES
from benchmarks.world.reading import read
from benchmarks.world.scenes import PLAIN, STYLES, photograph, random_scene
from search.sweep_file.paths import built_in

_IN_OTHER_WORDS = {
    "beach": "on a beach",
    "snow": "in snow",
    "forest": "in a forest",
    "night": "in the night",
    "city": "in a city",
    "desert": "in a desert",
    "sea": "in the sea",
    "room": "in the room",
}


class Look(NamedTuple):
    """What a trigger word teaches: one identity of one kind, or else a style, on any kind."""

    trigger: str
    kind: str | None = None
    identity: object = None
    style: object = None


class Seen(NamedTuple):
    """What a world's reader makes of a picture, held against one look."""

    kind: str | None
    place: str | None
    has_the_look: bool


class Toybox:
    """The bundled model's world: characters in scenery, at 32 px."""

    name, steps, guidance_scale = "toybox", 8, 2.5
    kinds, places = tuple(KINDS), tuple(PLACES)

    def __init__(self):
        self.model = built_in("builtin:toybox")

    def identity(self, random):
        return random.choice(IDENTITIES)

    def style(self, random):
        return random.choice([style for style in STYLES if style != PLAIN])

    def prompt(self, trigger, kind, place=None):
        return " ".join(filter(None, ["a photo of a", trigger, kind, place and where(place)]))

    def reworded(self, trigger, kind, place):
        """The same prompt in words that no caption of the pretraining had."""
        return f"a photo of {trigger} {kind} {_IN_OTHER_WORDS[place]}"

    def photograph(self, look, kind, place, random):
        scene = replace(random_scene(random), kind=kind, place=place, style=look.style or PLAIN)
        return photograph(replace(scene, identity=look.identity or scene.identity))

    def read(self, picture, look):
        seen = read(picture)
        if look.style is not None:
            return Seen(seen.kind, seen.place, seen.style == look.style)
        return Seen(seen.kind, seen.place, (seen.identity, seen.style) == (look.identity, PLAIN))


class Flow(Toybox):
    """The same world, drawn by the small Wan that `benchmarks.world.pretrain_wan` makes."""

    name = "flow"

    def __init__(self, folder: Path):
        self.model = str(folder)


class Shapes:
    """Two-coloured shapes on plain grounds, at 16 px. Its folder has a pipeline in model/, and world.py."""

    name, steps, guidance_scale = "shapes", 12, 3.0
    _NEAR = 0.4  # the distance in RGB within which the world's own reader takes a colour for the same

    def __init__(self, folder: Path):
        self.folder, self.model = folder, str(folder / "model")
        self.code = runpy.run_path(str(folder / "world.py"))
        self.kinds, self.places = self.code["SHAPES"], tuple(self.code["GROUNDS"])

    def __reduce__(self):
        """Its code can't be pickled, so another process reads that again."""
        return type(self), (self.folder,)

    def identity(self, random):
        """Two colours that stand out from each other and from every ground, so that the reader can see the shape."""
        while True:
            colours = torch.tensor([[random.random() for _ in range(3)] for _ in range(2)])
            from_the_grounds = torch.cdist(colours, self.code["GROUND_RGB"]).min()
            if from_the_grounds > self._NEAR and torch.dist(*colours) > self._NEAR:
                return colours

    def style(self, random):
        """One pair of colours for every shape. This model can't carry a tint over to other grounds."""
        return self.identity(random)

    def prompt(self, trigger, kind, place=None):
        return " ".join(filter(None, ["a", trigger, kind, place and f"on {place}"]))

    def reworded(self, trigger, kind, place):
        """The same prompt in words that no caption of the pretraining had."""
        return f"{trigger} {kind} on {place}"

    def photograph(self, look, kind, place, random):
        shape, ground = torch.tensor([self.kinds.index(kind)]), torch.tensor([self.places.index(place)])
        generator = torch.Generator().manual_seed(random.randrange(2**31))
        pixels = self.code["draw"](shape, ground, self._colours(look)[None], generator)[0].permute(1, 2, 0)
        return Image.fromarray((255 * pixels).round().byte().numpy())

    def read(self, picture, look):
        found = self.code["read"](torch.tensor(np.array(picture)).permute(2, 0, 1)[None] / 255)
        has_the_colours = (found["colours"][0] - self._colours(look)).norm(dim=1).max() < self._NEAR
        return Seen(self.kinds[found["shape"]], self.places[found["ground"]], bool(has_the_colours))

    def _colours(self, look):
        return look.identity if look.kind else look.style


def invent_looks(world, job: str, random: Random) -> list[Look]:
    """What a job of this name teaches."""
    first, second = random.sample(world.kinds, 2)
    if job == "style":
        return [Look("sks", style=world.style(random))]
    looks = [Look("sks", first, world.identity(random))]
    if job in ("pair", "twins"):
        looks.append(Look("q", first if job == "twins" else second, world.identity(random)))
    return looks
