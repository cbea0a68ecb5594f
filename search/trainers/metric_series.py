"""What every kind of training log needs: finding a metric by its name, and dropping what a resumed run replaced."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

_ANOTHER_MEASURE = re.compile(r"(^|_)(val(id(ation)?)?|eval(uation)?|test|min|max)(_|$|loss)")
_SHUFFLED_SHARE = 1 / 5  # if more of a log's rows than this go back, it is in no order


class MetricNames(NamedTuple):
    """The names that logs have for one metric, as `column_name` spells them."""

    usual: tuple[str, ...]  # the best first
    parts: tuple[str, ...]  # that any other name for it has

    def likely_among(self, names: Sequence[str]) -> list[str]:
        """Returns the best usual name that is there, or else all that have the parts and aren't of another measure."""
        for name in self.usual:
            if name in names:
                return [name]
        with_the_parts = [name for name in names if all(part in name for part in self.parts)]
        return [name for name in with_the_parts if not _ANOTHER_MEASURE.search(name)]


LOSS = MetricNames(
    usual=(
        "loss",
        "train_loss",
        "training_loss",
        "step_loss",
        "loss_current",  # sd-scripts and musubi-tuner
        "loss_loss",  # ai-toolkit
        "loss_train_step",  # OneTrainer
        "loss_train",
        "train_loss_step",
    ),
    parts=("loss",),
)
GRAD_NORM = MetricNames(usual=("grad_norm",), parts=("grad", "norm"))


def without_abandoned_runs(logged: list[tuple[int, float]]) -> dict[int, float]:
    """Returns each step's value, given the steps and values in the order of the log.

    Where the steps go back, a run was resumed, and what the earlier one logged past that step never counted.
    """
    moves = max(0, len(logged) - 1)
    moves_back = sum(later < earlier for (earlier, _), (later, _) in pairwise(logged))
    if moves_back > moves / 2:  # the newest row is at the top
        return without_abandoned_runs(logged[::-1])
    if moves_back > max(1, moves * _SHUFFLED_SHARE):
        return dict(logged)

    kept: list[tuple[int, float]] = []
    for step, value in logged:
        while kept and kept[-1][0] >= step:
            kept.pop()
        kept.append((step, value))
    return dict(kept)
