"""`data.shuffle_tags`: a caption's tags in other orders, so that none is learned for its place in the list."""

from dataclasses import dataclass
from random import Random
from typing import Self

from trainable.data.example import Example

# Each order is encoded once and cached, so a caption has a fixed few. A large set's photos are each seen few times.
_FEWEST_ORDERS, _MOST_ORDERS, _ORDERS_IN_ALL = 2, 16, 1024


@dataclass(frozen=True)
class TagShuffle:
    """Gives each photo's caption in a number of orders, which follow from the photo's content alone."""

    kept: int  # tags, that stay at the front
    orders: int

    @classmethod
    def for_a_set(cls, examples: int, kept: int) -> Self:
        """The shuffle for a set of so many examples."""
        return cls(kept, min(_MOST_ORDERS, max(_FEWEST_ORDERS, _ORDERS_IN_ALL // examples)))

    def caption(self, example: Example, order: int) -> str:
        """The example's caption, in its order of this number."""
        if not can_be_shuffled(example.caption, self.kept):
            return example.caption
        tags = tags_of(example.caption)
        rest = tags[self.kept :]
        Random(f"{example.content} {order}").shuffle(rest)
        return ", ".join([*tags[: self.kept], *rest])

    def captions(self, example: Example) -> list[str]:
        """The example's caption in each of its orders."""
        return [self.caption(example, order) for order in range(self.orders)]


def tags_of(caption: str) -> list[str]:
    """What the commas of a caption part it into."""
    return [tag.strip() for tag in caption.split(",") if tag.strip()]


def can_be_shuffled(caption: str, kept: int) -> bool:
    """Whether a caption has two tags or more after those that are kept."""
    return len(tags_of(caption)) > kept + 1
