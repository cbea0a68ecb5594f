"""Which images are held out. Neither a copy of one nor a near-duplicate, such as a burst's next shot, is trained on."""

from collections.abc import Collection, Iterable, Mapping

import numpy as np

from trainable.errors import InputError

MIN_HELD_OUT = 3  # that can show one recipe to be clearly better than another
DEFAULT_MAX_HELD_OUT = 16

_NEAR = 0.95  # the correlation of two thumbnails
_CANDIDATES = 20  # for each that is wanted


def enough_to_hold_out(images: int) -> int | None:
    """A count that a verdict can rest on, or None if it would take over a third of the images."""
    return max(MIN_HELD_OUT, min(4, images // 4), _a_tenth(images)) if images >= 3 * MIN_HELD_OUT else None


def _a_tenth(images: int) -> int:
    return min(max(1, round(images / 10)), DEFAULT_MAX_HELD_OUT)


class Lookalikes:
    """Images are known here by the digest of their pixels. One with no thumbnail looks like no other."""

    def __init__(self, thumbnails: Mapping[str, np.ndarray], among: Iterable[str]) -> None:
        self.thumbnails, self.names = thumbnails, [name for name in dict.fromkeys(among) if name in thumbnails]
        self.matrix = np.array([thumbnails[name] for name in self.names])

    def of(self, name: str) -> set[str]:
        if name not in self.thumbnails or not self.names:
            return set()
        return {self.names[at] for at in np.flatnonzero(self.matrix @ self.thumbnails[name] > _NEAR)} - {name}

    def of_any(self, names: Collection[str]) -> set[str]:
        return {twin for name in names for twin in self.of(name)} - {*names}


def choose_held_out(shuffled: list[str], wanted: float | str | None, lookalikes: Lookalikes) -> set[str]:
    """Those with the fewest near-duplicates go first, since these can't be trained on."""
    count, lonely, others = _count(len(shuffled), wanted), list[str](), dict[str, set[str]]()
    for name in shuffled[: _CANDIDATES * count]:
        if len(lonely) == count:
            break
        if twins := lookalikes.of(name):
            others[name] = twins
        else:
            lonely.append(name)
    chosen, ranked = dict.fromkeys(lonely), sorted(others, key=lambda name: len(others[name]))
    for name in ranked:  # one from each burst, before a second from any
        if chosen.keys().isdisjoint(others[name]):
            chosen[name] = None
    return set([*chosen | dict.fromkeys(ranked)][:count])


def _count(images: int, wanted: float | str | None) -> int:
    if not isinstance(wanted, float):
        return _a_tenth(images)
    if 0 < wanted < 1:
        return max(1, round(images * wanted))
    if wanted >= 0 and wanted.is_integer():
        return int(wanted)
    raise InputError.at("data.validation", f"{wanted} is neither a share under 1, a count, nor a folder.")
