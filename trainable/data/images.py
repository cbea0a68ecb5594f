"""Opening an image as a viewer shows it, and fitting it to a training size."""

import functools
import hashlib
import io
import math
import threading
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from trainable.formats.buckets import here

DIGITS = "builtin:digits"
MAX_PIXELS = 160_000_000
UNREADABLE = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, Image.DecompressionBombError)
_MAX_ASPECT = 4
_LARGE_PIXELS, _LARGE_TURN = 30_000_000, threading.Lock()
_STRIP_ROWS = 256
_THUMBNAIL_SIDE, _SMALLEST_TO_COMPARE = 12, 64  # a smaller image has too few pixels to tell a duplicate by
_HEIF_MARKS = (b"ftyphe", b"ftypmif1", b"ftypmsf1")


@dataclass(frozen=True)
class Picture:
    """An example's image, or its clip, resized and cropped for training."""

    image: Image.Image
    sources: tuple[Image.Image, ...]  # what an edit model starts from
    original_size: tuple[int, int]  # height, width
    crop: tuple[int, int]  # top, left, after resizing
    later_frames: tuple[Image.Image, ...] = ()  # of a clip

    @property
    def frames(self) -> tuple[Image.Image, ...]:
        return (self.image, *self.later_frames)


@functools.cache
def digits() -> np.ndarray:
    """The 1,797 UCI handwritten digits (Alpaydin and Kaynak, CC BY 4.0) that scikit-learn ships, as 8-bit images."""
    from sklearn.datasets import load_digits

    return (load_digits().images * 255 / 16).round().astype(np.uint8)


def read_bytes(path: str) -> bytes:
    """What an image is known by, and is decoded from."""
    return digits()[int(Path(path).name)].repeat(3).tobytes() if path.startswith(DIGITS) else here(path).read_bytes()


def open_image(path: str, content: bytes | None = None) -> Image.Image:
    """Upright, in 8-bit sRGB, with transparency shown as white. A large photo is not copied on the way."""
    if path.startswith(DIGITS):
        return Image.fromarray(digits()[int(Path(path).name)]).convert("RGB")
    with warnings.catch_warnings(action="ignore"):
        file = _header(read_bytes(path) if content is None else content)
        ImageOps.exif_transpose(file, in_place=True)  # which decodes it too
    return as_shown(file)


def as_shown(file: Image.Image) -> Image.Image:
    """An opened image in 8-bit sRGB, with transparency shown as white."""
    image = _eight_bit(file)
    alpha = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
    colours = _srgb(image, file.info.get("icc_profile"))
    return Image.composite(colours, Image.new("RGB", image.size, "white"), alpha) if alpha else colours


@contextmanager
def opened_in_turn(path: str, content: bytes) -> Iterator[Image.Image]:
    """The opened image, for the length of the block. Threads take turns with large ones, to save memory."""
    is_large = not path.startswith(DIGITS) and math.prod(_header(content).size) > _LARGE_PIXELS
    with _LARGE_TURN if is_large else nullcontext(), closing(open_image(path, content)) as image:
        yield image


def digest_of_pixels(image: Image.Image) -> bytes:
    """A digest that is the same in any lossless format."""
    hasher = hashlib.sha256()
    for top in range(0, image.height, _STRIP_ROWS):
        hasher.update(image.crop((0, top, image.width, min(image.height, top + _STRIP_ROWS))).tobytes())
    return hasher.digest()


def thumbnail_of(image: Image.Image) -> np.ndarray | None:
    """Blurred enough that a small shift leaves it alike, and normalised, so that exposure does too."""
    if min(image.size) < _SMALLEST_TO_COMPARE:
        return None
    values = np.asarray(image.resize((_THUMBNAIL_SIDE,) * 2, Image.Resampling.BILINEAR, reducing_gap=8), np.float32)
    pattern = (values - values.mean((0, 1))).ravel()
    return pattern / max(1.0, float(np.linalg.norm(pattern)))


def is_a_cut_out(path: Path) -> bool:
    """Whether some of a readable image is wholly transparent."""
    file = _header(read_bytes(str(path)))
    return file.has_transparency_data and not np.asarray(file.convert("RGBA").getchannel("A")).all()


def is_whole_picture(path: Path) -> bool:
    try:
        open_image(str(path))
    except UNREADABLE:
        return False
    return True


def _header(content: bytes) -> Image.Image:
    lacks_heif = content[4:12].startswith(_HEIF_MARKS) and not _reads_heif()
    try:
        with warnings.catch_warnings(action="ignore"):
            file = Image.open(io.BytesIO(content))
    except UnidentifiedImageError:
        raise ValueError("HEIC needs `pip install pillow-heif`" if lacks_heif else "its format isn't known") from None
    if file.width * file.height > MAX_PIXELS:
        raise ValueError(f"it has over {MAX_PIXELS // 10**6} megapixels")
    return file


@functools.cache
def _reads_heif() -> bool:
    try:
        from pillow_heif import register_heif_opener
    except ImportError:
        return False
    register_heif_opener()
    return True


def _eight_bit(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep greys to white instead of scaling them."""
    if not image.mode.startswith(("I", "F")):
        return image
    values = np.nan_to_num(np.asarray(image, dtype=np.float32))
    white = (
        65535
        if image.mode.startswith("I;16")
        else next((top for top in (1, 255, 65535) if values.max() <= top), values.max())
    )
    return Image.fromarray((values.clip(0) * (255 / white)).round().astype(np.uint8))


def _srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    plain = image if image.mode in ("RGB", "CMYK", "L") else image.convert("RGBA").convert("RGB")
    if profile:
        try:
            converted = ImageCms.profileToProfile(
                plain,
                io.BytesIO(profile),
                ImageCms.createProfile("sRGB"),
                outputMode="RGB",
                inPlace=plain.mode == "RGB",
            )
            return converted or plain
        except ImageCms.PyCMSError:
            pass  # viewers ignore a broken profile too
    return plain if plain.mode == "RGB" else plain.convert("RGB")


def bucket(width: int, height: int, resolution: int, multiple: int) -> tuple[int, int]:
    """The size nearest this shape with at most resolution² pixels, on a grid coarse enough that images share sizes."""
    step = math.lcm(multiple, 64) if resolution >= 512 else multiple
    aspect = min(max(width / height, 1 / _MAX_ASPECT), _MAX_ASPECT)
    short = max(step, round(resolution / math.sqrt(max(aspect, 1 / aspect)) / step) * step)
    if short >= resolution:
        return resolution, resolution
    long = resolution**2 // short // step * step
    return (long, short) if aspect > 1 else (short, long)


def fit(original: Image.Image, source: Image.Image | None, size: tuple[int, int], flip: bool = False) -> Picture:
    """Scales the image to cover `size`, and crops its centre."""
    scale = max(size[0] / original.width, size[1] / original.height)
    crop = round((original.height * scale - size[1]) / 2), round((original.width * scale - size[0]) / 2)

    def cover(image: Image.Image) -> Image.Image:
        fitted = ImageOps.fit(image, size, Image.Resampling.LANCZOS if scale < 1 else Image.Resampling.BILINEAR)
        return ImageOps.mirror(fitted) if flip else fitted

    return Picture(cover(original), (cover(source),) if source else (), (original.height, original.width), crop)
