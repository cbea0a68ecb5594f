"""Opening an image as a viewer shows it, and fitting it to a training size."""

import functools
import hashlib
import io
import math
import struct
import threading
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from trainable.formats.buckets import here

Size = tuple[int, int]  # width and height

DIGITS = "builtin:digits"
MAX_PIXELS = 160_000_000
# What Pillow raises for a damaged file.
UNREADABLE = (
    OSError,
    ValueError,
    SyntaxError,
    EOFError,
    RuntimeError,
    IndexError,
    struct.error,
    Image.DecompressionBombError,
)

_LARGE_PIXELS = 30_000_000
_LARGE_IMAGE_LOCK = threading.Lock()
_STRIP_ROWS = 256  # that are hashed at once, so that a large image is never copied whole
_THUMBNAIL_SIDE = 12
_SMALLEST_TO_COMPARE = 64  # a smaller image has too few pixels to tell a duplicate by
_HEIF_MARKS = (b"ftyphe", b"ftypmif1", b"ftypmsf1")
_USUAL_WHITES = (1, 255, 65535)  # in images whose format doesn't say

_MAX_ASPECT = 4
_COARSE_STEP = 64  # pixels between the sides of buckets
_COARSE_FROM_RESOLUTION = 512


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
    """Reads the bytes that an image is known by. Those of a built-in digit are its RGB values."""
    if path.startswith(DIGITS):
        return _digit_at(path).repeat(3).tobytes()
    return here(path).read_bytes()


def open_image(path: str, content: bytes | None = None) -> Image.Image:
    """Decodes an image as a viewer shows it: upright, in 8-bit sRGB, and with transparency as white.

    A large photo isn't copied on the way.
    """
    if path.startswith(DIGITS):
        return Image.fromarray(_digit_at(path)).convert("RGB")
    with warnings.catch_warnings(action="ignore"):
        file = _open_undecoded(read_bytes(path) if content is None else content)
        ImageOps.exif_transpose(file, in_place=True)  # which decodes it too
    return as_shown(file)


def as_shown(file: Image.Image) -> Image.Image:
    """Converts an opened image to 8-bit sRGB, with transparency as white."""
    image = _eight_bit(file)
    alpha = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
    colours = _srgb(image, file.info.get("icc_profile"))
    if alpha is None:
        return colours
    return Image.composite(colours, Image.new("RGB", image.size, "white"), alpha)


@contextmanager
def opened_in_turn(path: str, content: bytes) -> Iterator[Image.Image]:
    """Opens an image for the length of the block. Threads take turns with large ones, to save memory."""
    is_large = not path.startswith(DIGITS) and math.prod(_open_undecoded(content).size) > _LARGE_PIXELS
    turn = _LARGE_IMAGE_LOCK if is_large else nullcontext()
    with turn, closing(open_image(path, content)) as image:
        yield image


def digest_of_pixels(image: Image.Image) -> bytes:
    """A digest that is the same in any lossless format."""
    hasher = hashlib.sha256()
    for top in range(0, image.height, _STRIP_ROWS):
        bottom = min(image.height, top + _STRIP_ROWS)
        hasher.update(image.crop((0, top, image.width, bottom)).tobytes())
    return hasher.digest()


def thumbnail_of(image: Image.Image) -> np.ndarray | None:
    """A vector whose product with a near-duplicate's is almost 1, or None for an image that is too small to tell.

    It is coarse enough to ignore a small shift, and normalised to ignore exposure.
    """
    if min(image.size) < _SMALLEST_TO_COMPARE:
        return None
    tiny = image.resize((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE), Image.Resampling.BILINEAR, reducing_gap=8)
    values = np.asarray(tiny, np.float32)
    pattern = (values - values.mean((0, 1))).ravel()
    return pattern / max(1.0, float(np.linalg.norm(pattern)))


def is_a_cut_out(path: Path) -> bool:
    """Whether some of a readable image is wholly transparent."""
    file = _open_undecoded(read_bytes(str(path)))
    if not file.has_transparency_data:
        return False
    alpha = np.asarray(file.convert("RGBA").getchannel("A"))
    return bool((alpha == 0).any())


def is_whole_picture(path: Path) -> bool:
    """Whether a file exists, and decodes as an image to its end."""
    try:
        open_image(str(path))
    except UNREADABLE:
        return False
    return True


def _digit_at(path: str) -> np.ndarray:
    return digits()[int(Path(path).name)]


def _open_undecoded(content: bytes) -> Image.Image:
    """Reads an image's header alone. Raises ValueError, with the cause, if it is of no known format or too large."""
    is_heif = content[4:12].startswith(_HEIF_MARKS)
    lacks_heif = is_heif and not _register_heif()
    try:
        with warnings.catch_warnings(action="ignore"):
            file = Image.open(io.BytesIO(content))
    except UnidentifiedImageError:
        raise ValueError("HEIC needs `pip install pillow-heif`" if lacks_heif else "its format isn't known") from None
    if file.width * file.height > MAX_PIXELS:
        raise ValueError(f"it has over {MAX_PIXELS // 10**6} megapixels")
    return file


@functools.cache
def _register_heif() -> bool:
    """Teaches Pillow to read HEIC, and returns whether the package for that is installed."""
    try:
        from pillow_heif import register_heif_opener
    except ImportError:
        return False
    register_heif_opener()
    return True


def _eight_bit(image: Image.Image) -> Image.Image:
    """Scales 16-bit and floating-point greys to 8 bits. Pillow's own conversion would clip them to white."""
    if not image.mode.startswith(("I", "F")):
        return image
    values = np.nan_to_num(np.asarray(image, dtype=np.float32))
    if image.mode.startswith("I;16"):
        white = 65535
    else:
        brightest = values.max()
        white = next((usual for usual in _USUAL_WHITES if brightest <= usual), brightest)
    return Image.fromarray((values.clip(0) * (255 / white)).round().astype(np.uint8))


def _srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """Converts an image's colours to sRGB, in place if it can, and drops any transparency."""
    if image.mode not in ("RGB", "CMYK", "L"):
        image = image.convert("RGBA").convert("RGB")
    if profile:
        with suppress(ImageCms.PyCMSError):  # viewers ignore a broken profile too
            converted = ImageCms.profileToProfile(
                image,
                io.BytesIO(profile),
                ImageCms.createProfile("sRGB"),
                outputMode="RGB",
                inPlace=image.mode == "RGB",
            )
            return converted or image  # in place, it returns nothing
    return image if image.mode == "RGB" else image.convert("RGB")


def bucket(width: int, height: int, resolution: int, multiple: int) -> Size:
    """The size nearest this shape with at most resolution² pixels, on a grid coarse enough that images share sizes."""
    step = math.lcm(multiple, _COARSE_STEP) if resolution >= _COARSE_FROM_RESOLUTION else multiple
    aspect = min(max(width / height, 1 / _MAX_ASPECT), _MAX_ASPECT)
    elongation = max(aspect, 1 / aspect)
    exact_short_side = resolution / math.sqrt(elongation)
    short_side = max(step, round(exact_short_side / step) * step)
    if short_side >= resolution:
        return resolution, resolution
    longest_that_fits = resolution**2 // short_side
    long_side = longest_that_fits // step * step
    return (long_side, short_side) if aspect > 1 else (short_side, long_side)


def scale_to_cover(image: Image.Image, size: Size) -> float:
    """The least factor by which an image must be scaled to cover a size."""
    width, height = size
    return max(width / image.width, height / image.height)


def fit(original: Image.Image, source: Image.Image | None, size: Size, flip: bool = False) -> Picture:
    """Scales an image, and any source of its edit, to cover `size`, and crops the centre."""
    scale = scale_to_cover(original, size)
    resampling = Image.Resampling.LANCZOS if scale < 1 else Image.Resampling.BILINEAR

    def fitted(image: Image.Image) -> Image.Image:
        cropped = ImageOps.fit(image, size, resampling)
        return ImageOps.mirror(cropped) if flip else cropped

    width, height = size
    top = round((original.height * scale - height) / 2)
    left = round((original.width * scale - width) / 2)
    return Picture(
        image=fitted(original),
        sources=(fitted(source),) if source else (),
        original_size=(original.height, original.width),
        crop=(top, left),
    )
