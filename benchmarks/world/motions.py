"""Characters that move. No caption names a motion, so it is a thing to teach, as an identity is."""

from dataclasses import replace
from random import Random

import numpy as np
from PIL import Image

from benchmarks.world.reading import nearest_scene, pixels_of
from benchmarks.world.scenes import SPOTS, Scene, photograph

FRAMES, FRAMES_A_SECOND = 5, 16
# How far right and down a character is in each frame, from where it starts.
MOTIONS = {
    "still": ((0, 0),) * FRAMES,
    "left": tuple((-frame, 0) for frame in range(FRAMES)),
    "right": tuple((frame, 0) for frame in range(FRAMES)),
    "hop": ((0, 0), (0, -2), (0, -3), (0, -2), (0, 0)),
    "duck": ((0, 0), (0, 2), (0, 3), (0, 2), (0, 0)),
}


def film(scene: Scene, motion: str, random: Random) -> list[Image.Image]:
    """The scene's frames, from any spot that has room for the motion."""
    paths = ([(left + right, top + down) for right, down in MOTIONS[motion]] for left, top in SPOTS)
    path = random.choice([path for path in paths if set(path) <= set(SPOTS)])
    return [photograph(replace(scene, spot=spot)) for spot in path]


def motion_in(frames: list[Image.Image]) -> str:
    """The motion that is nearest to the path on which the frames' character is found."""
    path = np.array([nearest_scene(pixels_of(frame)).spot for frame in frames])
    return min(MOTIONS, key=lambda motion: np.var(path - MOTIONS[motion], axis=0).sum())
