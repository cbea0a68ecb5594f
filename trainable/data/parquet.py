"""Parquet files with images in them, as Hugging Face's data sets are stored."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from trainable.config import DataSettings
from trainable.data import metadata
from trainable.data.folder import check_size
from trainable.errors import InputError
from trainable.phrases import first_few, listed

_ROWS_AT_ONCE = 16
# Arrow's types, as it prints them.
_IMAGE = r"(large_)?binary(_view)?|struct<.*bytes: \w*binary.*"
_TEXT = r"(dictionary<values=|\w*list\w*<\w+: )*(large_)?string(_view)?\b.*"


class Columns(NamedTuple):
    """Which columns of a table hold the image, its caption and its sources."""

    image: str
    caption: str | None
    sources: tuple[str, ...]


def training_split(root: Path, tables: list[Path]) -> tuple[list[Path], list[str]]:
    """All of them, unless some are named as the `train` split."""
    train = [each for each in tables if re.search(r"(^|[^a-z])train([^a-z]|$)", str(each.relative_to(root)).lower())]
    if left := [each.relative_to(root) for each in tables if train and each not in train]:
        return train, [f"Only the train split is read, and not {first_few(left)}. data.validation may name a file."]
    return tables, []


def choose_columns(table: Path, settings: DataSettings, warnings: list[str]) -> Columns:
    with _opened(table) as file:
        kinds = {field.name: str(field.type) for field in file.schema_arrow}
    images = [name for name, kind in kinds.items() if re.fullmatch(_IMAGE, kind)]
    texts = [name for name, kind in kinds.items() if re.fullmatch(_TEXT, kind)]

    def column(key: str, usual: tuple[str, ...], among: list[str], what: str) -> str | None:
        named = getattr(settings, key)
        found = [name for each in ([named] if named else usual) for name in among if name.lower() == each.lower()]
        if named and not found:
            others = f"Those that do are {listed(among)}" if among else f"Its columns are {listed(kinds)}"
            raise InputError.at(f"data.{key}", f"{table} has no column {named!r} that holds {what}. {others}.")
        return next(iter(found), None)

    source = column("source_column", metadata.SOURCE, images, "images")
    sources = (source, *(name for name in metadata.later_sources(images) if name != source)) if source else ()
    targets = [name for name in images if name not in sources]
    the_only_one = targets if len(targets) == 1 else []
    image = column("image_column", (*metadata.FILE, *the_only_one), targets, "images")
    if image is None:
        remedy = f"Name one of {listed(targets)} as data.image_column" if targets else "Links to images aren't followed"
        raise InputError(f"{table} has no single column of images, among {listed(kinds)}. {remedy}.")
    caption = column("caption_column", metadata.CAPTION, texts, "text")
    if caption and "list" in kinds[caption]:
        warnings.append(f"Each row of {table.name} has a list in {caption}, and its first item is the caption.")
    elif caption is None and (unread := [name for name in kinds if name.lower() in metadata.CAPTION]):
        warnings.append(f"No captions are read from {table.name}: {unread[0]} holds {kinds[unread[0]]}, and not text.")
    elif caption is None and texts:
        warnings.append(
            f"No captions are read from {table.name}. If {listed(texts, 'or')} holds them, set data.caption_column."
        )
    return Columns(image, caption, sources)


def unpack(tables: list[Path], columns: Columns, caption_key: str, into: Path) -> None:
    """As image files and a metadata.jsonl. Each is named .png whatever it holds, since Pillow goes by the content."""
    rows = size = 0
    for table in tables:
        with _opened(table) as file:
            rows += file.metadata.num_rows
            size += sum(file.metadata.row_group(each).total_byte_size for each in range(file.num_row_groups))
    check_size(tables[0], rows, size, into)
    written, files = 0, [("file_name", columns.image, "")]
    for place, column in enumerate(columns.sources, 1):
        ending = str(place) if place > 1 else ""
        files.append((f"source_file_name{ending}", column, f"-source{ending}"))
    with (into / "metadata.jsonl").open("w", encoding="utf-8") as captions:
        for number, (table, row) in enumerate(_rows(tables, columns)):
            line = {caption_key: _caption(row[columns.caption]) if columns.caption else ""}
            for key, column, mark in files:
                if not (content := row[column]["bytes"] if isinstance(row[column], dict) else row[column]):
                    raise InputError(f"{table}: row {number} has no image in {column}, or only a link to one.")
                line[key] = f"row-{number}{mark}.png"
                written += (into / line[key]).write_bytes(content)
            check_size(table, rows, written)  # a repeated value is stored once, so the stated size may be far too low
            print(json.dumps(line), file=captions)
    if not (columns.caption or columns.sources):
        (into / "metadata.jsonl").unlink()


def _caption(cell: Any) -> str:
    if isinstance(cell, list):
        return _caption(cell[0]) if cell else ""
    return str(cell or "")


def _rows(tables: list[Path], columns: Columns) -> Iterator[tuple[Path, dict[str, Any]]]:
    names, first = list(filter(None, (columns.image, columns.caption, *columns.sources))), None
    for table in tables:
        with _opened(table) as file:
            kinds = {field.name: field.type for field in file.schema_arrow if field.name in names}
            if kinds != (first := first or kinds):
                raise InputError(f"{table} has other columns than {tables[0].name}. Name the folder of one data set.")
            for batch in file.iter_batches(_ROWS_AT_ONCE, columns=names):
                yield from ((table, row) for row in batch.to_pylist())


@contextmanager
def _opened(table: Path) -> Iterator[Any]:
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(table) as file:
            yield file
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        raise InputError(f"{table} can't be read as parquet ({error}). Download it again.") from None
