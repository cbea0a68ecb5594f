"""From the clips in a folder to examples, with an account of what becomes of their frames."""

import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from trainable.data.clips import CLIP_SUFFIXES, MAX_BYTES, ClipLimitError, Timeline, pieces_of, read_timeline
from trainable.data.images import read_bytes
from trainable.data.media import whole_length
from trainable.phrases import counted, size_of

USUAL_FRAMES = 33  # of a clip, where the data has any
FEWEST_FRAMES = 5  # that show any motion


@dataclass(frozen=True)
class OpenedClip:
    """A video file that has been read through."""

    path: Path
    content: bytes
    timeline: Timeline
    rate: int  # of the model

    @property
    def frames(self) -> list[int]:
        """The numbers of its frames, as the model's rate takes them."""
        return self.timeline.at_rate(self.rate)

    def pieces(self, length: int) -> list[tuple[int, ...]]:
        """Its frames' numbers, in pieces of this length. Raises if it is too short for one."""
        if (frames := len(self.frames)) >= length:
            return pieces_of(self.frames, length)
        shorter = f", or set data.frames to {whole_length(frames)}" if frames >= FEWEST_FRAMES else ""
        raise ClipTooShortError(
            f"{self.path} is too short: its {self.timeline.seconds:.2f} s are {counted(frames, 'frame')} at this "
            f"model's {self.rate} a second, and data.frames is {length}. Remove it{shorter}."
        )


class ClipTooShortError(ValueError):
    """A whole clip has fewer frames than one example needs."""


def is_a_clip(path: Path) -> bool:
    """Whether a file is a video, or an image that moves."""
    return path.suffix.lower() in CLIP_SUFFIXES or _is_animated(path)


def _is_animated(path: Path) -> bool:
    """Whether an image file holds an animation. A photo's second view or depth map is none."""
    try:
        with Image.open(io.BytesIO(read_bytes(str(path)))) as image:
            return image.format in ("GIF", "WEBP", "PNG", "AVIF") and getattr(image, "is_animated", False)
    except (OSError, ValueError, EOFError, Image.DecompressionBombError):  # which is reported when it is read
        return False


def open_clip(path: Path, rate: int) -> OpenedClip:
    """Raises ValueError or OSError, with the cause."""
    if path.stat().st_size > MAX_BYTES:
        raise ClipLimitError(f"is over {size_of(MAX_BYTES)}, which is the limit. Cut it, or compress it more.")
    content = read_bytes(str(path))
    return OpenedClip(path, content, read_timeline(content), rate)


def frames_for(paths: Iterable[Path], rate: int) -> tuple[int, Path | None]:
    """The usual length of a piece, or less if a clip needs that, and then that clip.

    What is too short for any length is left aside.
    """
    lengths = {}
    for path in filter(is_a_clip, paths):
        with suppress(ValueError, OSError):  # which `check` reports
            lengths[path] = whole_length(len(open_clip(path, rate).frames))
    usable = [path for path in lengths if lengths[path] >= FEWEST_FRAMES]
    if not usable:
        return FEWEST_FRAMES, None
    shortest = min(usable, key=lengths.__getitem__)
    return (lengths[shortest], shortest) if lengths[shortest] < USUAL_FRAMES else (USUAL_FRAMES, None)


class _Use(NamedTuple):
    """What becomes of one clip."""

    pieces: int
    skips_frames: bool
    repeats_frames: bool


@dataclass
class ClipAccount:
    """What has become of one folder's clips. Several threads add to it."""

    length: int
    rate: int  # 0 for a model that makes no video
    uses: list[_Use] = field(default_factory=list)

    def add(self, clip: OpenedClip, pieces: int) -> None:
        """Counts a clip that was cut into so many pieces."""
        used = len(set(clip.frames))
        self.uses.append(_Use(pieces, used < len(clip.timeline.starts), used < len(clip.frames)))

    def notes(self) -> Iterator[str]:
        """The plan's lines on them."""
        if not self.uses:
            return
        pieces, faster, slower = map(sum, zip(*self.uses, strict=True))
        cut = f", cut into {pieces:,} pieces that cover them" if pieces > len(self.uses) else ""
        yield f"{counted(len(self.uses), 'clip')}{cut}, of {self.length} frames at {self.rate} a second"
        if faster:
            yield f"{counted(faster, 'clip')} with over {self.rate} frames a second, so some frames are skipped"
        if slower:
            yield f"{counted(slower, 'clip')} with under {self.rate} frames a second, so some frames are shown twice"
