"""`train.background`: teaching an adapter the photos' subject, and nothing of what is around it.

Outside the subject, the right answer is taken to be the base model's, so the adapter gains nothing by learning the
photos' setting. Tinting that setting at random also keeps it from learning the subject's colours relative to those.
"""

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from trainable.cache.encodings import Row
from trainable.config import Recipe
from trainable.data.order import Draw, seed_of
from trainable.evaluation.photo_review import PhotoReview
from trainable.evaluation.subject import weights_of_a_mask
from trainable.models.model import IS_SUBJECT

SubjectMasks = dict[str, Tensor]  # by each photo's content, a grid that is 1 on its subject and 0 around it

_USERS_MASK_GRID = (64, 64)
_EDGE = 0.4  # under a half, since a part of the subject that is left out is never learned
_TINTED_SHARE = 0.7  # of the examples
_TINT = 0.7  # the spread of what is added to each channel of a latent, whose own spread is about 1


def subject_masks_of(review: PhotoReview) -> SubjectMasks:
    """Where the subject is in each training photo: by its user's mask, or as the judge found it.

    A clip gets none, since its subject moves, and nor do the photos of a style, which is in all of a picture.
    """
    masks = {}
    for example in review.data.training:
        if example.frame_numbers or example.content not in review.subject_weights:
            continue
        masks[example.content] = (review.subject_weights[example.content] > 0).float()
        if example.subject_mask:
            cover = weights_of_a_mask(example.subject_mask.picture().image, _USERS_MASK_GRID)
            masks[example.content] = cover.view(_USERS_MASK_GRID)
    return masks


def with_its_subject_marked(row: Row, draw: Draw, masks: SubjectMasks, recipe: Recipe) -> Row:
    """An example with the place of its subject, if that is known, and with the rest tinted if the recipe says so."""
    if draw.example.content not in masks:
        return row
    clean, mask = row.tensors["clean"], masks[draw.example.content]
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
