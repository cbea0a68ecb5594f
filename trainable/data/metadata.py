"""Captions and edit pairs from metadata.csv or metadata.jsonl."""

import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from trainable.errors import InputError
from trainable.formats.text_files import column_name, read_table, read_text

# The names that each column may have. Where a row has several, the earliest here is read.
FILE_COLUMNS = (
    "file_name",
    "filename",
    "image",
    "file",
    "image_path",
    "path",
    "video",
    "video_path",
    "media_path",
    "target",
    "target_file_name",
    "edited_image",
    "edited_image_file_name",
)
CAPTION_COLUMNS = ("text", "caption", "prompt", "edit_prompt", "instruction")
SOURCE_COLUMNS = (
    "source_file_name",
    "source",
    "source_image",
    "input_image",
    "input_image_file_name",
    "original_image",
)
_LATER_SOURCE_COLUMN = re.compile(rf"({'|'.join(SOURCE_COLUMNS)})_?[2-9]")
_NEEDED_COLUMNS = "a file_name column and a text (or caption, or prompt) column"
_NO_CHARACTER = re.compile("[\0\ud800-\udfff]")  # JSON can spell these, but no file name or tokenizer takes them

_Cells = dict[str, Any]  # one row, by its columns' names


class MetadataRow(NamedTuple):
    """What a metadata file says of one image."""

    where: str  # the file and the line, for messages
    file: str
    caption: str
    sources: tuple[str, ...]


def is_metadata(path: Path) -> bool:
    return path.name.lower() in ("metadata.csv", "metadata.jsonl")


def later_source_columns(columns: Collection[str]) -> list[str]:
    """The columns that hold an edit's second and later sources, such as `source2` or `source_file_name_2`, in order."""
    numbered = [name for name in columns if _LATER_SOURCE_COLUMN.fullmatch(name.lower())]
    return sorted(numbered, key=lambda name: name[-1])


def read_metadata(path: Path, problems: list[str], caption_column: str | None = None) -> list[MetadataRow]:
    """Returns the sound rows, and adds a problem for each other one. Raises InputError if the whole file is unclear."""
    caption_columns = (column_name(caption_column),) if caption_column else CAPTION_COLUMNS
    caption_label = caption_column or "text (or caption, or prompt)"
    if path.suffix.lower() == ".csv":
        raw_rows = _csv_rows(path, problems, caption_columns, caption_label)
    else:
        raw_rows = _json_rows(path, problems)

    rows = []
    for where, cells in raw_rows:
        present = [name for name in caption_columns if name in cells]
        if len(present) > 1:
            raise InputError(f"{where}: has both {' and '.join(present)}. Name one as data.caption_column.")
        file = _first_cell(cells, FILE_COLUMNS)
        caption = _first_cell(cells, caption_columns)
        sources = _source_cells(cells)
        values = [file, caption, *sources]
        if not file:
            problems.append(f"{where}: names no image. It needs {_NEEDED_COLUMNS}.")
        elif not all(isinstance(value, str) for value in values):
            problems.append(f"{where}: the file name and the caption should each be one piece of text.")
        elif any(_NO_CHARACTER.search(value) for value in values):
            problems.append(f"{where}: holds an escape that is no character.")
        elif not present and not sources:
            problems.append(f"{where}: has no {caption_label}. It has {', '.join(cells)}.")
        else:
            named_sources = tuple(source.strip() for source in sources if source.strip())
            rows.append(MetadataRow(where, file.strip(), " ".join(caption.split()), named_sources))
    return rows


def _first_cell(cells: _Cells, columns: Collection[str]) -> Any:
    """The value in the first of these columns that the row has, or ""."""
    for name in columns:
        if cells.get(name) is not None:
            return cells[name]
    return ""


def _source_cells(cells: _Cells) -> list[Any]:
    first = _first_cell(cells, SOURCE_COLUMNS)
    if not first:
        return []
    return [first, *(_first_cell(cells, [name]) for name in later_source_columns(cells))]


def _csv_rows(
    path: Path, problems: list[str], caption_columns: tuple[str, ...], caption_label: str
) -> Iterator[tuple[str, _Cells]]:
    def is_the_header(columns: Collection[str]) -> bool:
        return any(name in columns for name in FILE_COLUMNS)

    table = read_table(path, is_the_header, _NEEDED_COLUMNS)
    if not any(name in table.columns for name in caption_columns + SOURCE_COLUMNS):
        raise InputError(f"{path}: has no {caption_label} column. It has {', '.join(table.columns)}.")
    for name in FILE_COLUMNS + caption_columns + SOURCE_COLUMNS:
        if table.columns.count(name) > 1:
            raise InputError(f"{path}: has two {name} columns. Remove one.")

    # Spreadsheets may add nameless columns at the end.
    width = max(number for number, name in enumerate(table.columns, 1) if name)
    for line, cells in table.rows:
        where = f"{path}:{line}"
        if any(cells[width:]):
            problems.append(f"{where}: has more cells than the header. Put a caption with commas in double quotes.")
        else:
            padded = cells + [""] * width
            yield where, dict(zip(table.columns, padded, strict=False))


def _json_rows(path: Path, problems: list[str]) -> Iterator[tuple[str, _Cells]]:
    values = _json_values(path)
    wrong = [where for where, value in values.items() if not isinstance(value, dict)]
    if wrong:
        others = f" The same goes for {len(wrong) - 1:,} more." if len(wrong) > 1 else ""
        example = '{"file_name": "a.png", "text": "a dog"}'
        problems.append(f"{wrong[0]}: should be one JSON object, whole on its line, like {example}.{others}")
    for where, value in values.items():
        if isinstance(value, dict):
            yield where, {column_name(key): cell for key, cell in value.items()}


def _json_values(path: Path) -> dict[str, Any]:
    """Parses one value a line or, as JSON libraries write a list, one array. Each is keyed by where it stands."""
    text = read_text(path)
    whole = _parsed_or_none(text)
    if isinstance(whole, list):
        return {f"{path}, item {number}": value for number, value in enumerate(whole, 1)}
    lines = enumerate(text.split("\n"), 1)
    return {f"{path}:{number}": _parsed_or_none(line) for number, line in lines if line.strip()}


def _parsed_or_none(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None
