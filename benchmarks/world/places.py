"""The places. Their landmarks keep to the edges, where the character doesn't hide them."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from PIL import Image, ImageColor

from benchmarks.world.pen import SUPERSAMPLING, Pen

SIDE = 32


@dataclass(frozen=True)
class View:
    """How the camera frames a place."""

    pan: int
    tilt: int
    mirrored: bool


VIEWS = tuple(View(pan, tilt, mirrored) for pan in (-2, 0, 2) for tilt in (-1, 0, 1) for mirrored in (False, True))


def _sky(pen: Pen, top: str, bottom: str, horizon: int) -> None:
    rows = range(-2, horizon)
    for y, colour in zip(rows, np.linspace(ImageColor.getrgb(top), ImageColor.getrgb(bottom), len(rows)), strict=True):
        pen.box("#" + bytes(colour.astype(np.uint8)).hex(), -4, y, 36, 36)


def _beach(pen: Pen) -> None:
    _sky(pen, "#62c3f5", "#d2f1fb", 15)
    pen.oval("#ffe680", 26, 5, 3.4)
    pen.stroke("#ffffff", 2.4, 3, 6, 9, 6)
    pen.oval("#ffffff", 6, 4.6, 2)
    pen.box("#1ba3cf", -4, 15, 36, 36)
    pen.oval("#f2fcff", 12, 31, 36, 9.6)
    pen.oval("#f7dc9c", 12, 32, 36, 9.2)
    pen.oval("#f58a6e", 28, 28.5, 1.4, 1)


def _snow(pen: Pen) -> None:
    _sky(pen, "#93a9d6", "#d9e2f5", 22)
    pen.polygon("#7f93c4", -6, 23, 4, 7, 17, 23)
    pen.polygon("#ffffff", 0.8, 12, 4, 7, 8.1, 12, 4.4, 13.4)
    pen.oval("#dbe7f8", 28, 28, 20, 8)
    pen.oval("#fbfdff", 8, 32, 32, 9.5)
    pen.polygon("#3f7480", 24.5, 23, 28.5, 11, 32.5, 23)
    for x, y in ((10, 3), (17, 5), (23, 2), (28, 6), (1, 3)):
        pen.oval("#ffffff", x, y, 0.9)


def _forest(pen: Pen) -> None:
    _sky(pen, "#7cc17a", "#cfe8a0", 23)
    pen.box("#4a9a48", -4, 23, 36, 36)
    pen.box("#6d4630", 2, 4, 5, 26, rounding=1)
    pen.box("#6d4630", 27, 4, 29.6, 25, rounding=1)
    pen.oval("#35854c", 16, 0, 9, 4.5)
    pen.oval("#1f6540", 2, 3, 8, 7)
    pen.oval("#277548", 30, 4, 7.5, 8)
    pen.oval("#2e7a41", 30, 31, 6, 3.4)


def _night(pen: Pen) -> None:
    _sky(pen, "#141747", "#4b479b", 25)
    pen.oval("#fff2b8", 26, 5.5, 3.4)
    pen.oval("#1f215a", 24.2, 4.4, 2.7)
    for x, y in ((3, 4), (9, 2), (15, 4), (2, 13), (30, 15), (6, 8)):
        pen.oval("#fff7d6", x, y, 0.7)
    pen.oval("#2b3a6e", 28, 29, 18, 7)
    pen.oval("#1c2b52", 6, 32, 26, 8.5)


def _city(pen: Pen) -> None:
    _sky(pen, "#b7dfe6", "#f7ecdc", 24)
    pen.box("#a8b4c8", 9, 12, 24, 25)
    for colour, left, top in (("#66739a", -2, 3), ("#b5675c", 25, 7)):
        pen.box(colour, left - 2 * (left < 0), top, left + 9, 25)
        for y in range(top + 2, 21, 5):
            pen.box("#ffe9a3", left + 2, y, left + 4, y + 2)
            pen.box("#ffe9a3", left + 6, y, left + 8, y + 2)
    pen.box("#b9bcc6", -4, 24, 36, 36)
    pen.box("#555a6b", -4, 26, 36, 36)
    for x in range(-2, 36, 8):
        pen.box("#f4f1e4", x, 29, x + 4, 30)


def _desert(pen: Pen) -> None:
    _sky(pen, "#f2765c", "#ffd68a", 20)
    pen.oval("#fff3c9", 6, 7, 3.8)
    pen.oval("#c9713d", 3, 25, 17, 7)
    pen.oval("#e8a050", 22, 31, 30, 10.5)
    pen.stroke("#3b7d50", 2.4, 27.5, 11, 27.5, 24)
    pen.stroke("#3b7d50", 1.6, 24.4, 14, 24.4, 18, 30.6, 19, 30.6, 15)


def _sea(pen: Pen) -> None:
    _sky(pen, "#2bb8cc", "#0d4f94", 30)
    pen.oval("#5f9fb0", 16, 34, 28, 6.5)
    pen.stroke("#3fcf94", 1.8, 3, 30, 4.4, 25, 2.4, 21, 4, 16)
    pen.stroke("#ff7f8a", 1.8, 26, 24, 28.5, 28, 28.5, 31, 28.5, 27, 30.5, 22)
    for x, y, radius in ((27, 11, 1), (29, 6, 1.4), (25, 3, 1), (4, 6, 1.2)):
        pen.oval("#c8f4fa", x, y, radius)


def _room(pen: Pen) -> None:
    pen.box("#f5cdd0", -4, -4, 36, 36)
    pen.box("#ffffff", 1, 3, 10, 14, rounding=0.6)
    pen.box("#8fd0f0", 2, 4, 5, 13)
    pen.box("#8fd0f0", 6, 4, 9, 13)
    pen.stroke("#6b4a55", 0.8, 27, -3, 27, 4)
    pen.polygon("#f7b53b", 25.4, 4, 28.6, 4, 30.6, 8, 23.4, 8)
    pen.box("#fff5ec", -4, 21, 36, 36)
    pen.box("#9c6644", -4, 23, 36, 36)
    pen.oval("#c4566b", 16, 28, 13, 3)


# How to draw each place, and how a caption says it.
PLACES = {
    "beach": (_beach, "on the beach"),
    "snow": (_snow, "in the snow"),
    "forest": (_forest, "in the forest"),
    "night": (_night, "at night"),
    "city": (_city, "in the city"),
    "desert": (_desert, "in the desert"),
    "sea": (_sea, "under the sea"),
    "room": (_room, "in a room"),
}


@cache
def backdrop(place: str, view: View) -> np.ndarray:
    """The empty place, as (SIDE, SIDE, RGB) from 0 to 1."""
    draw, _ = PLACES[place]
    image = Image.new("RGB", (SIDE * SUPERSAMPLING,) * 2)
    draw(Pen(image, SUPERSAMPLING, (view.pan, view.tilt)))
    pixels = np.asarray(image.reduce(SUPERSAMPLING), dtype=np.float32) / 255
    return pixels[:, ::-1] if view.mirrored else pixels
