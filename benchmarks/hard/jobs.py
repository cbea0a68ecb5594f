"""The jobs. Each has one trouble that people's own sets have, and its number invents its subject and its places."""

import argparse
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle
from pathlib import Path
from random import Random
from typing import NamedTuple

from PIL import Image, ImageFilter
from ruamel.yaml import YAML

from benchmarks.worlds import Flow, Look, Shapes, Toybox, invent_looks
from search.planning.starter_file import write_sweep_file

# For each trouble, the photos of a subject in its usual place, and in one other.
TROUBLES = {
    "few": (3, 0),
    "room": (10, 0),
    "messy": (7, 2),  # and another subject, a blur and a duplicate
    "words": (8, 0),  # its prompts are in other words than the model's own
    "pair": (6, 0),  # two subjects
    "twins": (6, 0),  # two subjects of one kind
    "style": (12, 4),
}
_AND_WORDS = "+words"  # after another trouble, for a job that has both
# The usual recipe gets 30 to 70% on each of these, or within a point of that.
# The search was designed on these, and on some with numbers from 100 to 299.
DESIGN = ("toybox-messy-0", "toybox-words-0", "toybox-pair-1", "shapes-room-0", "shapes-few-1", "shapes-messy-1")
# Numbers from 300 on, chosen only by what the usual recipe got on a seed that no sweep uses.
UNSEEN = (
    *("toybox-room-304", "toybox-messy-300", "toybox-words-301", "toybox-pair-300"),
    *("shapes-few-300", "shapes-room-301", "shapes-messy-300", "shapes-style-300"),
)
_BLUR = 1 / 24  # of a photo's side


class Ask(NamedTuple):
    """One prompt, and what a right picture of it shows."""

    prompt: str
    look: Look
    kind: str
    place: str


@dataclass(frozen=True)
class Job:
    """Some photos, and four prompts for places that none of them shows."""

    world: object
    trouble: str
    number: int
    adds_words: bool = False

    @property
    def name(self):
        return f"{self.world.name}-{self.trouble}{_AND_WORDS if self.adds_words else ''}-{self.number}"

    @cached_property
    def looks(self):
        return invent_looks(self.world, self.trouble, Random(self.name))

    @cached_property
    def places(self):
        """The photos' two, and then the prompts' four."""
        return Random(f"{self.name} places").sample(self.world.places, 6)

    @cached_property
    def asks(self):
        word = self.world.reworded if self.trouble == "words" or self.adds_words else self.world.prompt
        asks = []
        for look, any_kind, place in zip(cycle(self.looks), self.world.kinds, self.places[2:]):
            kind = look.kind or any_kind
            asks.append(Ask(word(look.trigger, kind, place), look, kind, place))
        return asks

    def is_right(self, picture: Image.Image, ask: Ask) -> bool:
        """Whether a picture has the very subject or style, in the place that was asked for."""
        seen = self.world.read(picture, ask.look)
        return seen.has_the_look and (seen.kind, seen.place) == (ask.kind, ask.place)

    def write(self, root: Path) -> Path:
        """Writes the photos, and `init`'s file for them with only `samples` edited, and returns that file."""
        path, world = root / f"{self.name}.yaml", self.world
        if not path.exists():
            prompt = self.write_photos(root / self.name)
            write_sweep_file(world.model, root / self.name, prompt, None, None, path)
            content = YAML().load(path)
            prompts = [ask.prompt for ask in self.asks]
            content["samples"] = {"prompts": prompts, "steps": world.steps, "guidance_scale": world.guidance_scale}
            content["samples"]["negative_prompt"] = ""  # our own Wan doesn't know the words of the usual one
            YAML().dump(content, path)
        return path

    def write_photos(self, folder: Path) -> str | None:
        """Writes the photos, and returns their one prompt, or None if they have captions or folders of their own."""
        random = Random(f"{self.name} photos")
        for look in self.looks:
            prompt = self.world.prompt(look.trigger, look.kind)
            own_folder = folder / f"1_{prompt}" if len(self.looks) > 1 else folder
            own_folder.mkdir(parents=True, exist_ok=True)
            for number, (photo, kind) in enumerate(self._photos_of(look, random)):
                photo.save(own_folder / f"{number:02}.png")
                if look.style is not None:
                    (own_folder / f"{number:02}.txt").write_text(self.world.prompt(look.trigger, kind) + "\n")
        return prompt if self.trouble not in ("pair", "twins", "style") else None

    def _photos_of(self, look, random):
        """Each photo, with the kind that it shows."""
        world, (usual, other) = self.world, TROUBLES[self.trouble]
        places = [self.places[0]] * usual + [self.places[1]] * other
        kinds = cycle([look.kind] if look.kind else world.kinds)
        photos = [
            (world.photograph(look, kind, place, random), kind) for kind, place in zip(kinds, places, strict=False)
        ]
        if self.trouble == "messy":
            stray = world.photograph(look._replace(identity=world.identity(random)), look.kind, places[0], random)
            shaky = world.photograph(look, look.kind, places[0], random)
            blur = shaky.filter(ImageFilter.GaussianBlur(_BLUR * shaky.width))
            photos += [(stray, look.kind), (blur, look.kind), photos[0]]
        return photos


def jobs_named(names, shapes: Path | None, flow: Path | None) -> list[Job]:
    """The jobs with names like `toybox-messy-0`. The two worlds that aren't shipped need their folders."""
    worlds = {"toybox": Toybox(), "shapes": shapes and Shapes(shapes), "flow": flow and Flow(flow)}
    jobs = []
    for world, trouble, number in (name.split("-") for name in names):
        if worlds[world] is None:
            raise SystemExit(f"Jobs in that world need --{world} FOLDER.")
        jobs.append(Job(worlds[world], trouble.removesuffix(_AND_WORDS), int(number), trouble.endswith(_AND_WORDS)))
    return jobs


def read_command_line(description: str, usual: tuple[str, ...], seeds: int) -> tuple[Path, list[tuple[Job, int]]]:
    """The folder to work in, and each job with each seed."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path)
    parser.add_argument("jobs", nargs="*", default=usual)
    parser.add_argument("--shapes", type=lambda name: Path(name).resolve())
    parser.add_argument("--flow", type=lambda name: Path(name).resolve())
    parser.add_argument("--seeds", type=int, default=seeds)
    given = parser.parse_args()
    jobs = jobs_named(given.jobs, given.shapes, given.flow)
    return given.folder.resolve(), [(job, seed) for seed in range(given.seeds) for job in jobs]
