"""What a recipe leaves out of a cached example. The draw's own numbers decide, so it is alike in every trial."""

from trainable.config import Recipe
from trainable.data.order import Draw
from trainable.models.families import Tensors
from trainable.registry.families import Family


def after_dropout(image: Tensors, draw: Draw, recipe: Recipe, family: Family) -> tuple[Tensors, str]:
    """Returns the encoded image, which is changed in place, and the caption, as this recipe trains on them."""
    caption = draw.example.caption
    if draw.caption_dropout < recipe.caption_dropout:
        caption = ""

    if "conditioning_dropout_prob" in family.keys:
        # Three cases each have this chance, in turn: no caption, neither, and no source (Brooks et al. 2023).
        chance = recipe.conditioning_dropout_prob
        if draw.dropout < 2 * chance:
            caption = ""
        if chance <= draw.dropout < 3 * chance:
            image["source"] *= 0

    if "reference" in image:
        if draw.dropout < recipe.image_dropout:
            image["reference"] *= 0
        if draw.dropout < recipe.image_dropout / 2:  # guidance steers away from what it draws with neither
            caption = ""

    if not recipe.masked_loss:
        image.pop("mask", None)
    return image, caption
