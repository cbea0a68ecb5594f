"""The table of trials, as a terminal shows it."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from search.output.wording import KeyColumns, figure, how_far, status_of, value_note
from search.store.records import Record
from search.store.results import Results

_COLOURS = {
    "winner": "bold green",
    "running": "cyan",
    "completed": "green",
    "judged": "green",
    "pruned": "dim",
    "not judged": "dim",
    "interrupted": "yellow",
}  # else red


def plain_console() -> Console:
    """Users' text is never read as markup, and a log's lines aren't folded."""
    console = Console(markup=False, highlight=False, emoji=False)
    console.soft_wrap = True
    return console


def leaderboard(
    results: Results,
    records: list[Record],
    images_seen: dict[int, int] | None = None,
    marks: dict[int, str] | None = None,
) -> Table:
    """`marks` take the place of some trials' statuses."""
    columns, measure = KeyColumns.of(results), results.measure
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)
    progress = [how_far(results, record, (images_seen or {}).get(record.trial, 0)) for record in records]
    for title in ("trial", "status", measure, *next(iter(progress), ()), *columns.titles):
        table.add_column(title, justify="left" if title in ("status", "file") else "right", overflow="fold")
    for record, cells in zip(records, progress, strict=True):
        role = "*" if record.trial == 0 else f" ({record.repeat_of})" if record.repeat_of is not None else ""
        status = (marks or {}).get(record.trial, status_of(record))
        values = [figure(record.value, measure), *cells.values(), *columns.cells(record)]
        table.add_row(Text(f"{record.trial}{role}"), Text(status, _COLOURS.get(status, "red")), *map(Text, values))
    better = "Higher is better." if results.by_pictures else "The base model scores 1.0, and lower is better."
    baseline = "" if results.manifest.ranks_files else "* the baseline. "
    repeats = "(n) a repeat of trial n. " if any(record.repeat_of is not None for record in records) else ""
    note = f"{baseline}{repeats}{value_note(results)} {better}"
    table.caption, table.caption_justify = Text("\n".join([note, *columns.legend]), "dim"), "left"
    return table
