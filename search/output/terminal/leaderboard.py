"""The table of trials, as a terminal shows it."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from search.output.value_columns import ValueColumns
from search.output.wording import KeyColumns, status_of
from search.store.records import Record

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
    """A console that never reads users' text as markup, and doesn't fold a log's lines."""
    console = Console(markup=False, highlight=False, emoji=False)
    console.soft_wrap = True
    return console


def leaderboard(
    values: ValueColumns,
    records: list[Record],
    images_seen: dict[int, int] | None = None,
    marks: dict[int, str] | None = None,
) -> Table:
    """The table of these trials. `marks` take the place of some of their statuses."""
    results, columns = values.results, KeyColumns.of(values.results)
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)
    rows = [values.cells(record, (images_seen or {}).get(record.trial, 0)) for record in records]
    for title in ("trial", "status", *next(iter(rows), ()), *columns.titles):
        table.add_column(title, justify="left" if title in ("status", "file") else "right", overflow="fold")
    for record, cells in zip(records, rows, strict=True):
        role = "*" if record.trial == 0 else f" ({record.repeat_of})" if record.repeat_of is not None else ""
        status = (marks or {}).get(record.trial, status_of(record))
        texts = map(Text, [*cells.values(), *columns.cells(record)])
        table.add_row(Text(f"{record.trial}{role}"), Text(status, _COLOURS.get(status, "red")), *texts)
    baseline = "" if results.manifest.ranks_files else "*: the baseline.\n"
    repeats = "(n): a repeat of trial n.\n" if any(record.repeat_of is not None for record in records) else ""
    note = f"{baseline}{repeats}{values.note}"
    table.caption, table.caption_justify = Text("\n".join([note, *columns.legend]), "dim"), "left"
    return table
