"""How a clip moves, and how like the data's clips that is. A judge of single frames would let a frozen clip win."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import pairwise, permutations, product
from statistics import fmean, median
from typing import NamedTuple

import torch
from PIL import ImageOps
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

from trainable.data.media import Medium, spaced_frames
from trainable.models.families.stages import pixels

_MOMENTS = 5  # of a clip, between which its motion is measured
_SIDE = 64  # that a frame is shrunk to, at most
_REACH = 0.1  # of its side: the furthest that anything is followed from one moment to the next
_WINDOW = 5  # pixels that are matched together
_NOISE = 0.04  # of a pixel's value, from -1 to 1: what a shift must gain to count, and a change to be seen
_STILL = 0.002  # the change under which data doesn't move
_ENOUGH = 0.5  # of the data's usual change, from which on a clip isn't frozen at all
_SHARED = 0.2  # by which the data's clips must move more alike than the base model's, for that to count


class Motion(NamedTuple):
    """One clip's movement."""

    change: float  # from one moment to the next, in the mean pixel
    flow: Tensor  # for each of those steps, how far the mean pixel goes right, down, left and up


def motion_of(clip: Medium) -> Motion:
    """How a clip's centre square moves, since samples are square whatever the data is. A picture has no motion."""
    frames = spaced_frames(clip, _MOMENTS)
    side = min(_SIDE, *frames[0].size)
    thumbnails = [pixels(ImageOps.fit(frame, (side, side))) for frame in frames]
    steps = list(pairwise(thumbnails)) or [(thumbnails[0], thumbnails[0])] * (_MOMENTS - 1)
    change = fmean(float(((after - before).abs().mean(0) - _NOISE).clamp(min=0).mean()) for before, after in steps)
    return Motion(change, torch.stack([_flow(before, after, round(_REACH * side)) / side for before, after in steps]))


class MotionSet:
    """The clips that samples are measured against."""

    def __init__(self, clips: Iterable[Medium]) -> None:
        self.motions = [motion_of(clip) for clip in clips]
        self.usual_change = median(motion.change for motion in self.motions)

    def liveliness(self, motion: Motion) -> float:
        """How much a clip moves, from 0 if it is frozen to 1. Where the data is still, it is 1 for any."""
        return 1.0 if self.usual_change < _STILL else min(1.0, motion.change / (_ENOUGH * self.usual_change))

    def to_gain(self, of_the_base_model: Sequence[Motion]) -> float:
        """How much more alike these clips move than the base model's do. It is 0 if so little that it may be noise."""
        shared = self.likeness_to_each_other - fmean(map(self.likeness, of_the_base_model))
        return shared if shared > _SHARED else 0.0

    def likeness(self, motion: Motion) -> float:
        """How far things go the same ways at the same moments as in these clips, from 0 to 1."""
        return fmean(_overlap(motion.flow, own.flow) for own in self.motions)

    @cached_property
    def likeness_to_each_other(self) -> float:
        """What a new clip of the same kind would get."""
        overlaps = [_overlap(one.flow, other.flow) for one, other in permutations(self.motions, 2)]
        return fmean(overlaps) if overlaps else self.likeness(self.motions[0])


def _overlap(one: Tensor, other: Tensor) -> float:
    return float(torch.minimum(one, other).sum() / torch.maximum(one, other).sum().clamp(min=1e-9))


def _flow(before: Tensor, after: Tensor, reach: int) -> Tensor:
    """The optical flow, by block matching: each pixel takes the shift under which its surroundings fit best."""
    shifts = torch.tensor(list(product(range(-reach, reach + 1), repeat=2)))
    padded, (height, width) = pad(after, (reach,) * 4, mode="replicate"), before.shape[1:]
    moved = (padded[:, reach + down :, reach + right :][:, :height, :width] for right, down in shifts.tolist())
    errors = torch.stack([(shifted - before).abs().mean(0) for shifted in moved])
    errors = avg_pool2d(errors, _WINDOW, stride=1, padding=_WINDOW // 2, count_include_pad=False)
    lengths = shifts.abs().sum(1).view(-1, 1, 1)
    best = shifts[(errors + _NOISE * (lengths > 0) + _NOISE * lengths / (4 * reach)).argmin(0)].flatten(0, 1).float()
    return torch.cat([best, -best], dim=1).clamp(min=0).mean(0)
