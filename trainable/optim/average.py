"""`ema_decay`: a moving average of the trained weights, which is scored and saved in their place."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from diffusers.training_utils import EMAModel
from torch import nn


class MovingAverage:
    """The moving average of some weights. With no decay, it keeps nothing and does nothing."""

    def __init__(self, weights: Iterable[nn.Parameter], decay: float | None) -> None:
        self.weights = list(weights) if decay else []
        self.ema = EMAModel(self.weights, decay or 0.0, foreach=bool(decay))

    def update(self) -> None:
        self.ema.step(self.weights)

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """Inside it, the weights hold their average."""
        self.ema.store(self.weights)
        self.ema.copy_to(self.weights)
        try:
            yield
        finally:
            self.ema.restore(self.weights)
