"""A picture or a clip in memory: its frames, those that a judge sees, and its file. A picture is a PIL image."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps

from trainable.formats.files import replacing

JUDGED_FRAMES = 3
MEDIA_TYPES = {".png": "image/png", ".webp": "image/webp"}  # by the endings that `file_name` gives
TINY_SIDE = 64  # up to which every pixel counts, so that none is lost or smoothed

_THUMBNAIL_SIDE = 224
FRAMES_TO_A_LATENT = 4  # after the first, which has one to itself


@dataclass(frozen=True)
class Clip:
    """Several frames of one size."""

    frames: tuple[Image.Image, ...]
    rate: int  # frames a second


Medium = Image.Image | Clip


def medium_of(frames: Sequence[Image.Image], rate: int) -> Medium:
    """A clip, or of a single frame a picture."""
    return Clip(tuple(frames), rate) if len(frames) > 1 else frames[0]


def frames_of(medium: Medium) -> tuple[Image.Image, ...]:
    """All its frames."""
    return medium.frames if isinstance(medium, Clip) else (medium,)


def spaced_frames(medium: Medium, count: int = JUDGED_FRAMES) -> list[Image.Image]:
    """So many of its frames at most, evenly spread from the first to the last."""
    frames = frames_of(medium)
    return [frames[round(place)] for place in np.linspace(0, len(frames) - 1, min(count, len(frames)))]


def still_of(medium: Medium) -> Image.Image:
    """The one frame that stands for it."""
    frames = frames_of(medium)
    return frames[len(frames) // 2]


def thumbnail(picture: Image.Image) -> Image.Image:
    """The picture at a size for a page that has hundreds."""
    is_small = max(picture.size) <= _THUMBNAIL_SIDE
    return picture if is_small else ImageOps.contain(picture, (_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))


def latent_frames(frames: int) -> int:
    """How many latents a video VAE makes of so many frames."""
    return 1 + (frames - 1) // FRAMES_TO_A_LATENT


def whole_length(frames: int) -> int:
    """The most frames, of so many, that a video VAE takes without dropping any."""
    return 1 + (latent_frames(frames) - 1) * FRAMES_TO_A_LATENT


def file_name(number: int, frames: int) -> str:
    """The name of a numbered picture or clip. A clip is an animated WebP, which a page plays with no script."""
    return f"{number:02}{'.webp' if frames > 1 else '.png'}"


def save_media(media: Sequence[Medium], folder: Path) -> None:
    """Writes them as 00.png or 00.webp, and so on."""
    for number, medium in enumerate(media):
        with replacing(folder / file_name(number, len(frames_of(medium)))) as scratch:
            if isinstance(medium, Clip):
                save_as_webp(medium, scratch)
            else:
                medium.save(scratch, "PNG")


def save_as_webp(medium: Medium, file: Path | BinaryIO) -> None:
    """Compresses it for a page, without loss if it is tiny."""
    first, *later = frames_of(medium)
    motion = {"append_images": later, "duration": round(1000 / medium.rate)} if isinstance(medium, Clip) else {}
    first.save(file, "WEBP", lossless=first.width <= TINY_SIDE, quality=85, **motion)
