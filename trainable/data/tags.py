"""`data.shuffle_tags`: a caption's tags in other orders, so that none is learned for its place in the list."""

from dataclasses import dataclass
from random import Random
from typing import Self

from trainable.data.example import Example

# Each order is encoded once and cached, so a caption has a fixed few. A large set's photos are each seen few times.
_FEWEST_ORDERS = 2
_MOST_ORDERS = 16
_ORDERS_IN_ALL = 1024


@dataclass(frozen=True)
class TagShuffle:
    """Gives each photo's caption in a number of orders, which follow from the photo's content alone."""

    kept: int  # how many tags stay at the front
    orders: int  # how many each caption has

    @classmethod
    def for_a_set(cls, examples: int, kept: int) -> Self:
        """Chooses the number of orders for a set of so many examples."""
        orders = max(_FEWEST_ORDERS, _ORDERS_IN_ALL // examples)
        return cls(kept, min(orders, _MOST_ORDERS))

    def caption(self, example: Example, order: int) -> str:
        """Gives the example's caption in one of its orders, which are numbered from 0."""
        if not can_be_shuffled(example.caption, self.kept):
            return example.caption
        tags = tags_of(example.caption)
        front, rest = tags[: self.kept], tags[self.kept :]
        Random(f"{example.content} {order}").shuffle(rest)
        return ", ".join(front + rest)

    def captions(self, example: Example) -> list[str]:
        """Gives the example's caption in each of its orders."""
        return [self.caption(example, order) for order in range(self.orders)]


def tags_of(caption: str) -> list[str]:
    """Splits a caption at its commas."""
    return [tag.strip() for tag in caption.split(",") if tag.strip()]


def can_be_shuffled(caption: str, kept: int) -> bool:
    """Whether a caption has two tags or more after those that are kept."""
    return len(tags_of(caption)) > kept + 1
