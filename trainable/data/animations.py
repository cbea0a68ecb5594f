"""Reading an animated WebP, PNG or AVIF as a clip. ComfyUI and ai-toolkit save clips so, and FFmpeg can't read them."""

import io
from collections.abc import Iterator
from contextlib import suppress

from PIL import Image, ImageSequence

from trainable.data.images import UNREADABLE, as_shown

_FORMATS = ("WEBP", "PNG", "AVIF")
_USUAL_MILLISECONDS = 100  # for which a browser shows a frame that states none


def is_an_animation(content: bytes) -> bool:
    """Whether a file is such an image, and moves. A photo's second view or depth map doesn't count."""
    with suppress(*UNREADABLE), Image.open(io.BytesIO(content), formats=_FORMATS) as image:
        return bool(getattr(image, "is_animated", False))
    return False


def animation_frames(content: bytes) -> Iterator[tuple[Image.Image, float]]:
    """Each frame, with the seconds for which it is shown. Raises ValueError for a damaged file."""
    try:
        with Image.open(io.BytesIO(content), formats=_FORMATS) as image:
            for frame in ImageSequence.Iterator(image):
                yield as_shown(frame.copy()), (frame.info.get("duration") or _USUAL_MILLISECONDS) / 1000
    except UNREADABLE as error:
        raise ValueError(f"it is damaged: {error}") from None
