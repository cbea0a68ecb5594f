"""One image with its caption, known by its content."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from trainable.data.clips import read_frames
from trainable.data.doubts import Doubt
from trainable.data.images import (
    Picture,
    fit,
    open_image,
    read_bytes,
)
from trainable.data.media import Medium, medium_of
from trainable.errors import InputError
from trainable.formats.buckets import fetch


class LaterSource(NamedTuple):
    """An edit's second or later source, such as a garment to put on. Unlike the first, it keeps its own shape."""

    path: str
    size: tuple[int, int]  # width and height, as trained


@dataclass(frozen=True, slots=True)
class Example:
    """One checked image, or one piece of a clip, with its caption and its training size."""

    path: str
    content: str  # a digest of the image, and of any sources
    caption: str
    size: tuple[int, int]  # width and height, as trained
    repeats: int = 1
    source: str | None = None
    pixels: str = ""  # a digest that copies in other formats share
    source_content: str = ""
    mask: "Example | None" = None  # white where the loss counts
    subject_mask: "Example | None" = None  # white where the subject is, for the judge
    subject: str = ""  # its folder's own prompt, by which one subject is told from another
    frame_numbers: tuple[int, ...] = ()  # in its file, if it is a piece of a clip
    rate: int = 0  # of those frames, a second
    later_sources: tuple[LaterSource, ...] = ()
    smaller_sizes: tuple[tuple[int, int], ...] = ()  # that it is trained on at too
    doubts: tuple[Doubt, ...] = field(default=(), compare=False)  # that can be raised with no model

    @property
    def shape(self) -> tuple[int, ...]:
        """Its width, height and frames, then later sources' sides. Only examples of one shape can share a pass."""
        return *self.size, len(self.frame_numbers) or 1, *(side for _, size in self.later_sources for side in size)

    @property
    def source_paths(self) -> list[str]:
        return [self.source, *(later.path for later in self.later_sources)] if self.source else []

    @property
    def piece(self) -> tuple[tuple[int, ...], ...]:
        """What tells it from the other pieces of its clip, as a part of a key. A photo has nothing."""
        return (self.frame_numbers,) if self.frame_numbers else ()

    def at_every_size(self) -> list["Example"]:
        """Itself, and a copy for each of its smaller sizes."""
        masks = (self.mask and replace(self.mask, size=size) for size in self.smaller_sizes)
        return [
            self,
            *(replace(self, size=size, mask=mask) for size, mask in zip(self.smaller_sizes, masks, strict=True)),
        ]

    def medium(self) -> Medium:
        """Its picture or its clip, as it is trained on."""
        return medium_of(self.picture().frames, self.rate)

    def picture(self, flip: bool = False, size: tuple[int, int] | None = None) -> Picture:
        """Its picture, or all the frames of its piece. For many pieces of a clip, `pictures_of` is far quicker."""
        if self.frame_numbers:
            [(_, picture)] = pictures_of([View(replace(self, size=size or self.size), flip)])
            return picture
        paths, contents = [self.path, *self.source_paths], self.contents()
        image, *sources = map(open_image, paths, contents)
        picture = fit(image, sources[0] if sources else None, size or self.size, flip)
        later_sources = [
            fit(source, None, own.size, flip).image for source, own in zip(sources[1:], self.later_sources, strict=True)
        ]
        return replace(picture, sources=(*picture.sources, *later_sources))

    def contents(self) -> list[bytes]:
        """The very bytes that `content` names, of its file and any sources, since what is made of them is cached."""
        paths = [self.path, *self.source_paths]
        if (contents := self._unchanged(paths) or self._unchanged([str(fetch(each)) for each in paths])) is None:
            remedy = "Once the folder is settled, run again."
            raise InputError.at("data.path", f"{self.path} has changed or gone since the sweep was planned. {remedy}")
        return contents

    def moved(self, folders: dict[Path, Path]) -> "Example":
        """With its files in the new folders that these old ones map to."""

        def new(path: str) -> str:
            moves = (to / Path(path).relative_to(old) for old, to in folders.items() if Path(path).is_relative_to(old))
            return str(next(moves, path))

        mask = self.mask and self.mask.moved(folders)
        subject_mask = self.subject_mask and self.subject_mask.moved(folders)
        source = self.source and new(self.source)
        later_sources = tuple(LaterSource(new(path), size) for path, size in self.later_sources)
        return replace(
            self, path=new(self.path), source=source, later_sources=later_sources, mask=mask, subject_mask=subject_mask
        )

    def _unchanged(self, paths: list[str]) -> list[bytes] | None:
        with suppress(FileNotFoundError):
            if content_digest(contents := list(map(read_bytes, paths))) == self.content:
                return contents
        return None


class View(NamedTuple):
    """An example, mirrored or not."""

    example: Example
    flip: bool = False


def pictures_of(views: Iterable[View]) -> Iterator[tuple[View, Picture]]:
    """Each distinct view with its picture. A clip is decoded once for all its pieces, which come as each is whole."""
    by_file: dict[str, list[View]] = {}
    for view in dict.fromkeys(views):
        by_file.setdefault(view.example.content, []).append(view)
    for of_a_file in by_file.values():
        if of_a_file[0].example.frame_numbers:
            yield from _pieces_of_a_clip(of_a_file)
        else:
            yield from ((view, view.example.picture(view.flip)) for view in of_a_file)


def _pieces_of_a_clip(views: list[View]) -> Iterator[tuple[View, Picture]]:
    wanted_by: dict[int, list[int]] = {}  # for each frame, the views that have it, as often as they do
    for index, view in enumerate(views):
        for number in view.example.frame_numbers:
            wanted_by.setdefault(number, []).append(index)
    numbers, so_far = sorted(wanted_by), defaultdict[int, list[Picture]](list)
    for number, frame in zip(numbers, read_frames(views[0].example.contents()[0], numbers), strict=True):
        for index in wanted_by[number]:
            example, flip = views[index]
            so_far[index].append(fit(frame, None, example.size, flip))
            if len(so_far[index]) == len(example.frame_numbers):
                first, *later = so_far.pop(index)
                yield views[index], replace(first, later_frames=tuple(fitted.image for fitted in later))


def content_digest(contents: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(contents)).hexdigest()[:32]


def one_piece_of_each(examples: Iterable[Example]) -> list[Example]:
    """The examples, with only the first piece of any clip."""
    seen: dict[object, Example] = {}
    for number, example in enumerate(examples):
        seen.setdefault(example.content if example.frame_numbers else number, example)
    return list(seen.values())
