"""Fetching a sweep's models to this machine before any worker starts, with a line that shows how far that has come."""

import time
from collections.abc import Callable, Sequence

from trainable.models.downloads import Download
from trainable.phrases import duration, size_of

_BAR_WIDTH = 20
_SECONDS_BETWEEN_LINES = 15
_SECONDS_TO_KNOW_THE_SPEED = 10


def fetch_models(downloads: Sequence[Download], show: Callable[[str], None]) -> None:
    """Fetches whatever this machine lacks. `show` is given the progress bar anew whenever bytes arrive."""
    total, done, started = sum(download.missing_bytes() for download in downloads), 0, time.monotonic()

    def arrived(count: int) -> None:
        nonlocal done
        done += count
        if done > 0:
            share, seconds = min(1, done / total), time.monotonic() - started
            bar = ("#" * int(share * _BAR_WIDTH)).ljust(_BAR_WIDTH, "-")
            can_tell = share < 1 and seconds > _SECONDS_TO_KNOW_THE_SPEED
            left = f", about {duration(seconds / share - seconds)} left" if can_tell else ""
            show(f"Downloading [{bar}] {size_of(done)} of {size_of(total)}{left}")

    for download in downloads:
        download.fetch(arrived)


def now_and_then(say: Callable[[str], None]) -> Callable[[str], None]:
    """A way to show progress in a log, where a line can't be redrawn."""
    next_time = 0.0

    def show(line: str) -> None:
        nonlocal next_time
        if time.monotonic() >= next_time:
            next_time = time.monotonic() + _SECONDS_BETWEEN_LINES
            say(line)

    return show
