"""Finding the subject in a set of photos, with no labels.

A background runs out to the edges of its photos, and a subject seldom does. So a patch belongs to the subject as far as
it is unlike the patches along the edges of all the photos, and as far as DINOv2 attends to it, which saves a subject
that the edge cuts off. Then each patch takes the vote of those that look like it, in any photo. That drops a prop which
only one photo shows.
"""

from collections.abc import Sequence
from itertools import permutations
from statistics import median

import torch
from PIL import Image, ImageEnhance
from torch import Tensor

from trainable.evaluation.features import Features, best_matches, meanings
from trainable.models.families.stages import pixels

_NEAREST_EDGE_PATCHES = 0.05  # the fraction of them that a patch is compared with
_VOTE_TEMPERATURE = 0.1
# How well one photo's subject is matched in another. Real subjects had 0.59 to 0.92, and mixed ones 0.19 to 0.47.
_SURELY_THE_SAME, _PERHAPS_THE_SAME = 0.7, 0.52
_SHADE = 0.2  # of the brightness, for what isn't the subject


def find_subject(photos: Sequence[Features]) -> list[Tensor]:
    """For each photo, a weight for each of its patches: 0 outside the subject, and most where it is surest."""
    patches = [meanings(photo) for photo in photos]
    edges = torch.cat([own[_is_on_an_edge(photo.grid)] for own, photo in zip(patches, photos, strict=True)])
    nearest = max(2, round(_NEAREST_EDGE_PATCHES * len(edges)))
    unlike_the_edges = [-(own @ edges.T).topk(nearest).values.mean(1) for own in patches]

    voters, votes = torch.cat(patches), torch.cat([_standardised(values) for values in unlike_the_edges])
    votes += torch.cat([_standardised(photo.attention) for photo in photos])
    return [_above_the_rest(torch.softmax(own @ voters.T / _VOTE_TEMPERATURE, dim=1) @ votes) for own in patches]


def weights_of_a_mask(mask: Image.Image, grid: tuple[int, int]) -> Tensor:
    """How much of each patch a user's mask covers."""
    return (pixels(mask.convert("F").resize(grid, Image.Resampling.BOX)).flatten() + 1) / 2


def show_one_subject(photos: Sequence[Features], weights: Sequence[Tensor]) -> bool:
    """Whether the same thing stands in all the photos. If not, what they share is a style."""
    of_subjects, of_backgrounds = [], []
    for one, other in permutations(range(len(photos)), 2):
        [matches] = best_matches(photos[one], photos[other], depths=[-1])
        of_subjects.append(float(matches @ weights[one] / weights[one].sum()))
        of_backgrounds.append(float(matches[weights[one] == 0].mean().nan_to_num()))
    if not of_subjects:
        return True
    subjects, backgrounds = median(of_subjects), median(of_backgrounds)
    return subjects >= _SURELY_THE_SAME or subjects > max(_PERHAPS_THE_SAME, backgrounds)


def highlighted(photo: Image.Image, weights: Tensor) -> Image.Image:
    """The photo with all but its subject in shade. `weights` is a grid of its patches."""
    brightness = (2 * weights / weights.max()).clamp(max=1)
    mask = Image.fromarray((255 * brightness).byte().numpy()).resize(photo.size, Image.Resampling.BILINEAR)
    return Image.composite(photo, ImageEnhance.Brightness(photo).enhance(_SHADE), mask)


def _is_on_an_edge(grid: tuple[int, int]) -> Tensor:
    is_on_an_edge = torch.ones(grid[1], grid[0], dtype=torch.bool)
    is_on_an_edge[1:-1, 1:-1] = False
    return is_on_an_edge.flatten()


def _standardised(values: Tensor) -> Tensor:
    return (values - values.mean()) / values.std().clamp(min=1e-6)


def _above_the_rest(scores: Tensor) -> Tensor:
    """How far each score is above the threshold that best parts high from low (Ridler and Calvard 1978)."""
    threshold = scores.mean()
    for _ in range(10):
        threshold = (scores[scores > threshold].mean() + scores[scores <= threshold].mean()) / 2
    weights = (scores - threshold).nan_to_num().clamp(min=0)
    return weights if weights.any() else torch.ones_like(weights)  # nothing stands out of a blank photo
