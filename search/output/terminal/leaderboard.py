"""The table of trials, as a terminal shows it."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from search.config.space import shown
from search.store.records import Record, Results

_COLOURS = {"running": "cyan", "completed": "green", "pruned": "dim", "interrupted": "yellow"}  # else red
_SHORT_NAMES = {"learning_rate": "rate", "batch_size": "batch", "lora_rank": "rank", "lora_alpha": "alpha"}


def plain_console() -> Console:
    """Users' text is never read as markup, and a log's lines aren't folded."""
    console = Console(markup=False, highlight=False, emoji=False)
    console.soft_wrap = True
    return console


def leaderboard(results: Results, records: list[Record], images_seen: dict[int, int] | None = None) -> Table:
    keys = results.varied_keys
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)
    quality = ["quality"] * results.by_pictures
    for title in (
        "trial",
        "status",
        *quality,
        "score",
        "images",
        "secs",
        *(_SHORT_NAMES.get(key, key) for key in keys),
    ):
        table.add_column(title, justify="left" if title == "status" else "right", overflow="fold")
    for record in records:
        role = "*" if record.trial == 0 else f" ({record.repeat_of})" if record.repeat_of is not None else ""
        cells: list[str | Text] = [
            f"{record.trial}{role}",
            Text(record.status, _COLOURS.get(record.status, "red")),
            *(f"{record.quality.mean:.3f}" if record.quality else "" for _ in quality),
            "" if record.score is None else f"{record.score:.4f}",
            f"{max(record.images_seen, (images_seen or {}).get(record.trial, 0)):,}",
            f"{record.seconds:.0f}",
            *(shown(getattr(record.recipe, key)) for key in keys),
        ]
        table.add_row(*(Text(cell) if isinstance(cell, str) else cell for cell in cells))
    decides = "The highest quality wins. " * results.by_pictures
    table.caption = f"* the baseline. {decides}The base model scores 1.0, and a lower score is better."
    table.caption_justify = "left"
    return table
