"""What a running sweep shows: a live table in a terminal, and one plain line an event in a log."""

import time
from dataclasses import replace
from datetime import timedelta
from statistics import fmean
from typing import Any, Self

from rich import box
from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from search.findings import describe
from search.records import UNFINISHED, Record, Results
from search.space import shown

_COLOURS = {"running": "cyan", "completed": "green", "pruned": "dim", "interrupted": "yellow"}  # else red
_SHORT_NAMES = {"learning_rate": "rate", "batch_size": "batch", "lora_rank": "rank", "lora_alpha": "alpha"}


def plain_console() -> Console:
    """Users' text is never read as markup, and a log's lines aren't folded."""
    console = Console(markup=False, highlight=False, emoji=False)
    console.soft_wrap = True
    return console


def by_standing(results: Results) -> list[Record]:
    return sorted(results.records.values(), key=lambda record: (record.score is None, record.score or 0, record.trial))


def leaderboard(results: Results, records: list[Record], images_seen: dict[int, int] | None = None) -> Table:
    keys = results.varied_keys
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)
    for title in ("trial", "status", "score", "images", "secs", *(_SHORT_NAMES.get(key, key) for key in keys)):
        table.add_column(title, justify="left" if title == "status" else "right", overflow="fold")
    for record in records:
        role = "*" if record.trial == 0 else f" ({record.repeat_of})" if record.repeat_of is not None else ""
        cells: list[str | Text] = [
            f"{record.trial}{role}",
            Text(record.status, _COLOURS.get(record.status, "red")),
            "" if record.score is None else f"{record.score:.4f}",
            f"{max(record.images_seen, (images_seen or {}).get(record.trial, 0)):,}",
            f"{record.seconds:.0f}",
            *(shown(getattr(record.recipe, key)) for key in keys),
        ]
        table.add_row(*(Text(cell) if isinstance(cell, str) else cell for cell in cells))
    table.caption, table.caption_justify = "* the baseline. The base model scores 1.0, and lower is better.", "left"
    return table


class Display:
    def __init__(self, results: Results) -> None:
        self.results, self.console = results, plain_console()
        self.images_seen: dict[int, int] = {}
        self.statuses: dict[int, str] = {}
        self.started = time.monotonic()
        self.live = Live(console=self.console, get_renderable=self._screen, refresh_per_second=2, transient=True)

    def __enter__(self) -> Self:
        if self.console.is_terminal:
            self.live.start()
        return self

    def __exit__(self, *_: Any) -> None:
        self.live.stop()

    def say(self, line: str) -> None:
        self.console.print(line)

    def opening(self, changes: list[str]) -> None:
        if ended := sum(record.status not in UNFINISHED for record in self.results.records.values()):
            self.say(f"Carrying on from {ended} finished trial{'s' * (ended > 1)}.")
        for change in changes:
            self.say(f"Changed: {change}")

    def loaded(self, encoded: int) -> None:
        self.say(f"Encoded {encoded:,} images and prompts." if encoded else "Everything was encoded already.")

    def advance(self, images_seen: dict[int, int]) -> None:
        self.images_seen = images_seen

    def changed(self, record: Record) -> None:
        starts = record.status == "running" and self.statuses.get(record.trial) != "running"
        self.statuses[record.trial] = record.status
        if starts:
            repeat = f" as a repeat of trial {record.repeat_of} on another seed" if record.repeat_of is not None else ""
            event = f"{'resumed' if record.images_seen else 'started'}{repeat}: {describe(self.results, record)}"
        else:
            score = "" if record.score is None else f", score {record.score:.4f}"
            event = f"{record.status} at {record.images_seen:,} images{score}. {record.reason}"
        # The table shows the routine events.
        if not self.console.is_terminal or record.status not in ("running", "completed", "pruned"):
            self.say(f"[{_clock(time.monotonic() - self.started)}] trial {record.trial} {event}".rstrip())

    def _screen(self) -> Group:
        results = replace(self.results, records=self.results.records.copy())  # this runs in a thread
        records = by_standing(results)
        running = [record for record in records if record.status == "running"]
        ended = [record for record in records if record.status not in UNFINISHED]
        search = results.search
        planned = max(len(records), results.manifest.planned_trials + search.confirm * search.confirm_seeds)
        line = f"{len(ended)} of {planned} trials ended, {_clock(time.monotonic() - self.started)} so far"
        if (left := self._seconds_left(running, ended, planned)) is not None:
            line += f", about {_clock(left)} left"
        running_first = running + [record for record in records if record.status != "running"]
        table = leaderboard(results, running_first[: max(5, self.console.height - 8)], self.images_seen)
        return Group(table, Text(line, "bold")) if records else Group(Text(line, "bold"))

    def _seconds_left(self, running: list[Record], ended: list[Record], planned: int) -> float | None:
        timed = [record for record in running + ended if record.images_seen]
        if not timed or not running:
            return None
        per_image = sum(record.seconds for record in timed) / sum(record.images_seen for record in timed)
        most = self.results.manifest.budget.max_images
        typical = fmean(record.images_seen for record in ended) if ended else most
        seen = [max(record.images_seen, self.images_seen.get(record.trial, 0)) for record in running]
        images = (planned - len(ended) - len(running)) * typical + sum(
            (typical if each < typical else most) - each for each in seen
        )
        return per_image * images / len(running)


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
