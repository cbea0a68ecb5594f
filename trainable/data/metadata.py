"""Captions and edit pairs from metadata.csv or metadata.jsonl."""

import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from trainable.errors import InputError
from trainable.formats.text_files import column_name, read_table, read_text

NAMES = ("metadata.csv", "metadata.jsonl")

FILE = (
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
CAPTION = ("text", "caption", "prompt", "edit_prompt", "instruction")
SOURCE = ("source_file_name", "source", "source_image", "input_image", "input_image_file_name", "original_image")
_EXPECTED = "a file_name column and a text (or caption, or prompt) column"


class MetadataRow(NamedTuple):
    """What a metadata file says of one image."""

    where: str
    file: str
    caption: str
    sources: tuple[str, ...]


def later_sources(columns: Collection[str]) -> list[str]:
    """The columns that hold an edit's second and later sources, such as `source2` or `source_file_name_2`, in order."""
    numbered = [name for name in columns if re.fullmatch(rf"({'|'.join(SOURCE)})_?[2-9]", name.lower())]
    return sorted(numbered, key=lambda name: name[-1])


def read_metadata(path: Path, problems: list[str], caption_column: str | None = None) -> list[MetadataRow]:
    names = (column_name(caption_column),) if caption_column else CAPTION
    wanted = caption_column or "text (or caption, or prompt)"
    entries = (
        _csv_entries(path, problems, names, wanted) if path.suffix.lower() == ".csv" else _json_entries(path, problems)
    )
    rows = []
    for where, entry in entries:
        captions = [name for name in names if name in entry]
        if len(captions) > 1:
            raise InputError(f"{where}: has both {' and '.join(captions)}. Name one as data.caption_column.")
        file, caption, source = (_first(entry, each) for each in (FILE, names, SOURCE))
        sources = [source, *(_first(entry, [name]) for name in later_sources(entry))] if source else []
        if not file:
            problems.append(f"{where}: names no image. It needs {_EXPECTED}.")
        elif not all(isinstance(value, str) for value in (file, caption, *sources)):
            problems.append(f"{where}: the file name and the caption should each be one piece of text.")
        elif re.search("[\0\ud800-\udfff]", "".join([file, caption, *sources])):
            problems.append(f"{where}: holds an escape that is no character.")
        elif not captions and not source:
            problems.append(f"{where}: has no {wanted}. It has {', '.join(entry)}.")
        else:
            named = tuple(filter(None, map(str.strip, sources)))
            rows.append(MetadataRow(where, file.strip(), " ".join(caption.split()), named))
    return rows


def _first(entry: dict[str, Any], names: Collection[str]) -> Any:
    return next((entry[name] for name in names if entry.get(name) is not None), "")


def _csv_entries(
    path: Path, problems: list[str], captions: tuple[str, ...], wanted: str
) -> Iterator[tuple[str, dict[str, Any]]]:
    table = read_table(path, lambda columns: any(name in columns for name in FILE), _EXPECTED)
    if not any(name in table.columns for name in captions + SOURCE):
        raise InputError(f"{path}: has no {wanted} column. It has {', '.join(table.columns)}.")
    if repeated := [name for name in FILE + captions + SOURCE if table.columns.count(name) > 1]:
        raise InputError(f"{path}: has two {repeated[0]} columns. Remove one.")
    width = max(number for number, name in enumerate(table.columns, 1) if name)
    for line, cells in table.rows:
        if any(cells[width:]):
            problems.append(
                f"{path}:{line}: has more cells than the header. Put a caption with commas in double quotes."
            )
        else:
            yield f"{path}:{line}", dict(zip(table.columns, cells + [""] * width, strict=False))


def _json_entries(path: Path, problems: list[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """One object a line or, as JSON libraries write a list, an array of them."""
    text = read_text(path)
    if isinstance(whole := _parsed(text), list):
        values = {f"{path}, item {number}": value for number, value in enumerate(whole, 1)}
    else:
        values = {f"{path}:{number}": _parsed(line) for number, line in enumerate(text.split("\n"), 1) if line.strip()}
    if wrong := [where for where, value in values.items() if not isinstance(value, dict)]:
        others = f" The same goes for {len(wrong) - 1:,} more." if len(wrong) > 1 else ""
        example = '{"file_name": "a.png", "text": "a dog"}'
        problems.append(f"{wrong[0]}: should be one JSON object, whole on its line, like {example}.{others}")
    for where, value in values.items():
        if isinstance(value, dict):
            yield where, {column_name(key): each for key, each in value.items()}


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None
