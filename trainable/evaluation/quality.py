"""Turning measures into chances, and chances into qualities.

Each number here was set on `benchmarks/judge`, where it must serve drawn and real pictures alike.
"""

import math
from collections.abc import Sequence
from statistics import fmean, harmonic_mean
from typing import NamedTuple

from scipy.special import expit

from trainable.messages import Fault, PictureResult, pictures_by_subject


class Threshold(NamedTuple):
    """A soft one: the chance is a half at `middle`, and three quarters about one `width` above that."""

    middle: float
    width: float

    def chance(self, value: float) -> float:
        """The chance that a picture with this value passes."""
        return float(expit((value - self.middle) / self.width))


class Check(NamedTuple):
    """One thing that a picture must get right."""

    chance: float
    fault: Fault  # if it doesn't


# Of the likeness gained, from the base model's 0 to the photos' own 1.
LIKENESS = Threshold(0.4, 0.12)
ENLARGED_LIKENESS = Threshold(0.1, 0.15)  # each patch of a tiny picture holds some background, so few gain much
FACE_LIKENESS = Threshold(0.65, 0.08)
FOLLOWING = Threshold(0.4, 0.06)  # of the position between the anchors

LIKELY = 0.5  # the chance under which a picture is said to have a fault

_COLOUR_TOLERANCE = 0.33  # of the base model's error


def chance_of_colours(error: float) -> float:
    """The chance that colours pass, given their error as a share of the base model's."""
    return math.exp(-((error / _COLOUR_TOLERANCE) ** 2))


def chance_of_all(checks: Sequence[Check]) -> float:
    """The chance that a picture passes every one of these."""
    return math.prod(check.chance for check in checks)


def beyond_luck(chance: float, luck: float) -> float:
    """A chance on the scale that runs from 0 at `luck` to 1 at certainty.

    It isn't clipped at 0: pictures like the base model's would then seem to be better than those on average.
    """
    return (chance - luck) / (1 - luck) if luck < 1 else 0.0


def qualities_of(pictures: list[PictureResult]) -> list[float]:
    """Each picture's chance, scaled so that success in one thing doesn't make up for failure in another.

    The pictures of each subject come out at the harmonic mean of all the subjects' means, which is near the lowest.
    A picture that should have no subject is worth as much as those that should: the base model keeps it out too.
    With one subject that every prompt names, nothing changes.
    """
    by_subject = pictures_by_subject(pictures)
    if not by_subject:
        return [picture.chance for picture in pictures]
    means = {subject: fmean(picture.chance for picture in its) for subject, its in by_subject.items()}
    overall = harmonic_mean(list(means.values()))

    def scale_of(subjects: list[str]) -> float:
        if not subjects:
            return overall
        if len(subjects) > 1:
            return 1.0
        mean = means[subjects[0]]
        return overall / mean if mean else 0.0

    return [picture.chance * scale_of(picture.subjects) for picture in pictures]
