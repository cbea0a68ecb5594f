"""A scene is all there is to know about a picture: who stands where, and in what style it is rendered."""

from dataclasses import dataclass
from functools import cache
from random import Random

import numpy as np
from PIL import Image, ImageColor

from benchmarks.world.characters import (
    CLEAR,
    COLOURS,
    IDENTITIES,
    INK_COLOUR,
    KINDS,
    SIZES,
    SPRITE,
    WHITE_COLOUR,
    Identity,
    coverage,
)
from benchmarks.world.places import PLACES, VIEWS, View, backdrop

# A style prints the picture in two inks, for its shadows and its lights. No caption names it.
PLAIN = "plain"
STYLES = {
    PLAIN: None,
    "sepia": ("#2e1503", "#ffe2ab"),
    "cyanotype": ("#03205c", "#c4ecff"),
    "rose": ("#4d0638", "#ffcdea"),
    "moss": ("#06301a", "#d2f9b4"),
}
STYLE_CHANCE = 0.02  # of each but the plain one: the model has seen it, and seldom draws it unasked
TONING = 0.8  # what is left of the true colours still tells identities apart
SPOTS = tuple((left, top) for left in range(1, 8) for top in range(4, 8))  # of the sprite's corner


@dataclass(frozen=True)
class Scene:
    kind: str
    identity: Identity
    place: str
    style: str
    view: View
    size: int
    spot: tuple[int, int]


def random_scene(random: Random) -> Scene:
    rare = len(STYLES) - 1
    return Scene(
        kind=random.choice(list(KINDS)),
        identity=random.choice(IDENTITIES),
        place=random.choice(list(PLACES)),
        style=random.choices(list(STYLES), [1 - rare * STYLE_CHANCE] + rare * [STYLE_CHANCE])[0],
        view=random.choice(VIEWS),
        size=random.choice(SIZES),
        spot=random.choice(SPOTS),
    )


@cache
def rgb(*colours: str) -> np.ndarray:
    return np.array([ImageColor.getrgb(colour) for colour in colours], dtype=np.float32) / 255


def stylize(pixels: np.ndarray, style: str) -> np.ndarray:
    if (inks := STYLES[style]) is None:
        return pixels
    shadow, light = rgb(*inks)
    luma = pixels @ np.array([[0.3], [0.59], [0.11]], dtype=np.float32)
    return (1 - TONING) * pixels + TONING * (shadow + luma * (light - shadow))


def sprite_window(spot: tuple[int, int]) -> tuple[slice, slice]:
    left, top = spot
    return slice(top, top + SPRITE), slice(left, left + SPRITE)


def render(scene: Scene) -> np.ndarray:
    """The scene as (32, 32, RGB) from 0 to 1."""
    parts = coverage(scene.kind, scene.identity.marking, scene.size)
    paints = rgb(COLOURS[scene.identity.body], COLOURS[scene.identity.accent], INK_COLOUR, WHITE_COLOUR)
    pixels = backdrop(scene.place, scene.view).copy()
    window = sprite_window(scene.spot)
    pixels[window] = parts[..., [CLEAR]] * pixels[window] + parts[..., CLEAR + 1 :] @ paints
    return stylize(pixels, scene.style)


def photograph(scene: Scene) -> Image.Image:
    return Image.fromarray((255 * render(scene)).round().astype(np.uint8))
