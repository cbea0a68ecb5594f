"""Whether a subject has its own colours. DINOv2 hardly sees the difference between a red backpack and a blue one.

The subject's pixels in the photos are clustered into a palette. DINOv2 says which patches of a picture show the parts
that have each of those colours, and the colour must be found there, in some ordinary light.
"""

from collections.abc import Sequence
from itertools import product

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from trainable.evaluation.features import Features, meanings

_PARTS = 3  # of the subject, so that the right colours in the wrong places don't pass
_COLOURS = 8
_RAREST = 0.02  # the share of the subject under which a part's colour is left out
_NEAR = 0.08  # the distance within which a pixel has a colour
_IN_THE_BACKGROUND = 0.25  # how common a colour is there, beside in the subject, where it counts for half
_BLENDED = 0.25  # the blending at which a pixel counts for half
_MATCH_TEMPERATURE = 0.08
_EXPECTED = 0.5  # of a colour's usual share of its parts, which a picture must show: the pose may hide the rest
_POWER = 3  # of the mean over the colours, so that one wrong colour isn't lost among right ones
_BINS = 8  # for each of red, green and blue
_COLOURLESS = 0.03  # the mean distance from grey

_WITH_LESS_LIGHTNESS = torch.eye(3) - 0.5 / 3  # it counts for half, since shade changes it
_EXPOSURES = (1.0, 0.65, 0.8, 1.25)
_TINTS = ((1.0, 1.0, 1.0), (1.1, 1.0, 0.8), (0.86, 0.98, 1.15))  # plain, warm and cool
_LIGHTS = torch.stack([exposure * torch.tensor(tint) for exposure, tint in product(_EXPOSURES, _TINTS)])


class Palette:
    """The main colours of one subject, and the patches of its photos that have each."""

    def __init__(self, photos: Sequence[Features], weights: Sequence[Tensor], allows_for_light: bool) -> None:
        """`weights` say how surely each patch of each photo is the subject's."""
        self.lights = _LIGHTS if allows_for_light else _LIGHTS[:1]
        self.space = _WITH_LESS_LIGHTNESS if allows_for_light else torch.eye(3)
        is_inside = torch.cat(list(weights)) > 0
        all_pixels = torch.cat([photo.colours for photo in photos]) @ self.space  # (patches, pixels, 3)
        pixel_weights = torch.cat(list(map(_subject_pixels, photos, weights)))[is_inside] / len(photos)
        self.meanings = torch.cat([meanings(photo) for photo in photos])[is_inside]
        self.colours, self.masses = _colours_of_parts(all_pixels[is_inside], pixel_weights, self.meanings)

        share_of_a_patch = self.masses / pixel_weights.sum(1, keepdim=True)
        self.expected = _EXPECTED * (share_of_a_patch * self.masses).sum(0) / self.masses.sum(0)
        importance = self.masses.sum(0) * _own_to_the_subject(self.colours, all_pixels, is_inside)
        self.importance = importance / importance.sum()
        self.own_share = float(importance.sum() / self.masses.sum())  # of its colours, which its backgrounds lack

        photo_of_a_patch = torch.cat([torch.full((len(own),), number) for number, own in enumerate(weights)])[is_inside]
        against_the_others = [
            self._distances(photo, self.masses * (photo_of_a_patch != number)[:, None])
            for number, photo in enumerate(photos)
        ]
        self.usual_distances = torch.stack(against_the_others)[:, 0].median(0).values  # in plain light
        self.errors_of_its_photos = list(map(self._error_of, against_the_others))

    def error(self, picture: Features) -> float:
        """How much further the subject's colours are from the palette than in its photos, in the light that fits."""
        return self._error_of(self._distances(picture, self.masses))

    def _error_of(self, distances: Tensor) -> float:
        excess = (distances - self.usual_distances).clamp(min=0)
        return float((excess**_POWER @ self.importance).min() ** (1 / _POWER))

    def _distances(self, picture: Features, masses: Tensor) -> Tensor:
        """For each light and each colour, how far the nearest pixels are from it, where the picture should have it."""
        matches = torch.softmax(self.meanings @ meanings(picture).T / _MATCH_TEMPERATURE, dim=1)
        regions = masses.T @ matches + 1e-9  # (colours, the picture's patches)
        weights = (regions[..., None] * _belongs_inside(picture.colours, regions.sum(0))).flatten(1)
        weights /= weights.sum(1, keepdim=True)

        pixels = (picture.colours.flatten(0, 1) / self.lights[:, None]) @ self.space
        distances, order = torch.cdist(self.colours[None], pixels).sort(-1)  # (lights, colours, pixels)
        # Pixels count, nearest first, until they make up the share that is expected of the colour.
        gathered = weights.expand_as(distances).gather(-1, order).cumsum(-1).minimum(self.expected[:, None])
        counted = gathered.diff(dim=-1, prepend=torch.zeros_like(gathered[..., :1]))
        return (counted * distances).sum(-1) / self.expected


def has_colour(picture: Features) -> bool:
    """Whether a picture is more than black, white and grey."""
    from_grey = picture.colours - picture.colours.mean(-1, keepdim=True)
    return bool(from_grey.norm(dim=-1).mean() > _COLOURLESS)


def _colours_of_parts(pixels: Tensor, pixel_weights: Tensor, patch_meanings: Tensor) -> tuple[Tensor, Tensor]:
    """The common colours of each part of a subject, and for each of its patches how much it has of each."""
    centres = _cluster(pixels.flatten(0, 1), pixel_weights.flatten(), _COLOURS)
    nearest = one_hot(torch.cdist(pixels, centres).argmin(-1), _COLOURS)
    of_each_colour = (nearest * pixel_weights[..., None]).sum(1)
    parts = _cluster(patch_meanings, pixel_weights.sum(1), _PARTS)
    part = one_hot(torch.cdist(patch_meanings, parts).argmin(1), _PARTS)
    masses = (part[:, :, None] * of_each_colour[:, None]).flatten(1)  # (patches, parts × colours)
    is_common = masses.sum(0) >= _RAREST
    return centres.repeat(_PARTS, 1)[is_common], masses[:, is_common]


def _own_to_the_subject(colours: Tensor, pixels: Tensor, is_inside: Tensor) -> Tensor:
    """How far each colour is the subject's alone, from 0 to 1. One of the background would reward that place."""
    has_the_colour = (torch.cdist(pixels, colours) < _NEAR).float().mean(1)
    outside = has_the_colour[~is_inside].mean(0).nan_to_num() / has_the_colour[is_inside].mean(0).clamp(min=1e-3)
    return 1 / (1 + (outside / _IN_THE_BACKGROUND).square())


def _subject_pixels(photo: Features, weights: Tensor) -> Tensor:
    """A weight for each pixel of a photo. They add up to 1.

    An outline's pixels are left out: they are part background, so asking for them would reward keeping that place.
    """
    purity = 1 / (1 + (photo.blending / _BLENDED) ** 4)
    pixel_weights = weights[:, None] * _belongs_inside(photo.colours, weights) * purity
    return pixel_weights / pixel_weights.sum()


def _belongs_inside(colours: Tensor, weights: Tensor) -> Tensor:
    """For each pixel, from 0 to 1, whether its colour is commoner in the weighted patches than outside them.

    A patch on the subject's outline holds background too.
    """
    bins = (colours * _BINS).long().clamp(max=_BINS - 1) @ torch.tensor([_BINS**2, _BINS, 1])
    outside = (1 - weights / weights.mean()).clamp(min=0) + 1e-9
    inside_share, outside_share = (_histogram(bins, each)[bins] for each in (weights, outside))
    return (inside_share / (inside_share + outside_share + 1e-9)).square() + 1e-6


def _histogram(bins: Tensor, weights: Tensor) -> Tensor:
    counts = torch.bincount(bins.flatten(), weights[:, None].expand_as(bins).flatten(), _BINS**3)
    return counts / counts.sum()


def _cluster(points: Tensor, weights: Tensor, count: int) -> Tensor:
    """Weighted k-means. Each first centre is the point that those before it serve worst, so nothing is random."""
    centres = (weights @ points / weights.sum())[None]
    for _ in range(count - 1):
        worst_served = (weights * torch.cdist(points, centres).amin(1).square()).argmax()
        centres = torch.cat([centres, points[worst_served, None]])
    for _ in range(15):
        members = one_hot(torch.cdist(points, centres).argmin(1), count).T * weights
        centres = members @ points / members.sum(1, keepdim=True).clamp(min=1e-12)
    return centres
