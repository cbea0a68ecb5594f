"""Images that move. ComfyUI and ai-toolkit save clips as animated WebP, PNG or AVIF, which FFmpeg can't read."""

import io
from collections.abc import Iterator
from itertools import islice

from PIL import Image, ImageOps, ImageSequence

from trainable.data.images import UNREADABLE, as_shown

# Other formats may hold several images too, but those are a photo's second view or its depth map.
_ANIMATED_FORMATS = ("GIF", "WEBP", "PNG", "AVIF")
_DEFAULT_MILLISECONDS = 100  # for which a browser shows a frame that states no duration


def animation_format(content: bytes) -> str | None:
    """Pillow's name for the format of an animated image. It is None for any other file, and for a damaged one."""
    try:
        with Image.open(io.BytesIO(content), formats=_ANIMATED_FORMATS) as image:
            return image.format if getattr(image, "is_animated", False) else None
    except UNREADABLE:
        return None


def animation_frames(content: bytes) -> Iterator[tuple[Image.Image, float]]:
    """Yields each frame, with the seconds for which it is shown. Raises ValueError for a damaged file."""
    try:
        with Image.open(io.BytesIO(content), formats=_ANIMATED_FORMATS) as image:
            # An animated PNG may begin with a still for the viewers that can't play it.
            first = 1 if image.info.get("default_image") else 0
            for frame in islice(ImageSequence.Iterator(image), first, None):
                picture = as_shown(ImageOps.exif_transpose(frame))
                # A WebP frame's duration is known only now that it is decoded.
                milliseconds = frame.info.get("duration") or _DEFAULT_MILLISECONDS
                yield picture, milliseconds / 1000
    except UNREADABLE as error:
        raise ValueError(f"it is damaged: {error}") from None
