"""What a running sweep shows: a live table in a terminal, and one plain line an event in a log."""

import time
from dataclasses import replace
from datetime import timedelta
from typing import Any, Self

from rich.console import Group
from rich.live import Live
from rich.text import Text

from search.output.terminal.leaderboard import leaderboard, plain_console
from search.output.value_columns import ValueColumns
from search.output.wording import describe, status_of
from search.runner.fetching import now_and_then
from search.store.records import Record
from search.store.results import Results
from trainable.messages import UNFINISHED
from trainable.phrases import counted, duration


class Display:
    """What the terminal or the log shows while a sweep runs."""

    def __init__(self, results: Results) -> None:
        self.results, self.console = results, plain_console()
        self.images_seen: dict[int, int] = {}
        self.statuses: dict[int, str] = {}
        self.started = time.monotonic()
        self.progress_line = ""  # which a terminal shows until anything else is said
        self._log_progress = now_and_then(self.say)
        self.live = Live(console=self.console, get_renderable=self._screen, refresh_per_second=2, transient=True)

    def __enter__(self) -> Self:
        if self.console.is_terminal:
            self.live.start()
        return self

    def __exit__(self, *_: Any) -> None:
        self.live.stop()

    def say(self, line: str) -> None:
        self.progress_line = ""
        self.console.print(line)

    def show_progress(self, line: str) -> None:
        if self.console.is_terminal:
            self.progress_line = line
        else:
            self._log_progress(line)

    def introduce(self, changes: list[str]) -> None:
        if ended := [record for record in self.results.records.values() if record.status not in UNFINISHED]:
            self.say(f"Carrying on from {counted(len(ended), 'finished trial')}.")
        for change in changes:
            self.say(f"Changed: {change}")

    def changed(self, record: Record) -> None:
        starts = record.status == "running" and self.statuses.get(record.trial) != "running"
        self.statuses[record.trial] = record.status
        if record.source:
            outcome = (
                record.reason if record.value is None else f"Its quality is {record.objective.figure(record.value)}."
            )
            event = f"({describe(self.results, record)}) is {status_of(record)}. {outcome}"
        elif starts:
            repeat = f" as a repeat of trial {record.repeat_of} on another seed" if record.repeat_of is not None else ""
            event = f"{'resumed' if record.images_seen else 'started'}{repeat}: {describe(self.results, record)}"
        else:
            event = f"{record.status} at {record.images_seen:,} images{self._value(record)}. {record.reason}"
        # The table shows the routine events.
        if not self.console.is_terminal or record.status not in ("running", "completed", "pruned"):
            left = f", {text}" if record.status not in UNFINISHED and (text := time_left(self.results)) else ""
            self.say(f"[{_clock(time.monotonic() - self.started)}{left}] trial {record.trial} {event}".rstrip())

    def _value(self, record: Record) -> str:
        if record.best is None or record.value is None:
            return ""
        measure, figure = record.objective.measure, record.objective.figure
        values, latest = record.values, record.evaluations[-1].images
        best = f"{figure(values.get(record.kept_images))}, at {record.kept_images:,}"
        if latest not in values:
            return f", best {measure} {best}"
        earlier = "" if latest == record.kept_images else f" (its best is {best})"
        return f", {measure} {figure(values[latest])}{earlier}"

    def _screen(self) -> Group:
        if self.progress_line:
            return Group(Text(self.progress_line, "bold"))
        results = replace(self.results, records=self.results.records.copy())  # this runs in a thread
        records = results.by_standing
        running = [record for record in records if record.status == "running"]
        line = f"{_count_so_far(results)}, {_clock(time.monotonic() - self.started)} so far"
        if left := time_left(results):
            line += f", {left}"
        running_first = running + [record for record in records if record.status != "running"]
        table = leaderboard(ValueColumns(results), running_first[: max(5, self.console.height - 8)], self.images_seen)
        return Group(table, Text(line, "bold")) if records else Group(Text(line, "bold"))


def _count_so_far(results: Results) -> str:
    records = results.records.values()
    if results.manifest.ranks_files:
        return f"{sum(not record.is_new_to_the_judge for record in records)} of {counted(len(records), 'file')} seen"
    ended, searched = sum(record.status not in UNFINISHED for record in records), results.trials_to_search
    if results.may_search_on:
        return f"{counted(ended, 'trial')} ended"
    return f"{ended} of {max(len(records), searched + results.search.repeats_of(searched))} trials ended"


def time_left(results: Results) -> str | None:
    if (end := results.manifest.expected_end) is None:
        return None
    return f"about {duration(end - time.time())} left" if end > time.time() else "taking longer than expected"


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
