"""Reads a picture back: finds the scene whose rendering is nearest, and believes it only if that is near enough."""

from dataclasses import dataclass, replace
from functools import cache
from itertools import product

import numpy as np
from PIL import Image
from scipy.ndimage import binary_dilation, laplace

from benchmarks.world.characters import (
    ACCENT,
    BODY,
    CLEAR,
    COLOURS,
    INK,
    INK_COLOUR,
    KINDS,
    MARKINGS,
    SIZES,
    WHITE,
    WHITE_COLOUR,
    Identity,
    coverage,
)
from benchmarks.world.places import PLACES, SIDE, VIEWS, backdrop
from benchmarks.world.scenes import SPOTS, STYLES, Scene, render, rgb, sprite_window, stylize

SHORTLIST = 8

SETTINGS = tuple(product(PLACES, STYLES, VIEWS))
FIGURES = tuple(product(KINDS, MARKINGS, SIZES))


@dataclass(frozen=True)
class Reading:
    """What a picture shows. Whatever is too poorly drawn to tell is None."""

    kind: str | None
    identity: Identity | None
    place: str | None
    style: str | None


@dataclass(frozen=True)
class Fit:
    """How well a region of a picture agrees with a rendering."""

    error: float  # root mean square, where black to white is 1
    detail: float  # how far the edges agree: 1 in full, 0 for a blotch, whose error can be small

    def reaches(self, bar: "Fit") -> bool:
        return self.error <= bar.error and self.detail >= bar.detail


CHARACTER_BAR = Fit(error=0.20, detail=0.33)  # the autoencoder itself smears small patches of colour
BACKDROP_BAR = Fit(error=0.10, detail=0.25)


def read(picture: Image.Image) -> Reading:
    pixels = pixels_of(picture)
    scene = nearest_scene(pixels)
    character, surroundings = fits(pixels, scene)
    kind, identity = (scene.kind, scene.identity) if character.reaches(CHARACTER_BAR) else (None, None)
    place, style = (scene.place, scene.style) if surroundings.reaches(BACKDROP_BAR) else (None, None)
    return Reading(kind, identity, place, style)


def pixels_of(picture: Image.Image) -> np.ndarray:
    return np.asarray(picture.convert("RGB").resize((SIDE, SIDE), Image.Resampling.BOX), dtype=np.float32) / 255


def nearest_scene(pixels: np.ndarray) -> Scene:
    def distance(scene: Scene) -> float:
        return np.square(render(scene) - pixels).sum()

    scene = min(_shortlist(pixels), key=distance)
    # The shortlist misjudges pixels that mix two colours, so settle the fine points on true renderings.
    for trait, choices in (("marking", MARKINGS), ("body", COLOURS), ("accent", COLOURS)):
        identities = [replace(scene.identity, **{trait: choice}) for choice in choices]
        scene = min((replace(scene, identity=identity) for identity in identities), key=distance)
    return scene


def fits(pixels: np.ndarray, scene: Scene) -> tuple[Fit, Fit]:
    """How well the picture agrees with the scene: on the character, and around it."""
    cover = np.zeros((SIDE, SIDE))
    cover[sprite_window(scene.spot)] = 1 - coverage(scene.kind, scene.identity.marking, scene.size)[..., CLEAR]
    ideal = render(scene)
    # The outline's edges spill over into the next pixel, where they would pass for the backdrop's.
    around = ~binary_dilation(cover > 0)
    return _fit(pixels, ideal, cover > 0.5), _fit(pixels, ideal, around)


def _shortlist(pixels: np.ndarray) -> list[Scene]:
    """Guess the setting from the picture's margins, then try every figure on every spot, in its best colours."""
    margins, settings = _margins()
    offsets = settings - pixels[margins].ravel()
    place, style, view = SETTINGS[np.einsum("sp,sp->s", offsets, offsets).argmin()]

    paints = stylize(rgb(*COLOURS.values(), INK_COLOUR, WHITE_COLOUR), style)
    as_backdrop = np.square(pixels - stylize(backdrop(place, view), style)).sum(-1, keepdims=True)
    # What a pixel costs in each paint, over what it costs as backdrop.
    extra = np.square(pixels[:, :, None] - paints).sum(-1) - as_backdrop
    windows = np.stack([extra[sprite_window(spot)] for spot in SPOTS])
    costs = np.tensordot(_figures(), windows, axes=([1, 2], [1, 2]))  # (figure, part, spot, paint)
    body, accent = costs[:, BODY, :, :-2], costs[:, ACCENT, :, :-2]
    totals = body.min(-1) + accent.min(-1) + costs[:, INK, :, -2] + costs[:, WHITE, :, -1]

    colours, scenes = list(COLOURS), []
    for figure, spot in zip(*np.unravel_index(totals.argsort(axis=None)[:SHORTLIST], totals.shape), strict=True):
        kind, marking, size = FIGURES[figure]
        identity = Identity(colours[body[figure, spot].argmin()], colours[accent[figure, spot].argmin()], marking)
        scenes.append(Scene(kind, identity, place, style, view, size, SPOTS[spot]))
    return scenes


def _fit(pixels: np.ndarray, ideal: np.ndarray, region: np.ndarray) -> Fit:
    drawn, wanted = (laplace(image, axes=(0, 1))[region].ravel() for image in (pixels, ideal))
    return Fit(
        error=float(np.square(pixels - ideal)[region].mean() ** 0.5),
        detail=float(drawn @ wanted / max(drawn @ drawn, wanted @ wanted)),
    )


@cache
def _margins() -> tuple[np.ndarray, np.ndarray]:
    """The pixels that a character seldom covers, and how they look in each of SETTINGS."""
    margins = np.ones((SIDE, SIDE), dtype=bool)
    margins[8:29, 7:25] = False
    looks = [stylize(backdrop(place, view), style)[margins].ravel() for place, style, view in SETTINGS]
    return margins, np.stack(looks)


@cache
def _figures() -> np.ndarray:
    return np.stack([coverage(*figure) for figure in FIGURES])
