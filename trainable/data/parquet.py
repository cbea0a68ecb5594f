"""Parquet files with images in them, as Hugging Face's data sets are stored."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from trainable.config import DataSettings
from trainable.data.folder import check_size
from trainable.data.metadata import CAPTION_COLUMNS, FILE_COLUMNS, SOURCE_COLUMNS, later_source_columns
from trainable.errors import InputError
from trainable.phrases import first_few, listed

_ROWS_AT_ONCE = 16
_TRAIN_SPLIT = re.compile(r"(^|[^a-z])train([^a-z]|$)")
# These match Arrow's types, as it prints them. Text may be inside a dictionary or a list.
_IMAGE_TYPE = re.compile(r"(large_)?binary(_view)?|struct<.*bytes: \w*binary.*")
_TEXT_TYPE = re.compile(r"(dictionary<values=|\w*list\w*<\w+: )*(large_)?string(_view)?\b.*")


class Columns(NamedTuple):
    """Which columns of a table hold the image, its caption and its sources."""

    image: str
    caption: str | None
    sources: tuple[str, ...]


def holds_images(table: Path) -> bool:
    return any(map(_IMAGE_TYPE.fullmatch, _column_types(table).values()))


def training_split(root: Path, tables: list[Path], warnings: list[str]) -> list[Path]:
    """Returns the tables that are named as the `train` split, or all of them if none is."""
    train = [table for table in tables if _TRAIN_SPLIT.search(str(table.relative_to(root)).lower())]
    if not train:
        return tables
    others = [table.relative_to(root) for table in tables if table not in train]
    if others:
        warnings.append(f"Only the train split is read, and not {first_few(others)}. data.validation may name a file.")
    return train


def choose_columns(table: Path, settings: DataSettings, warnings: list[str]) -> Columns:
    """Takes the columns that the settings name, and for the rest those with the usual names."""
    types = _column_types(table)
    images = [name for name, arrow_type in types.items() if _IMAGE_TYPE.fullmatch(arrow_type)]
    texts = [name for name, arrow_type in types.items() if _TEXT_TYPE.fullmatch(arrow_type)]

    def choose(key: str, usual_names: Sequence[str], among: list[str], holding: str) -> str | None:
        named = getattr(settings, key)
        if not named:
            return _first_named(usual_names, among)
        if found := _first_named([named], among):
            return found
        others = f"Those that do are {listed(among)}" if among else f"Its columns are {listed(types)}"
        raise InputError.at(f"data.{key}", f"{table} has no column {named!r} that holds {holding}. {others}.")

    sources: tuple[str, ...] = ()
    if source := choose("source_column", SOURCE_COLUMNS, images, "images"):
        sources = (source, *(name for name in later_source_columns(images) if name != source))

    targets = [name for name in images if name not in sources]
    image = choose("image_column", FILE_COLUMNS, targets, "images")
    if image is None and len(targets) == 1:
        image = targets[0]
    if image is None:
        remedy = f"Name one of {listed(targets)} as data.image_column" if targets else "Links to images aren't followed"
        raise InputError(f"{table} has no single column of images, among {listed(types)}. {remedy}.")

    caption = choose("caption_column", CAPTION_COLUMNS, texts, "text")
    warnings += _caption_warnings(table, caption, types, texts)
    return Columns(image, caption, sources)


def unpack(tables: list[Path], columns: Columns, caption_key: str, into: Path) -> None:
    """Writes image files and a metadata.jsonl. Each image is named .png, since Pillow goes by the content."""
    rows, stated_bytes = _stated_size(tables)
    check_size(tables[0], rows, stated_bytes, into)
    written_bytes = 0
    metadata_file = into / "metadata.jsonl"
    with metadata_file.open("w", encoding="utf-8") as metadata:
        for number, (table, row) in enumerate(_rows(tables, columns)):
            line = {caption_key: _caption_in(row[columns.caption]) if columns.caption else ""}
            for column, key, file_name in _files_of_a_row(columns, number):
                content = _image_in(row[column])
                if not content:
                    raise InputError(f"{table}: row {number} has no image in {column}, or only a link to one.")
                written_bytes += (into / file_name).write_bytes(content)
                line[key] = file_name
            # A repeated value is stored once, so the stated size may be far too low.
            check_size(table, rows, written_bytes)
            print(json.dumps(line), file=metadata)
    if not (columns.caption or columns.sources):
        metadata_file.unlink()


def _column_types(table: Path) -> dict[str, str]:
    with _opened(table) as file:
        return {field.name: str(field.type) for field in file.schema_arrow}


def _first_named(names: Sequence[str], columns: list[str]) -> str | None:
    """The column with the earliest of these names, in any letter case."""
    for name in names:
        for column in columns:
            if column.lower() == name.lower():
                return column
    return None


def _caption_warnings(table: Path, caption: str | None, types: dict[str, str], texts: list[str]) -> Iterator[str]:
    if caption is not None:
        if "list" in types[caption]:
            yield f"Each row of {table.name} has a list in {caption}, and its first item is the caption."
        return
    named_like_captions = [name for name in types if name.lower() in CAPTION_COLUMNS]
    if named_like_captions:
        name = named_like_captions[0]
        yield f"No captions are read from {table.name}: {name} holds {types[name]}, and not text."
    elif texts:
        yield f"No captions are read from {table.name}. If {listed(texts, 'or')} holds them, set data.caption_column."


def _stated_size(tables: list[Path]) -> tuple[int, int]:
    """The rows and the uncompressed bytes that the tables' footers state."""
    rows = size = 0
    for table in tables:
        with _opened(table) as file:
            rows += file.metadata.num_rows
            size += sum(file.metadata.row_group(group).total_byte_size for group in range(file.num_row_groups))
    return rows, size


def _files_of_a_row(columns: Columns, number: int) -> Iterator[tuple[str, str, str]]:
    """Yields each column of images, with its key in metadata.jsonl and the name of its file for this row."""
    yield columns.image, "file_name", f"row-{number}.png"
    for place, column in enumerate(columns.sources, 1):
        ending = str(place) if place > 1 else ""
        yield column, f"source_file_name{ending}", f"row-{number}-source{ending}.png"


def _image_in(cell: Any) -> bytes | None:
    return cell["bytes"] if isinstance(cell, dict) else cell


def _caption_in(cell: Any) -> str:
    if isinstance(cell, list):
        return _caption_in(cell[0]) if cell else ""
    return str(cell or "")


def _rows(tables: list[Path], columns: Columns) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yields the chosen columns of every row, with the table that it is from."""
    names = [name for name in (columns.image, columns.caption, *columns.sources) if name]
    first_types = None
    for table in tables:
        with _opened(table) as file:
            types = {field.name: field.type for field in file.schema_arrow if field.name in names}
            if first_types is None:
                first_types = types
            if types != first_types:
                raise InputError(f"{table} has other columns than {tables[0].name}. Name the folder of one data set.")
            for batch in file.iter_batches(_ROWS_AT_ONCE, columns=names):
                for row in batch.to_pylist():
                    yield table, row


@contextmanager
def _opened(table: Path) -> Iterator[Any]:
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(table) as file:
            yield file
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        raise InputError(f"{table} can't be read as parquet ({error}). Download it again.") from None
