"""`train.background`: teaching an adapter the photos' subject, and nothing of what is around it.

Outside the subject, the right answer is taken to be the base model's, so the adapter gains nothing by learning the
photos' setting. Tinting that setting at random also keeps it from learning the subject's colours relative to those.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from trainable.cache.encodings import Row
from trainable.config import Recipe
from trainable.data.dataset import Dataset
from trainable.data.example import Example
from trainable.data.order import Draw, seed_of
from trainable.evaluation.features import Encoder
from trainable.evaluation.likeness import MAX_MATCHED, Kind, PhotoSet
from trainable.evaluation.samples import photos
from trainable.evaluation.subject import weights_of_a_mask
from trainable.models.model import IS_SUBJECT
from trainable.training.setup import SubjectFinder

SubjectMasks = dict[Example, Tensor]  # for each photo, a grid that is 1 on its subject and 0 around it

_USERS_MASK_GRID = (64, 64)
_EDGE = 0.4  # under a half, since a part of the subject that is left out is never learned
_TINTED_SHARE = 0.7  # of the examples
_TINT = 0.7  # the spread of what is added to each channel of a latent, whose own spread is about 1


def find_subject_masks(
    data: Dataset, finder: SubjectFinder, device: torch.device, heartbeat: Callable[[], None]
) -> SubjectMasks:
    """Where the subject is in each training photo: by its user's mask, or as the judge finds it.

    A clip gets none, since its subject moves, and nor do the photos of a style, which is in all of a picture.
    """
    encoder, masks = Encoder(finder.likeness_model, device, data.resolution), {}
    for examples in data.by_subject.values():
        stills = [example for example in examples if not example.frame_numbers]
        kind: Kind | None = "subject" if finder.likeness_of == "face" else finder.likeness_of
        groups = math.ceil(len(stills) / MAX_MATCHED)  # each photo is compared with all the others of its group
        for group in (stills[first::groups] for first in range(groups)):
            own_masks = [each.subject_mask.picture().image if each.subject_mask else None for each in group]
            found = PhotoSet(encoder, photos(group), kind, own_masks)
            kind = found.kind
            if kind == "style":
                break
            for example, own, features, weights in zip(group, own_masks, found.features, found.weights, strict=True):
                across, down = _USERS_MASK_GRID if own else features.grid
                cover = weights_of_a_mask(own, (across, down)) if own else (weights > 0).float()
                masks[example] = cover.view(down, across)
            heartbeat()
    return masks


def with_its_subject_marked(row: Row, draw: Draw, masks: SubjectMasks, recipe: Recipe) -> Row:
    """An example with the place of its subject, if that is known, and with the rest tinted if the recipe says so."""
    if draw.example not in masks:
        return row
    clean, mask = row.tensors["clean"], masks[draw.example]
    if draw.flip:
        mask = mask.flip(-1)
    sides = clean.shape[-2:]
    is_subject = interpolate(mask[None, None], sides, mode="bilinear") > _EDGE
    is_subject = is_subject.view(*[1] * (clean.ndim - 2), *sides)

    generator = torch.Generator().manual_seed(seed_of(draw.noise_seed))
    if recipe.background == "tinted" and torch.rand((), generator=generator) < _TINTED_SHARE:
        tint = _TINT * torch.randn(len(clean), *[1] * (clean.ndim - 1), generator=generator)
        clean = torch.where(is_subject, clean, clean + tint)
    return row._replace(tensors=row.tensors | {"clean": clean, IS_SUBJECT: is_subject})
