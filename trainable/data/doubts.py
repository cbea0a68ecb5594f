"""Doubts about single photos, and what a user is told to do about each kind. None keeps a photo out of training."""

from collections import Counter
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


class Doubt(NamedTuple):
    """One thing that may be wrong with a photo."""

    kind: DoubtKind
    text: str  # to stand under the photo


STRAY = Doubt("stray", "may show something else")


def doubt_warnings(doubts_by_name: Mapping[str, Sequence[Doubt]]) -> Iterator[str]:
    """A warning for each kind of doubt, with the first few photos that it is about."""
    for kind, warning in _WARNINGS.items():
        names = [
            f"{name} ({doubt.text})" if kind in ("small", "duplicate") else name
            for name, doubts in sorted(doubts_by_name.items())
            for doubt in doubts
            if doubt.kind == kind
        ]
        if names:
            yield warning.format(first_few(names))


def short_names(paths: Iterable[str]) -> dict[str, str]:
    """For each file, its name, with no more of its path than tells it from the others."""
    unnamed = {path: Path(path).parts for path in paths}
    names: dict[str, str] = {}
    for length in range(1, 1 + max(map(len, unnamed.values()), default=0)):
        endings = Counter(parts[-length:] for parts in unnamed.values())
        names |= {path: str(Path(*parts[-length:])) for path, parts in unnamed.items()}
        unnamed = {path: parts for path, parts in unnamed.items() if endings[parts[-length:]] > 1}
    return names
