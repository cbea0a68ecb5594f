"""The table of trials, as a terminal shows it."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from search.output.wording import KeyColumns, figure, standing, value_note
from search.store.records import Record
from search.store.results import Results

_COLOURS = {
    "winner": "bold green",
    "running": "cyan",
    "completed": "green",
    "pruned": "dim",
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
    titles = ["trial", "status", measure, "at", "latest", "images"]
    if results.by_pictures:
        titles.append("score")
    for title in (*titles, *columns.titles):
        table.add_column(title, justify="left" if title == "status" else "right", overflow="fold")
    for record in records:
        role = "*" if record.trial == 0 else f" ({record.repeat_of})" if record.repeat_of is not None else ""
        status = (marks or {}).get(record.trial, record.status)
        cells = [
            *standing(record, measure),
            f"{max(record.images_seen, (images_seen or {}).get(record.trial, 0)):,}",
        ]
        if results.by_pictures:
            cells.append(figure(record.score, "score"))
        cells += columns.cells(record)
        table.add_row(Text(f"{record.trial}{role}"), Text(status, _COLOURS.get(status, "red")), *map(Text, cells))
    better = "Higher is better." if results.by_pictures else "The base model scores 1.0, and lower is better."
    repeats = " (n) a repeat of trial n." if any(record.repeat_of is not None for record in records) else ""
    note = f"* the baseline.{repeats} {value_note(results)} {better}"
    table.caption, table.caption_justify = Text("\n".join([note, *columns.legend]), "dim"), "left"
    return table
