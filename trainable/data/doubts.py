"""Doubts about single photos, and what a user is told to do about each kind. None keeps a photo out of training."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from trainable.phrases import first_few

DoubtKind = Literal["stray", "blurred", "small", "cropped", "duplicate"]

_WARNINGS: dict[DoubtKind, str] = {
    "stray": "{} may not show your subject. Such a photo is still trained on, so remove it if it doesn't belong.",
    "blurred": "{} may be blurred, which the adapter would learn. Remove any such photo, or use a sharper one.",
    "small": "{} would be enlarged to a blur. Use larger photos, or lower data.resolution.",
    "cropped": "The crop may cut the subject of {}. Set data.aspect_buckets to true, or crop it yourself.",
    "duplicate": "A photo that is there twice counts twice. Remove {}, unless you mean that.",
}
_KINDS_WITH_DETAILS = ("small", "duplicate")  # whose text says more than the warning does


class Doubt(NamedTuple):
    """One thing that may be wrong with a photo."""

    kind: DoubtKind
    text: str  # to stand under the photo


STRAY = Doubt("stray", "may show something else")


def doubt_warnings(doubts_by_name: Mapping[str, Sequence[Doubt]]) -> Iterator[str]:
    """Yields a warning for each kind of doubt, with the first few photos that it is about."""
    photos: dict[DoubtKind, list[str]] = defaultdict(list)
    for name, doubts in sorted(doubts_by_name.items()):
        for kind, text in doubts:
            photos[kind].append(f"{name} ({text})" if kind in _KINDS_WITH_DETAILS else name)
    for kind, warning in _WARNINGS.items():
        if photos[kind]:
            yield warning.format(first_few(photos[kind]))


def short_names(paths: Iterable[str]) -> dict[str, str]:
    """Maps each path to its file's name, with as many of its folders as it takes to tell it from the others."""
    ambiguous = {path: Path(path).parts for path in paths}
    most_parts = max(map(len, ambiguous.values()), default=0)
    names = {}
    for length in range(1, most_parts + 1):
        endings = {path: parts[-length:] for path, parts in ambiguous.items()}
        times_used = Counter(endings.values())
        for path, ending in endings.items():
            names[path] = str(Path(*ending))
            if times_used[ending] == 1:
                del ambiguous[path]
    return names
