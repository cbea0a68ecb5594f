"""Lists, counts, times and sizes, as messages say them."""

from collections.abc import Iterable, Sequence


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
