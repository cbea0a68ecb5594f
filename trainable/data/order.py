"""What example number n is. It follows from the seed and n alone, which pairs the trials and makes resume exact."""

import math
from dataclasses import dataclass, replace

import numpy as np

from trainable.data.example import Example
from trainable.data.tags import TagShuffle

_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2
_BLOCK = 8  # examples of one size in a row, so that most batches need a single forward pass

TRAINING, PRIOR, VALIDATION, PICTURES, HEATS = range(5)  # independent random streams


@dataclass(frozen=True)
class Draw:
    """An example, with the noise and the flip that it is trained or scored with."""

    example: Example
    level: float
    noise_seed: int
    flip: bool = False
    # A probability of dropping the source or reference image, or the caption, does so if it is over this.
    dropout: float = 1.0
    caption_dropout: float = 1.0


def seed_of(*numbers: int) -> int:
    return int(np.random.SeedSequence(numbers).generate_state(1)[0])


class Order:
    """The endless, seeded sequence of examples that a trial trains on."""

    def __init__(
        self, examples: list[Example], seed: int, stream: int, flips: bool, tags: TagShuffle | None = None
    ) -> None:
        self.examples, self.seed, self.stream, self.flips, self.tags = examples, seed, stream, flips, tags
        self.pool = np.repeat(np.arange(len(examples)), [example.repeats for example in examples])
        self.first_level = seed_of(seed, stream) / 2**32
        self.epoch, self.shuffled = -1, self.pool

    def draw(self, n: int) -> Draw:
        epoch, position = divmod(n, len(self.pool))
        if epoch != self.epoch:
            self.epoch, self.shuffled = epoch, self._shuffle(epoch)
        random = np.random.default_rng([self.seed, self.stream, 1, n])
        # Golden-ratio steps cover the noise levels evenly over any stretch, which steadies small batches.
        level = (self.first_level + n * _GOLDEN_RATIO) % 1
        noise_seed, flip, dropouts = int(random.integers(2**32)), random.random() < 0.5, random.random(2).tolist()
        example = self.examples[self.shuffled[position]]
        if self.tags:
            example = replace(example, caption=self.tags.caption(example, int(random.integers(self.tags.orders))))
        return Draw(example, level, noise_seed, self.flips and flip, *dropouts)

    def _shuffle(self, epoch: int) -> np.ndarray:
        random = np.random.default_rng([self.seed, self.stream, 2, epoch])
        buckets: dict[tuple[int, ...], list[int]] = {}
        for index in random.permutation(self.pool):
            buckets.setdefault(self.examples[index].shape, []).append(index)
        blocks = [same[start : start + _BLOCK] for same in buckets.values() for start in range(0, len(same), _BLOCK)]
        return np.concatenate([blocks[index] for index in random.permutation(len(blocks))])
