"""What a recipe leaves out of a cached example. The example's own numbers decide, so it is alike in every trial."""

from trainable.config import Recipe
from trainable.data.order import Draw
from trainable.models.families import Tensors
from trainable.registry.families import Family


def as_trained(image: Tensors, draw: Draw, recipe: Recipe, family: Family) -> tuple[Tensors, str]:
    """Its encoded image, and its caption."""
    has_caption = draw.caption_dropout >= recipe.caption_dropout
    if "conditioning_dropout_prob" in family.keys:  # drop the prompt, both, or the source, each with this probability
        chance = recipe.conditioning_dropout_prob
        has_caption &= draw.dropout >= 2 * chance
        image["source"] *= not chance <= draw.dropout < 3 * chance
    if "reference" in image:
        image["reference"] *= draw.dropout >= recipe.image_dropout
        has_caption &= draw.dropout >= recipe.image_dropout / 2  # guidance steers away from what it draws with neither
    if not recipe.masked_loss:
        image.pop("mask", None)
    return image, draw.example.caption if has_caption else ""
