"""What can be seen to be wrong with a photo without any model: a blur, a tiny size, a bad crop, or a duplicate.

Each threshold was set on `benchmarks/photos.py`.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from statistics import median
from typing import NamedTuple

import numpy as np
from PIL import Image

from trainable.data.doubts import Doubt, short_names
from trainable.data.images import digest_of_pixels, opened_in_turn, thumbnail_of

_FAR_TOO_SMALL = 2  # times that a photo would have to be enlarged

_SHARPNESS_SIDE = 512  # pixels, at most, at which a blur is looked for
_EDGE_WIDTH = 8  # pixels
_STRONGEST_EDGES = 0.999  # as a quantile, so that a sharp subject against a soft background counts as sharp
_DIRECTIONS = ((0, 1), (1, 0), (1, 1), (1, -1))  # a shaken camera blurs only one
_NO_EDGE = 24  # of 255
_BLURRED = 0.21
_FAR_SOFTER = 0.35  # of the sharpness that is usual in the set, for drawings and tiny pictures, whose edges are steep

_CROP_SIDE = 40  # pixels, at which a subject is looked for
_SLIGHT_CROP = 0.15  # of a photo
_STANDS_OUT = 0.1  # the distance in colour from all of the border
_MUCH_IS_CUT = 0.2  # of what stands out

_DUPLICATE = 0.992  # the correlation of two thumbnails; two poses of a cartoon had 0.987
_HASHES, _HASH_BITS = 10, 20  # duplicates then share a hash in over 99 cases of 100
_KEPT_FOR_A_HASH = 8  # photos, so that the time stays linear where very many look alike


class Glance(NamedTuple):
    """What is learned of an image by opening it once."""

    size: tuple[int, int]
    pixels: bytes  # a digest that is the same in any lossless format
    thumbnail: np.ndarray | None  # whose product with a near-duplicate's is almost 1
    enlargement: float  # to its training size
    sharpness: float
    share_cut_off: float


def glance_at(path: str, content: bytes, size_for: Callable[[tuple[int, int]], tuple[int, int]]) -> Glance:
    """Opens and measures an image. `size_for` gives the size that one of its shape is trained on at."""
    with opened_in_turn(path, content) as image:
        size = size_for(image.size)
        scale = max(size[0] / image.width, size[1] / image.height)
        shrink = min(1, scale, _SHARPNESS_SIDE / min(image.size))
        width, height = (max(1, round(side * shrink)) for side in image.size)
        shrunk = image.resize((width, height), Image.Resampling.LANCZOS, reducing_gap=2)
        measures = scale, sharpness(shrunk), share_cut_off(shrunk, size)
        return Glance(image.size, digest_of_pixels(image), thumbnail_of(image), *measures)


def flaws_in(glances: Mapping[str, Glance]) -> dict[str, tuple[Doubt, ...]]:
    """What is wrong with each of a set's photos, by their paths."""
    if not glances:
        return {}
    least_sharpness = max(_BLURRED, _FAR_SOFTER * median(photo.sharpness for photo in glances.values()))
    names, originals = short_names(glances), _originals(glances, least_sharpness)

    def flaws_of(path: str, photo: Glance) -> Iterator[Doubt]:
        if photo.enlargement >= _FAR_TOO_SMALL:
            yield Doubt("small", f"only {photo.size[0]} × {photo.size[1]}")
        if photo.sharpness < least_sharpness:
            yield Doubt("blurred", "blurred")
        if photo.share_cut_off > _MUCH_IS_CUT:
            yield Doubt("cropped", "the crop may cut its subject")
        if path in originals:
            yield Doubt("duplicate", f"the same as {names[originals[path]]}")

    return {path: tuple(flaws_of(path, photo)) for path, photo in glances.items()}


def sharpness(image: Image.Image) -> float:
    """How much of its strongest edges' height is climbed in one pixel, in the direction in which that is least."""
    if min(image.size) < 3 * _EDGE_WIDTH:  # too few pixels to tell
        return 1.0
    colours = np.stack([np.asarray(band) for band in image.split()])
    width, height = image.size

    def strongest_step(down: int, across: int) -> int:
        left, right = max(0, -across), max(0, across)
        here, there = colours[:, down:, right : width - left], colours[:, : height - down, left : width - right]
        steps = (np.maximum(here, there) - np.minimum(here, there)).max(axis=0)
        counts_up_to = np.cumsum(Image.fromarray(steps).histogram())  # far quicker than a sort
        return int(np.searchsorted(counts_up_to, _STRONGEST_EDGES * steps.size))

    steepness = [1.0]
    for down, across in _DIRECTIONS:
        whole_edge = strongest_step(_EDGE_WIDTH * down, _EDGE_WIDTH * across)
        if whole_edge > _NO_EDGE:
            steepness.append(strongest_step(down, across) / whole_edge)
    return min(steepness)


def share_cut_off(image: Image.Image, size: tuple[int, int]) -> float:
    """How much of what stands out from a photo's border lies outside its middle crop of this shape."""
    times_wider = (image.width / image.height) / (size[0] / size[1])
    share_kept = min(times_wider, 1 / times_wider)
    if share_kept > 1 - _SLIGHT_CROP:
        return 0.0
    colours = np.asarray(image.resize((_CROP_SIDE, _CROP_SIDE), Image.Resampling.BOX), np.float32) / 255
    border = np.concatenate([colours[0], colours[-1], colours[:, 0], colours[:, -1]])
    distances = np.linalg.norm(colours[:, :, None] - border, axis=-1)
    # Not the very nearest, since the subject may touch the border.
    standing_out = (np.quantile(distances, 0.1, axis=-1) - _STANDS_OUT).clip(min=0) ** 2
    along_the_cut = standing_out.sum(0 if times_wider > 1 else 1)
    is_cut = np.abs((np.arange(_CROP_SIDE) + 0.5) / _CROP_SIDE - 0.5) > share_kept / 2
    return float(along_the_cut[is_cut].sum() / max(along_the_cut.sum(), 1.0))


def _originals(glances: Mapping[str, Glance], least_sharpness: float) -> dict[str, str]:
    """For each photo that duplicates another, the path of that. The original is the best copy, or else the first."""

    def best_first(path: str) -> tuple[bool, int, int, str]:
        return glances[path].sharpness < least_sharpness, -math.prod(glances[path].size), len(path), path

    by_hash: dict[object, list[str]] = defaultdict(list)
    originals = {}
    for path in sorted(glances, key=best_first):
        fellows = [by_hash[key] for key in _hashes_of(glances[path])]
        earlier = dict.fromkeys(other for group in fellows for other in group)
        original = next((other for other in earlier if _are_the_same(glances[path], glances[other])), None)
        if original:
            originals[path] = original
            continue
        for group in fellows:
            if len(group) < _KEPT_FOR_A_HASH:
                group.append(path)
    return originals


def _hashes_of(photo: Glance) -> list[object]:
    """Keys of which duplicates share one at least. Each bit of a hash is the side of a random plane (Charikar 2002)."""
    if photo.thumbnail is None:
        return [photo.pixels]
    sides = _planes(len(photo.thumbnail)) @ photo.thumbnail > 0
    return [photo.pixels, *enumerate(bits.tobytes() for bits in np.packbits(sides, axis=1))]


@cache
def _planes(dimensions: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((_HASHES, _HASH_BITS, dimensions), np.float32)


def _are_the_same(one: Glance, other: Glance) -> bool:
    if one.thumbnail is None or other.thumbnail is None:
        return one.pixels == other.pixels
    return one.pixels == other.pixels or bool(one.thumbnail @ other.thumbnail > _DUPLICATE)
