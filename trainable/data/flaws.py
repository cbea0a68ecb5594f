"""What can be seen to be wrong with a photo without any model: a blur, a tiny size, a bad crop, or a duplicate.

Each threshold was set on `benchmarks/photos.py`.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import cache
from itertools import chain
from statistics import median
from typing import NamedTuple

import numpy as np
from PIL import Image

from trainable.data.doubts import Doubt, short_names
from trainable.data.images import Size, digest_of_pixels, opened_in_turn, scale_to_cover, thumbnail_of

_FAR_TOO_SMALL = 2  # times that a photo would have to be enlarged

_SHARPNESS_SIDE = 512  # pixels, at most, at which a blur is looked for
_EDGE_WIDTH = 8  # pixels
_STRONGEST_EDGES = 0.999  # as a quantile, so that a sharp subject against a soft background counts as sharp
_DIRECTIONS = ((0, 1), (1, 0), (1, 1), (1, -1))  # down and across; a shaken camera blurs only one
_NO_EDGE = 24  # of 255
_BLURRED = 0.21  # a sharpness
_FAR_SOFTER = 0.35  # of the sharpness that is usual in the set, for drawings and tiny pictures, whose edges are steep

_CROP_SIDE = 40  # pixels, at which a subject is looked for
_SLIGHT_CROP = 0.15  # of a photo
_NEAREST_OF_THE_BORDER = 0.1  # as a quantile, and not the very nearest colour, since the subject may touch the border
_STANDS_OUT = 0.1  # the distance in colour from those of the border
_MUCH_IS_CUT = 0.2  # of what stands out

_DUPLICATE = 0.992  # the correlation of two thumbnails; two poses of a cartoon had 0.987
# With these, duplicates share a hash in over 99 cases of 100.
_HASHES = 10
_HASH_BITS = 20
_KEPT_FOR_A_HASH = 8  # photos, so that the time stays linear where very many look alike


class Glance(NamedTuple):
    """What is learned of an image by opening it once."""

    size: Size
    pixels: bytes  # a digest that is the same in any lossless format
    thumbnail: np.ndarray | None  # whose product with a near-duplicate's is almost 1
    enlargement: float  # to its training size
    sharpness: float
    share_cut_off: float


def glance_at(path: str, content: bytes, training_size_for: Callable[[Size], Size]) -> Glance:
    """Opens and measures an image. `training_size_for` is given its size in the file."""
    with opened_in_turn(path, content) as image:
        training_size = training_size_for(image.size)
        enlargement = scale_to_cover(image, training_size)
        # A blur that is gone at the training size does no harm.
        shrunk = _scaled(image, min(1, enlargement, _SHARPNESS_SIDE / min(image.size)))
        return Glance(
            size=image.size,
            pixels=digest_of_pixels(image),
            thumbnail=thumbnail_of(image),
            enlargement=enlargement,
            sharpness=sharpness(shrunk),
            share_cut_off=share_cut_off(shrunk, training_size),
        )


def flaws_in(glances: Mapping[str, Glance]) -> dict[str, tuple[Doubt, ...]]:
    """Finds what may be wrong with each of a set's photos. Both mappings are keyed by path."""
    if not glances:
        return {}
    usual_sharpness = median(photo.sharpness for photo in glances.values())
    least_sharpness = max(_BLURRED, _FAR_SOFTER * usual_sharpness)
    names = short_names(glances)
    originals = _originals(glances, least_sharpness)

    def flaws_of(path: str, photo: Glance) -> Iterator[Doubt]:
        if photo.enlargement >= _FAR_TOO_SMALL:
            width, height = photo.size
            yield Doubt("small", f"only {width} × {height}")
        if photo.sharpness < least_sharpness:
            yield Doubt("blurred", "blurred")
        if photo.share_cut_off > _MUCH_IS_CUT:
            yield Doubt("cropped", "the crop may cut its subject")
        if path in originals:
            yield Doubt("duplicate", f"the same as {names[originals[path]]}")

    return {path: tuple(flaws_of(path, photo)) for path, photo in glances.items()}


def sharpness(image: Image.Image) -> float:
    """Measures how steep an image's strongest edges are, in the direction in which they are softest.

    It is 1 if an edge climbs its whole height from one pixel to the next, and 0.25 if that takes four.
    """
    if min(image.size) < 3 * _EDGE_WIDTH:  # too few pixels to tell
        return 1.0
    channels = np.stack([np.asarray(band) for band in image.split()])
    softest = 1.0
    for down, across in _DIRECTIONS:
        edge_height = _strongest_step(channels, _EDGE_WIDTH * down, _EDGE_WIDTH * across)
        if edge_height > _NO_EDGE:
            softest = min(softest, _strongest_step(channels, down, across) / edge_height)
    return softest


def share_cut_off(image: Image.Image, training_size: Size) -> float:
    """Estimates how much of a photo's subject its centre crop cuts off. The subject is what differs from the border."""
    width, height = training_size
    times_wider = (image.width / image.height) / (width / height)
    share_kept = min(times_wider, 1 / times_wider)
    if share_kept > 1 - _SLIGHT_CROP:
        return 0.0
    standing_out = _standing_out(image)
    # A wider photo loses columns, and a taller one rows.
    of_each_line = standing_out.sum(axis=0 if times_wider > 1 else 1)
    from_the_centre = np.abs((np.arange(_CROP_SIDE) + 0.5) / _CROP_SIDE - 0.5)
    is_cut = from_the_centre > share_kept / 2
    return float(of_each_line[is_cut].sum() / max(of_each_line.sum(), 1.0))


def _scaled(image: Image.Image, scale: float) -> Image.Image:
    width = max(1, round(image.width * scale))
    height = max(1, round(image.height * scale))
    return image.resize((width, height), Image.Resampling.LANCZOS, reducing_gap=2)


def _strongest_step(channels: np.ndarray, down: int, across: int) -> int:
    """Nearly the largest difference, in any channel, between two pixels that lie so far apart."""
    _, height, width = channels.shape
    left, right = max(0, -across), max(0, across)
    here = channels[:, down:, right : width - left]
    there = channels[:, : height - down, left : width - right]
    differences = np.maximum(here, there) - np.minimum(here, there)  # in this order, since bytes have no sign
    steps = differences.max(axis=0)
    counts_up_to = np.cumsum(Image.fromarray(steps).histogram())  # far quicker than a sort
    return int(np.searchsorted(counts_up_to, _STRONGEST_EDGES * steps.size))


def _standing_out(image: Image.Image) -> np.ndarray:
    """A small, square map of how far each place's colour is from those of the image's border."""
    colours = np.asarray(image.resize((_CROP_SIDE, _CROP_SIDE), Image.Resampling.BOX), np.float32) / 255
    border = np.concatenate([colours[0], colours[-1], colours[:, 0], colours[:, -1]])
    distances = np.linalg.norm(colours[:, :, None] - border, axis=-1)
    from_the_border = np.quantile(distances, _NEAREST_OF_THE_BORDER, axis=-1)
    return (from_the_border - _STANDS_OUT).clip(min=0) ** 2


def _originals(glances: Mapping[str, Glance], least_sharpness: float) -> dict[str, str]:
    """Maps the path of each duplicate to that of its original, which is the best copy."""

    def best_first(path: str) -> tuple[bool, int, int, str]:
        is_blurred = glances[path].sharpness < least_sharpness
        area = math.prod(glances[path].size)
        return is_blurred, -area, len(path), path  # a copy's name is mostly the longer, as in "a (1).jpg"

    by_hash: dict[Hashable, list[str]] = defaultdict(list)
    originals = {}
    for path in sorted(glances, key=best_first):
        photo = glances[path]
        groups = [by_hash[key] for key in _hashes_of(photo)]
        candidates = dict.fromkeys(chain.from_iterable(groups))
        same = [other for other in candidates if _are_the_same(photo, glances[other])]
        if same:
            originals[path] = same[0]
            continue
        for group in groups:
            if len(group) < _KEPT_FOR_A_HASH:
                group.append(path)
    return originals


def _hashes_of(photo: Glance) -> list[Hashable]:
    """Keys of which duplicates share one at least. Each bit of a hash is the side of a random plane (Charikar 2002)."""
    if photo.thumbnail is None:
        return [photo.pixels]
    sides = _planes(len(photo.thumbnail)) @ photo.thumbnail > 0
    hashes = [bits.tobytes() for bits in np.packbits(sides, axis=1)]
    return [photo.pixels, *enumerate(hashes)]


@cache
def _planes(dimensions: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((_HASHES, _HASH_BITS, dimensions), np.float32)


def _are_the_same(one: Glance, other: Glance) -> bool:
    if one.pixels == other.pixels:
        return True
    if one.thumbnail is None or other.thumbnail is None:
        return False
    return bool(one.thumbnail @ other.thumbnail > _DUPLICATE)
