"""What example number n is. It follows from the seed and n alone, which pairs the trials and makes resume exact."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from trainable.data.example import Example
from trainable.data.tags import TagShuffle

TRAINING, PRIOR, VALIDATION, PICTURES, HEATS = range(5)  # independent random streams
_FOR_AN_EXAMPLE, _FOR_AN_EPOCH = 1, 2  # independent parts of each stream

_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2
_BLOCK = 8  # examples of one shape in a row, so that most batches need a single forward pass


@dataclass(frozen=True)
class Draw:
    """An example, with the noise and the flip that it is trained or scored with."""

    example: Example
    level: float
    noise_seed: int
    flip: bool = False
    # These are uniform from 0 to 1. A recipe drops something if its probability of doing so is over the number.
    dropout: float = 1.0  # for the source or the reference image
    caption_dropout: float = 1.0


def seed_of(*numbers: int) -> int:
    """Mixes some numbers into one 32-bit seed."""
    return int(np.random.SeedSequence(numbers).generate_state(1)[0])


class Order:
    """The endless, seeded sequence of examples that a trial trains on."""

    def __init__(
        self, examples: list[Example], seed: int, stream: int, flips: bool, tags: TagShuffle | None = None
    ) -> None:
        self.examples = examples
        self.seed = seed
        self.stream = stream
        self.flips = flips
        self.tags = tags
        self._first_level = seed_of(seed, stream) / 2**32
        # An epoch holds each example's index as often as that is repeated.
        self._indices = np.repeat(np.arange(len(examples)), [example.repeats for example in examples])
        self._shuffled_epoch: int | None = None
        self._shuffled = self._indices

    def draw(self, n: int) -> Draw:
        example = self._example(n)
        # Golden-ratio steps cover the noise levels evenly over any stretch, which steadies small batches.
        level = (self._first_level + n * _GOLDEN_RATIO) % 1

        # Stored sweeps depend on the order of these calls. The flip is drawn even where it is off.
        random = np.random.default_rng([self.seed, self.stream, _FOR_AN_EXAMPLE, n])
        noise_seed = int(random.integers(2**32))
        flip = random.random() < 0.5
        dropout, caption_dropout = random.random(2).tolist()
        if self.tags:
            tag_order = int(random.integers(self.tags.orders))
            example = replace(example, caption=self.tags.caption(example, tag_order))
        return Draw(example, level, noise_seed, self.flips and flip, dropout, caption_dropout)

    def _example(self, n: int) -> Example:
        epoch, position = divmod(n, len(self._indices))
        if epoch != self._shuffled_epoch:
            self._shuffled = self._shuffle(epoch)
            self._shuffled_epoch = epoch
        return self.examples[self._shuffled[position]]

    def _shuffle(self, epoch: int) -> np.ndarray:
        """Shuffles an epoch's indices, cuts them into blocks of one shape, and shuffles the blocks."""
        random = np.random.default_rng([self.seed, self.stream, _FOR_AN_EPOCH, epoch])
        by_shape: dict[tuple[int, ...], list[int]] = defaultdict(list)
        for index in random.permutation(self._indices):
            by_shape[self.examples[index].shape].append(index)
        blocks = []
        for indices in by_shape.values():
            blocks += [indices[start : start + _BLOCK] for start in range(0, len(indices), _BLOCK)]
        return np.concatenate([blocks[number] for number in random.permutation(len(blocks))])
