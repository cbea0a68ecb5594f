"""How many images are held out, and which. Each is known here by the digest of its pixels, which its copies share."""

from collections.abc import Collection, Iterable, Mapping

import numpy as np

from trainable.errors import InputError

MIN_HELD_OUT = 3  # that can show one recipe to be clearly better than another
DEFAULT_MAX_HELD_OUT = 16

_NEAR_DUPLICATE = 0.95  # the correlation of two thumbnails
_CANDIDATES_FOR_EACH = 20  # so that the time stays linear in a large set


def enough_to_hold_out(images: int) -> int | None:
    """A count that a verdict can rest on, or None if it would take over a third of the images."""
    if images < 3 * MIN_HELD_OUT:
        return None
    a_quarter_up_to_four = min(4, images // 4)
    return max(MIN_HELD_OUT, a_quarter_up_to_four, _default_count(images))


class Lookalikes:
    """Finds the near-duplicates of an image, such as a burst's next shot. An image with no thumbnail has none."""

    def __init__(self, thumbnails: Mapping[str, np.ndarray], among: Iterable[str]) -> None:
        self._thumbnails = thumbnails
        self._images = [image for image in dict.fromkeys(among) if image in thumbnails]
        self._matrix = np.array([thumbnails[image] for image in self._images])

    def of(self, image: str) -> set[str]:
        if image not in self._thumbnails or not self._images:
            return set()
        correlations = self._matrix @ self._thumbnails[image]
        return {self._images[index] for index in np.flatnonzero(correlations > _NEAR_DUPLICATE)} - {image}

    def of_any(self, images: Collection[str]) -> set[str]:
        """The other images that are near-duplicates of one of these."""
        return {lookalike for image in images for lookalike in self.of(image)} - set(images)


def choose_held_out(shuffled: list[str], wanted: float | str | None, lookalikes: Lookalikes) -> set[str]:
    """Chooses as many images as `data.validation` asks for.

    The near-duplicates of a held-out image can't be trained on, so the images with the fewest go first.
    """
    count = _count_to_hold_out(len(shuffled), wanted)
    chosen: list[str] = []
    in_bursts: dict[str, set[str]] = {}  # each with its near-duplicates
    for image in shuffled[: _CANDIDATES_FOR_EACH * count]:
        if len(chosen) == count:
            break
        if near_duplicates := lookalikes.of(image):
            in_bursts[image] = near_duplicates
        else:
            chosen.append(image)

    # One is taken from each burst, before a second from any.
    second_choices = []
    for image in sorted(in_bursts, key=lambda image: len(in_bursts[image])):
        if in_bursts[image].isdisjoint(chosen):
            chosen.append(image)
        else:
            second_choices.append(image)
    in_order_of_choice = chosen + second_choices
    return set(in_order_of_choice[:count])


def _count_to_hold_out(images: int, wanted: float | str | None) -> int:
    if not isinstance(wanted, float):
        return _default_count(images)
    if 0 < wanted < 1:
        return max(1, round(images * wanted))
    if wanted >= 0 and wanted.is_integer():
        return int(wanted)
    raise InputError.at("data.validation", f"{wanted} is neither a share under 1, a count, nor a folder.")


def _default_count(images: int) -> int:
    a_tenth = max(1, round(images / 10))
    return min(a_tenth, DEFAULT_MAX_HELD_OUT)
