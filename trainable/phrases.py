"""Lists, counts, times and sizes, as messages say them."""

import re
from collections.abc import Iterable, Sequence

_PIECE = re.compile(r"[^\W\d_\u2e80-\ud7af]+|\d+|.", re.DOTALL)  # a word, a number, or one sign, such as a Chinese one


def listed(names: Iterable[str], last_word: str = "and") -> str:
    *others, last = names
    return f"{', '.join(others)} {last_word} {last}" if others else last


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def duration(seconds: float) -> str:
    minutes = round(seconds / 60)
    if seconds < 100:
        return f"{max(1, round(seconds))} s"
    return f"{minutes} min" if minutes < 100 else f"{minutes // 60} h {minutes % 60} min"


def size_of(count: float) -> str:
    """So many bytes, in MiB or GiB."""
    return f"{count / 2**30:,.1f} GiB" if count >= 2**27 else f"{max(1, count / 2**20):.0f} MiB"


def first_few(names: Sequence[object], most: int = 5) -> str:
    rest = [f"{len(names) - most:,} more"] if len(names) > most else []
    return listed([*map(str, names[:most]), *rest])


def excerpt(text: str, most: int = 80) -> str:
    """A long text's start and its end, which is often where prompts differ."""
    return text if len(text) <= most else f"{text[: most // 2].rstrip()} … {text[-most // 2 :].lstrip()}"


def without_what_they_share(texts: Sequence[str]) -> list[str]:
    """Different texts, with … in the place of the words that all of them start or end with."""
    if len(texts) < 2:
        return list(texts)
    pieces = [_PIECE.findall(text) for text in texts]
    shortest = min(map(len, pieces))
    start = _shared_pieces(pieces, shortest - 1)
    end = _shared_pieces([own[::-1] for own in pieces], shortest - 1 - start)
    before, after = ("…" if start else ""), ("…" if end else "")
    return [before + "".join(own[start : len(own) - end]).strip() + after for own in pieces]


def _shared_pieces(pieces: Sequence[Sequence[str]], most: int) -> int:
    """How many pieces all the lists start with."""
    count = 0
    while count < most and len({own[count] for own in pieces}) == 1:
        count += 1
    return count
