"""Cutting a clip into the pieces that a model trains on, and telling the user what became of its frames."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trainable.data.animations import animation_format
from trainable.data.clips import MAX_BYTES, VIDEO_SUFFIXES, ClipLimitError, Timeline, read_timeline
from trainable.data.images import read_bytes
from trainable.data.media import whole_length
from trainable.phrases import counted, size_of

USUAL_FRAMES = 33  # the default of data.frames, where the data has clips
FEWEST_FRAMES = 5  # that show any motion


class ClipTooShortError(ValueError):
    """A clip has fewer frames than one example needs. The message names the file, and says what to do."""


@dataclass(frozen=True)
class OpenedClip:
    """A clip that has been decoded from start to end, for a model that makes `rate` frames a second."""

    path: Path
    content: bytes
    timeline: Timeline
    rate: int

    @cached_property
    def frame_numbers(self) -> list[int]:
        """The frames of the file that play it at the model's rate. Some may be skipped, and some repeated."""
        return self.timeline.at_rate(self.rate)

    def pieces(self, length: int) -> list[tuple[int, ...]]:
        """Cuts the frame numbers into as few pieces of this length as cover them. Any overlap is spread evenly."""
        numbers = self.frame_numbers
        if len(numbers) < length:
            raise ClipTooShortError(self._too_short_for(length))
        count = math.ceil(len(numbers) / length)
        starts = np.linspace(0, len(numbers) - length, count).round().astype(int)
        return [tuple(numbers[start : start + length]) for start in starts]

    def _too_short_for(self, length: int) -> str:
        frames = len(self.frame_numbers)
        remedy = "Remove it"
        if frames >= FEWEST_FRAMES:
            remedy += f", or set data.frames to {whole_length(frames)}"
        return (
            f"{self.path} is too short: its {self.timeline.seconds:.2f} s make {counted(frames, 'frame')} at this "
            f"model's {self.rate} fps, and data.frames is {length}. {remedy}."
        )


def is_a_clip(path: Path) -> bool:
    """Whether a file is a video, or an image that moves."""
    if path.suffix.lower() in VIDEO_SUFFIXES:
        return True
    try:
        return animation_format(read_bytes(str(path))) is not None
    except OSError:  # which is reported when it is read as an image
        return False


def read_clip_bytes(path: Path) -> bytes:
    """Reads a clip's file, unless it is past the limit."""
    if path.stat().st_size > MAX_BYTES:
        raise ClipLimitError(f"is over {size_of(MAX_BYTES)}, which is the limit. Cut it, or compress it more.")
    return read_bytes(str(path))


def open_clip(path: Path, rate: int) -> OpenedClip:
    """Reads and decodes a clip. Raises ValueError or OSError, with the cause, if it can't be used."""
    content = read_clip_bytes(path)
    return OpenedClip(path, content, read_timeline(content), rate)


def frames_for(paths: Iterable[Path], rate: int) -> tuple[int, Path | None]:
    """Chooses data.frames for these files. If a short clip holds it under the usual value, that clip is returned too.

    Clips that are broken, or too short to show any motion, are ignored here. `check` reports them.
    """
    lengths = {}
    for path in filter(is_a_clip, paths):
        try:
            length = whole_length(len(open_clip(path, rate).frame_numbers))
        except (ValueError, OSError):
            continue
        if length >= FEWEST_FRAMES:
            lengths[path] = length
    if not lengths:
        return FEWEST_FRAMES, None
    shortest = min(lengths, key=lambda path: lengths[path])
    if lengths[shortest] < USUAL_FRAMES:
        return lengths[shortest], shortest
    return USUAL_FRAMES, None


class _ClipUse(NamedTuple):
    """What became of one clip."""

    pieces: int
    skips_frames: bool
    repeats_frames: bool


@dataclass
class ClipTally:
    """What became of one folder's clips. Several threads may add to it at once."""

    length: int  # of a piece, in frames
    rate: int
    _uses: list[_ClipUse] = field(default_factory=list)

    def add(self, clip: OpenedClip, pieces: int) -> None:
        """Counts a clip that was cut into so many pieces."""
        distinct_frames = len(set(clip.frame_numbers))
        skips_frames = distinct_frames < len(clip.timeline.starts)
        repeats_frames = distinct_frames < len(clip.frame_numbers)
        self._uses.append(_ClipUse(pieces, skips_frames, repeats_frames))

    def notes(self) -> Iterator[str]:
        """Yields the plan's lines about the clips."""
        if not self._uses:
            return
        clips = len(self._uses)
        pieces = sum(use.pieces for use in self._uses)
        cut = f", cut into {pieces:,} pieces that cover them" if pieces > clips else ""
        yield f"{counted(clips, 'clip')}{cut}, of {counted(self.length, 'frame')} at {self.rate} a second"

        faster = [use for use in self._uses if use.skips_frames]
        if faster:
            yield f"{counted(len(faster), 'clip')} with over {self.rate} frames a second, so some frames are skipped"
        slower = [use for use in self._uses if use.repeats_frames]
        if slower:
            yield (
                f"{counted(len(slower), 'clip')} with under {self.rate} frames a second, so some frames are shown twice"
            )
