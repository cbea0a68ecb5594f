"""One image with its caption, known by its content, and how its picture is read."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from trainable.data.clips import read_frames
from trainable.data.doubts import Doubt
from trainable.data.images import Picture, Size, fit, open_image, read_bytes
from trainable.data.media import Medium, medium_of
from trainable.errors import InputError
from trainable.formats.buckets import fetch


class LaterSource(NamedTuple):
    """An edit's second or later source, such as a garment to put on. Unlike the first, it keeps its own shape."""

    path: str
    size: Size  # as trained


@dataclass(frozen=True, slots=True)
class Example:
    """One checked image, or one piece of a clip, with its caption and its training size."""

    path: str
    content: str  # a digest of its file, and of any sources
    caption: str
    size: Size  # as trained
    repeats: int = 1
    source: str | None = None  # the path of the image that an edit starts from
    pixels: str = ""  # a digest that copies in other formats share, as do the pieces of a clip
    source_content: str = ""  # a digest of the sources alone
    mask: "Example | None" = None  # white where the loss counts
    subject_mask: "Example | None" = None  # white where the subject is, for the judge
    subject: str = ""  # its folder's own prompt, by which one subject is told from another
    frame_numbers: tuple[int, ...] = ()  # in its file, if it is a piece of a clip
    rate: int = 0  # frames a second, if it is a piece of a clip
    later_sources: tuple[LaterSource, ...] = ()
    smaller_sizes: tuple[Size, ...] = ()  # at which it is trained on too
    doubts: tuple[Doubt, ...] = field(default=(), compare=False)  # those that it takes no model to raise

    @property
    def shape(self) -> tuple[int, ...]:
        """Its width, height and frames, then later sources' sides. Only examples of one shape can share a pass."""
        frames = len(self.frame_numbers) or 1
        later_sides = [side for later in self.later_sources for side in later.size]
        return *self.size, frames, *later_sides

    @property
    def source_paths(self) -> list[str]:
        if not self.source:
            return []
        return [self.source, *(later.path for later in self.later_sources)]

    @property
    def piece(self) -> tuple[tuple[int, ...], ...]:
        """What to add to a key, to tell it from the other pieces of its clip. For a photo, that is nothing."""
        return (self.frame_numbers,) if self.frame_numbers else ()

    def at_every_size(self) -> list["Example"]:
        """Returns the example itself, and a copy for each of its smaller sizes."""
        examples = [self]
        for size in self.smaller_sizes:
            mask = replace(self.mask, size=size) if self.mask else None
            examples.append(replace(self, size=size, mask=mask))
        return examples

    def medium(self) -> Medium:
        """Reads its picture or its clip, as it is trained on."""
        return medium_of(self.picture().frames, self.rate)

    def picture(self, flip: bool = False, size: Size | None = None) -> Picture:
        """Reads its picture, or all the frames of its piece. For many pieces of a clip, `pictures_of` is quicker."""
        size = size or self.size
        if self.frame_numbers:
            [(_, picture)] = _pictures_of_a_clip([View(replace(self, size=size), flip)])
            return picture
        image, *sources = map(open_image, [self.path, *self.source_paths], self.contents())
        if not sources:
            return fit(image, None, size, flip)
        picture = fit(image, sources[0], size, flip)
        later_images = [
            fit(source, None, later.size, flip).image
            for source, later in zip(sources[1:], self.later_sources, strict=True)
        ]
        return replace(picture, sources=(*picture.sources, *later_images))

    def contents(self) -> list[bytes]:
        """Reads its file and any sources, from their bucket if this machine lacks them.

        Files that have changed are refused, since what is made of them is cached under `content`.
        """
        paths = [self.path, *self.source_paths]
        contents = self._read_if_unchanged(paths)
        if contents is None:
            contents = self._read_if_unchanged([str(fetch(path)) for path in paths])
        if contents is None:
            remedy = "Run again once you have finished changing the folder."
            raise InputError.at("data.path", f"{self.path} has changed or gone since the sweep was planned. {remedy}")
        return contents

    def moved(self, new_folders: dict[Path, Path]) -> "Example":
        """Returns a copy whose files are in the new folders, which are keyed by the old ones."""

        def new_path(path: str) -> str:
            for old, new in new_folders.items():
                if Path(path).is_relative_to(old):
                    return str(new / Path(path).relative_to(old))
            return path

        return replace(
            self,
            path=new_path(self.path),
            source=new_path(self.source) if self.source else None,
            later_sources=tuple(LaterSource(new_path(path), size) for path, size in self.later_sources),
            mask=self.mask.moved(new_folders) if self.mask else None,
            subject_mask=self.subject_mask.moved(new_folders) if self.subject_mask else None,
        )

    def _read_if_unchanged(self, paths: list[str]) -> list[bytes] | None:
        try:
            contents = [read_bytes(path) for path in paths]
        except FileNotFoundError:
            return None
        return contents if content_digest(contents) == self.content else None


class View(NamedTuple):
    """An example, mirrored or not."""

    example: Example
    flip: bool = False


def pictures_of(views: Iterable[View]) -> Iterator[tuple[View, Picture]]:
    """Yields each distinct view with its picture, in no set order. A clip is decoded once for all its views."""
    by_file: dict[str, list[View]] = defaultdict(list)
    for view in dict.fromkeys(views):
        by_file[view.example.content].append(view)
    for views_of_a_file in by_file.values():
        if views_of_a_file[0].example.frame_numbers:
            yield from _pictures_of_a_clip(views_of_a_file)
        else:
            for view in views_of_a_file:
                yield view, view.example.picture(view.flip)


def _pictures_of_a_clip(views: list[View]) -> Iterator[tuple[View, Picture]]:
    """Yields each view as soon as its last frame is decoded, so that a long clip is never all in memory."""
    wanted_by: dict[int, list[View]] = defaultdict(list)  # a view that repeats a frame is listed that often
    for view in views:
        for number in view.example.frame_numbers:
            wanted_by[number].append(view)
    numbers = sorted(wanted_by)
    [content] = views[0].example.contents()

    unfinished: dict[View, list[Picture]] = defaultdict(list)
    for number, frame in zip(numbers, read_frames(content, numbers), strict=True):
        for view in wanted_by[number]:
            unfinished[view].append(fit(frame, None, view.example.size, view.flip))
            if len(unfinished[view]) == len(view.example.frame_numbers):
                first, *later = unfinished.pop(view)
                yield view, replace(first, later_frames=tuple(fitted.image for fitted in later))


def content_digest(contents: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(contents)).hexdigest()[:32]


def in_order_of_content(examples: Iterable[Example]) -> list[Example]:
    """Sorts examples into an order that renaming or moving their files doesn't change."""
    return sorted(examples, key=lambda example: (example.content, example.caption))


def one_piece_of_each(examples: Iterable[Example]) -> list[Example]:
    """Keeps every photo, and only the first piece of each clip."""
    kept = []
    clips_seen = set()
    for example in examples:
        if example.frame_numbers:
            if example.content in clips_seen:
                continue
            clips_seen.add(example.content)
        kept.append(example)
    return kept
