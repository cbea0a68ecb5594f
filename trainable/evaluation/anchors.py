"""Placing a picture between two sets of others, by the patches that one set has and the other lacks."""

from collections.abc import Sequence

import torch
from torch import Tensor

from trainable.evaluation.features import Features, best_matches

_MOST_WANTED = 8  # pictures, since matching patches is slow
_SIMILAR_COLOURS = 0.15  # the distance at which two patches' colours match by about a third


class Anchors:
    """A scale from 0, for the `unwanted` pictures, to 1 for the `wanted` ones, of which there are two at least.

    Each patch of a wanted picture counts by how much better the other wanted ones match it than the unwanted do.
    Patches are matched at these depths of the encoder, and if `by_colour`, by their mean colour too.
    """

    def __init__(
        self, wanted: Sequence[Features], unwanted: Sequence[Features], depths: Sequence[int], by_colour: bool
    ) -> None:
        self.wanted, self.depths, self.by_colour = wanted[:_MOST_WANTED], depths, by_colour
        self.in_unwanted = torch.stack([self._matches(picture) for picture in unwanted]).mean(0)
        in_all_wanted = torch.stack([self._matches(picture) for picture in self.wanted]).sum(0)
        in_fellows = (in_all_wanted - 1) / (len(self.wanted) - 1)  # a patch matches itself by 1
        self.weights = (in_fellows - self.in_unwanted).clamp(min=1e-9)
        self.gap = self._lead(in_fellows)
        # The share of what the wanted pictures have in common that the unwanted lack.
        self.contrast = self.gap / float((in_fellows * self.weights).sum() / self.weights.sum())

    def position(self, picture: Features) -> float:
        """Where the picture lies on the scale. It may lie beyond either end."""
        return self._lead(self._matches(picture)) / max(self.gap, 1e-6)

    def _matches(self, picture: Features) -> Tensor:
        matches = torch.cat([best_matches(own, picture, self.depths) for own in self.wanted], dim=1)
        if not self.by_colour:
            return matches
        colours = torch.cat([own.colours.mean(1) for own in self.wanted])
        distances = torch.cdist(colours, picture.colours.mean(1)).amin(1)
        return torch.cat([matches, torch.exp(-distances / _SIMILAR_COLOURS)[None]])

    def _lead(self, matches: Tensor) -> float:
        return float(((matches - self.in_unwanted) * self.weights).sum() / self.weights.sum())
