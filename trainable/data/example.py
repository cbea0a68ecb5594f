"""One image with its caption, known by its content."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from trainable.data.clips import read_frames
from trainable.data.images import (
    Picture,
    fit,
    open_image,
    read_bytes,
)
from trainable.data.media import Medium, medium_of
from trainable.errors import InputError
from trainable.formats.buckets import fetch


@dataclass(frozen=True, slots=True)
class Example:
    """One checked image, or one piece of a clip, with its caption and its training size."""

    path: str
    content: str  # a digest of the image, and of its source if it has one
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

    @property
    def shape(self) -> tuple[int, int, int]:
        """Its width, height and frames. Only examples of one shape can share a pass of the model."""
        return *self.size, len(self.frame_numbers) or 1

    @property
    def piece(self) -> tuple[tuple[int, ...], ...]:
        """What tells it from the other pieces of its clip, as a part of a key. A photo has nothing."""
        return (self.frame_numbers,) if self.frame_numbers else ()

    def medium(self) -> Medium:
        """Its picture or its clip, as it is trained on."""
        return medium_of(self.picture().frames, self.rate)

    def picture(self, flip: bool = False, size: tuple[int, int] | None = None) -> Picture:
        """From the very bytes that `content` names, since what is made of them is cached under it."""
        paths = list(filter(None, (self.path, self.source)))
        if (contents := self._unchanged(paths) or self._unchanged([str(fetch(each)) for each in paths])) is None:
            message = (
                f"{self.path} has changed or gone since the sweep was planned. Once the folder is settled, run again."
            )
            raise InputError.at("data.path", message)
        if self.frame_numbers:
            frames = read_frames(contents[0], self.frame_numbers)
            first, *later = (fit(frame, None, size or self.size, flip) for frame in frames)
            return replace(first, later_frames=tuple(fitted.image for fitted in later))
        image, *source = map(open_image, paths, contents)
        return fit(image, source[0] if source else None, size or self.size, flip)

    def moved(self, folders: dict[Path, Path]) -> "Example":
        """With its files in the new folders that these old ones map to."""

        def new(path: str) -> str:
            moves = (to / Path(path).relative_to(old) for old, to in folders.items() if Path(path).is_relative_to(old))
            return str(next(moves, path))

        mask = self.mask and self.mask.moved(folders)
        subject_mask = self.subject_mask and self.subject_mask.moved(folders)
        source = self.source and new(self.source)
        return replace(self, path=new(self.path), source=source, mask=mask, subject_mask=subject_mask)

    def _unchanged(self, paths: list[str]) -> list[bytes] | None:
        with suppress(FileNotFoundError):
            if content_digest(contents := list(map(read_bytes, paths))) == self.content:
                return contents
        return None


def content_digest(contents: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(contents)).hexdigest()[:32]


def one_piece_of_each(examples: Iterable[Example]) -> list[Example]:
    """The examples, with only the first piece of any clip."""
    seen: dict[object, Example] = {}
    for number, example in enumerate(examples):
        seen.setdefault(example.content if example.frame_numbers else number, example)
    return list(seen.values())
