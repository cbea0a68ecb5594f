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
FRAMES_TO_A_LATENT = 4  # after the first, which has one to itself

_THUMBNAIL_SIDE = 224
_WEBP_QUALITY = 85


@dataclass(frozen=True)
class Clip:
    """Several frames of one size."""

    frames: tuple[Image.Image, ...]
    rate: int  # frames a second


Medium = Image.Image | Clip


def medium_of(frames: Sequence[Image.Image], rate: int) -> Medium:
    """Makes a clip of several frames, and a picture of a single one."""
    return Clip(tuple(frames), rate) if len(frames) > 1 else frames[0]


def frames_of(medium: Medium) -> tuple[Image.Image, ...]:
    return medium.frames if isinstance(medium, Clip) else (medium,)


def spaced_frames(medium: Medium, count: int = JUDGED_FRAMES) -> list[Image.Image]:
    """Picks up to `count` frames, evenly spread from the first to the last."""
    frames = frames_of(medium)
    places = np.linspace(0, len(frames) - 1, min(count, len(frames)))
    return [frames[round(place)] for place in places]


def still_of(medium: Medium) -> Image.Image:
    """Returns a picture as it is, and the middle frame of a clip."""
    frames = frames_of(medium)
    return frames[len(frames) // 2]


def thumbnail(picture: Image.Image) -> Image.Image:
    """Shrinks a picture for a page that shows hundreds."""
    is_small = max(picture.size) <= _THUMBNAIL_SIDE
    return picture if is_small else ImageOps.contain(picture, (_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))


def latent_frames(frames: int) -> int:
    """How many latents a video VAE makes of so many frames."""
    return 1 + (frames - 1) // FRAMES_TO_A_LATENT


def whole_length(frames: int) -> int:
    """Rounds a count of frames down to one that a video VAE takes without dropping any."""
    return 1 + (latent_frames(frames) - 1) * FRAMES_TO_A_LATENT


def file_name(number: int, frames: int) -> str:
    """The name of a numbered picture or clip. A clip is an animated WebP, which a page plays with no script."""
    suffix = ".webp" if frames > 1 else ".png"
    return f"{number:02}{suffix}"


def save_media(media: Sequence[Medium], folder: Path) -> None:
    """Writes pictures and clips as 00.png or 00.webp, and so on."""
    for number, medium in enumerate(media):
        with replacing(folder / file_name(number, len(frames_of(medium)))) as scratch:
            if isinstance(medium, Clip):
                save_as_webp(medium, scratch)
            else:
                medium.save(scratch, "PNG")


def save_as_webp(medium: Medium, file: Path | BinaryIO) -> None:
    """Compresses a picture or a clip for a page, without loss if it is tiny."""
    first, *later = frames_of(medium)
    motion = {"append_images": later, "duration": round(1000 / medium.rate)} if isinstance(medium, Clip) else {}
    first.save(file, "WEBP", lossless=first.width <= TINY_SIDE, quality=_WEBP_QUALITY, **motion)
