"""Fine-tuning jobs. Design on DESIGN, and run UNSEEN only for final figures."""

from dataclasses import dataclass, replace
from itertools import cycle
from pathlib import Path
from random import Random

from PIL import Image

from benchmarks.world.captions import named_in, where
from benchmarks.world.characters import KINDS, SIZES, Identity
from benchmarks.world.places import PLACES
from benchmarks.world.reading import read
from benchmarks.world.scenes import PLAIN, Scene, photograph, random_scene


@dataclass(frozen=True)
class Job:
    """Photos that teach a subject, which is one kind with one identity, or else a style, on all sorts of characters."""

    name: str
    photos: int
    places: tuple[str, ...]  # all that the photos show
    kind: str | None = None
    identity: Identity | None = None
    style: str = PLAIN
    captioned: bool = False
    is_small: bool = False  # whether the subject has the smallest of its sizes in every photo

    @property
    def prompt(self) -> str | None:
        """The one prompt of all the photos, or None where each has its caption."""
        return None if self.captioned else f"a photo of a sks {self.kind}"

    @property
    def class_prompt(self) -> str:
        return f"a photo of a {self.kind}" if self.kind else "a photo"

    @property
    def sample_prompts(self) -> list[str]:
        """Four prompts, for places that no photo shows."""
        new_places = [place for place in PLACES if place not in self.places][:4]
        return [self._caption(self.kind or kind, place) for kind, place in zip(KINDS, new_places, strict=False)]

    def scenes(self) -> list[Scene]:
        random = Random(self.name)
        scenes = [random_scene(random) for _ in range(self.photos)]
        if self.kind:
            scenes = [replace(scene, kind=self.kind, identity=self.identity) for scene in scenes]
        if self.is_small:
            scenes = [replace(scene, size=min(SIZES)) for scene in scenes]
        return [replace(scene, place=place, style=self.style) for scene, place in zip(scenes, cycle(self.places))]

    def write_photos(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for number, scene in enumerate(self.scenes()):
            photograph(scene).save(folder / f"{number:02}.png")
            if self.captioned:
                (folder / f"{number:02}.txt").write_text(self._caption(scene.kind, scene.place) + "\n")

    def is_right(self, picture: Image.Image, prompt: str) -> bool:
        """Whether the picture shows the job's subject or style, with the kind and the place that the prompt names."""
        kind, place = named_in(prompt)
        if kind is None or place is None:
            raise ValueError(f"{prompt!r} must name a kind ({', '.join(KINDS)}) and a place ({', '.join(PLACES)}).")
        seen = read(picture)
        as_asked = (seen.kind, seen.place, seen.style) == (kind, place, self.style)
        return as_asked and (self.kind is None or (seen.kind, seen.identity) == (self.kind, self.identity))

    def _caption(self, kind: str, place: str) -> str:
        opening = "a photo of a sks" if self.kind else "a sks photo of a"
        return f"{opening} {kind} {where(place)}"


DESIGN = (
    Job("cat", 12, ("room", "city", "desert", "sea"), "cat", Identity("orange", "red", "belly")),
    Job("robot", 5, ("city",), "robot", Identity("teal", "yellow", "plain")),
    Job("bird", 24, ("forest", "beach", "snow"), "bird", Identity("yellow", "blue", "stripes"), captioned=True),
    Job("sepia", 40, ("beach", "night", "city", "room"), style="sepia", captioned=True),
    Job("bunny", 10, ("forest", "snow", "room", "beach"), "bunny", Identity("pink", "purple", "belly")),
    Job("fish", 6, ("sea",), "fish", Identity("red", "yellow", "plain")),
    Job("ghost", 20, ("night", "room", "city"), "ghost", Identity("green", "purple", "stripes"), captioned=True),
    Job("cyanotype", 36, ("forest", "desert", "sea", "snow"), style="cyanotype", captioned=True),
    Job("chick", 8, ("desert",), "bird", Identity("purple", "yellow", "belly"), is_small=True),
    Job("leveret", 10, ("forest", "room"), "bunny", Identity("blue", "orange", "plain"), is_small=True),
)
UNSEEN = (
    Job("kitten", 8, ("snow",), "cat", Identity("purple", "yellow", "stripes"), is_small=True),
    Job("droid", 10, ("room", "sea"), "robot", Identity("pink", "blue", "belly"), is_small=True),
    Job("spook", 6, ("forest",), "ghost", Identity("orange", "teal", "plain"), is_small=True),
    Job("minnow", 10, ("desert", "night"), "fish", Identity("green", "red", "stripes"), captioned=True, is_small=True),
)
REPLAYED = (  # for the search's final figures
    Job("tabby", 12, ("beach", "city"), "cat", Identity("teal", "pink", "stripes")),
    Job("wraith", 7, ("sea",), "ghost", Identity("yellow", "red", "belly")),
    Job("rose", 30, ("snow", "city", "room", "forest"), style="rose", captioned=True),
    Job("moss", 32, ("desert", "night", "beach"), style="moss", captioned=True),
)
JOBS = {job.name: job for job in DESIGN + UNSEEN + REPLAYED}
CAT = JOBS["cat"]
