"""The characters. Each is drawn 20 units square as a map of its parts, which an identity then colours."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from PIL import Image, ImageFilter

from benchmarks.world.pen import SUPERSAMPLING, Pen

CLEAR, BODY, ACCENT, INK, WHITE = PARTS = range(5)
INK_COLOUR, WHITE_COLOUR = "#2a2139", "#fffaf0"
COLOURS = {
    "red": "#e63946",
    "orange": "#ff9124",
    "yellow": "#ffe14d",
    "green": "#5cc44a",
    "teal": "#2fd5cb",
    "blue": "#3579ec",
    "purple": "#a052d9",
    "pink": "#ffa3cf",
}
MARKINGS = ("plain", "belly", "stripes")
SIZES = (18, 20, 22)  # pixels to 20 units
SPRITE = 24  # the side of a square that holds any character with its outline


@dataclass(frozen=True)
class Identity:
    """What tells one cat from another. No caption names it."""

    body: str
    accent: str
    marking: str


IDENTITIES = tuple(
    Identity(body, accent, marking) for body in COLOURS for accent in COLOURS if accent != body for marking in MARKINGS
)


def _eyes(pen: Pen, y: float, *xs: float) -> None:
    for x in xs:
        pen.oval(INK, x, y, 1.15, 1.5)
        pen.oval(WHITE, x - 0.3, y - 0.6, 0.35)


def _cat(pen: Pen) -> None:
    pen.stroke(ACCENT, 2.4, 14, 18, 17.6, 17, 18.6, 13.6)
    pen.polygon(ACCENT, 2, 8, 2.2, 0.6, 9, 4.2)
    pen.polygon(ACCENT, 17, 8, 16.8, 0.6, 10, 4.2)
    pen.box(BODY, 4.2, 11, 14.8, 19.6, rounding=3.5)
    pen.oval(BODY, 9.5, 8.5, 7.6, 5)
    _eyes(pen, 8.2, 6, 13)
    pen.oval(WHITE, 9.5, 10.7, 2.1, 1.4)
    pen.oval(INK, 9.5, 10, 0.8, 0.55)


def _robot(pen: Pen) -> None:
    pen.stroke(ACCENT, 1.2, 10, 2, 10, 5)
    pen.oval(ACCENT, 10, 1.9, 1.8)
    pen.box(ACCENT, 0.8, 6, 19.2, 10, rounding=1)
    pen.box(ACCENT, 2, 13.4, 18, 17, rounding=1.4)
    pen.box(BODY, 5, 12, 15, 19.6, rounding=1)
    pen.box(BODY, 3, 4, 17, 12.4, rounding=1.8)
    pen.box(INK, 5, 6, 15, 10.6, rounding=1.4)
    pen.oval(WHITE, 7.6, 8.3, 1.2)
    pen.oval(WHITE, 12.4, 8.3, 1.2)


def _bird(pen: Pen) -> None:
    pen.polygon(ACCENT, 5, 15, 0.3, 12.5, 0.3, 7, 6, 11)
    pen.stroke(ACCENT, 2.2, 8, 1.6, 10.5, 4, 11.8, 1.3)
    pen.polygon(ACCENT, 15, 5.8, 20, 8.2, 15, 10.6)
    pen.stroke(INK, 0.9, 8, 17, 8, 19.5)
    pen.stroke(INK, 0.9, 12, 17, 12, 19.5)
    pen.oval(BODY, 10, 13, 7, 5.5)
    pen.oval(BODY, 11, 8, 5.4, 4.9)
    pen.oval(ACCENT, 6, 11.8, 2.8, 1.9)
    _eyes(pen, 7.4, 12.6)


def _ghost(pen: Pen) -> None:
    pen.oval(BODY, 10, 10, 7, 6.6)
    pen.box(BODY, 3, 10, 17, 17.4)
    for x in (5.3, 10, 14.7):
        pen.oval(BODY, x, 17.4, 2.3)
    pen.stroke(BODY, 2.4, 1.3, 10.8, 4, 12.6, 16, 12.6, 18.7, 10.8)
    pen.box(ACCENT, 6.4, 0.4, 13.6, 5, rounding=1.4)
    pen.stroke(ACCENT, 1.8, 4.4, 4.6, 15.6, 4.6)
    _eyes(pen, 9, 7, 13)
    pen.oval(INK, 10, 11.4, 0.9)


def _fish(pen: Pen) -> None:
    pen.polygon(ACCENT, 7, 11.5, 0.3, 5.6, 1.6, 11.5, 0.3, 17.4)
    pen.polygon(ACCENT, 8, 7.5, 7.6, 2, 12, 2.6, 15.5, 6.5)
    pen.polygon(ACCENT, 9, 16, 8.4, 19.6, 13.5, 17)
    pen.oval(BODY, 12.2, 11.5, 7.5, 6.2)
    pen.oval(WHITE, 15, 9.4, 2.2)
    _eyes(pen, 9.4, 15.4)


def _bunny(pen: Pen) -> None:
    for x in (6.8, 13.2):
        pen.oval(ACCENT, x, 4.4, 2.1, 4.3)
    pen.oval(WHITE, 16, 17.2, 1.9)
    pen.box(BODY, 5, 12, 15, 19.6, rounding=3.5)
    pen.oval(BODY, 10, 10.2, 6.3, 4.3)
    _eyes(pen, 9.8, 7, 13)
    pen.oval(INK, 10, 11.6, 0.7, 0.5)


# How to draw each kind, and the middle of its torso, where its marking goes.
KINDS = {
    "cat": (_cat, (9.5, 16.2)),
    "robot": (_robot, (10, 16)),
    "bird": (_bird, (11.6, 14.8)),
    "ghost": (_ghost, (10, 15.6)),
    "fish": (_fish, (12, 14.2)),
    "bunny": (_bunny, (10, 16.4)),
}


def _mark(pen: Pen, marking: str, x: float, y: float) -> None:
    if marking == "belly":
        pen.oval(WHITE, x, y, 3.6, 2.7)
    elif marking == "stripes":
        pen.box(ACCENT, 0, y - 2.5, 20, y - 0.9)
        pen.box(ACCENT, 0, y + 0.8, 20, y + 2.4)


@cache
def coverage(kind: str, marking: str, size: int) -> np.ndarray:
    """The share of each pixel that each part covers, as (SPRITE, SPRITE, part). All sizes stand on the same line."""
    draw, torso = KINDS[kind]
    figure, marks = (Image.new("L", (SPRITE * SUPERSAMPLING,) * 2, CLEAR) for _ in range(2))
    unit = size / 20
    offset = ((SPRITE - size) / 2 / unit, (SPRITE - 1 - size) / unit)
    draw(Pen(figure, unit * SUPERSAMPLING, offset))
    _mark(Pen(marks, unit * SUPERSAMPLING, offset), marking, *torso)

    parts, marked = np.array(figure), np.array(marks)
    parts = np.where((parts == BODY) & (marked != CLEAR), marked, parts)
    # An outline keeps a green character apart from a green forest.
    halo = figure.point(lambda part: 255 * (part != CLEAR)).filter(ImageFilter.GaussianBlur(SUPERSAMPLING / 2))
    parts[(parts == CLEAR) & (np.array(halo) > 25)] = INK

    one_hot = np.eye(len(PARTS), dtype=np.float32)[parts]
    return one_hot.reshape(SPRITE, SUPERSAMPLING, SPRITE, SUPERSAMPLING, -1).mean(axis=(1, 3))
