"""Reading text files and CSV tables as editors and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from trainable.errors import InputError

MAX_FILE_BYTES = 256 * 2**20
_TITLE_ROWS = 50
_SEPARATORS = ",;\t|"


@dataclass(frozen=True)
class Table:
    """A CSV file's header and rows."""

    path: Path
    titles: list[str]  # as written
    columns: list[str]  # as `column_name` spells them
    rows: list[tuple[int, list[str]]]  # the line number and the cells; no empty rows


def read_text(path: Path, max_bytes: int = MAX_FILE_BYTES) -> str:
    try:
        if path.stat().st_size > max_bytes:
            raise InputError(f"{path}: is larger than {max_bytes // 1024:,} KiB, the limit for this kind of file.")
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: isn't UTF-8 text. Save it again with the UTF-8 encoding.") from None
    except OSError as error:
        raise InputError(f"{path}: can't be read ({error.strerror}).") from None
    if "\0" in text:
        raise InputError(f"{path}: isn't UTF-8 text. Save it again with the UTF-8 encoding.")
    return text


def column_name(title: str) -> str:
    return re.sub(r"[\W_]+", "_", title.lower()).strip("_")


def read_table(path: Path, is_header: Callable[[list[str]], bool], expected: str) -> Table:
    """The table under the first row that `is_header` accepts, with whichever separator makes it one."""
    text = read_text(path)
    for separator in _SEPARATORS:
        for line, cells in islice(_rows(path, text, separator, strict=False), _TITLE_ROWS):
            columns = list(map(column_name, cells))
            # A wrong separator leaves the whole header in one cell.
            if is_header(columns) and not any(other in cell for cell in cells for other in _SEPARATORS):
                rows = _rows(path, text, separator, strict=True)  # or an open quote would swallow the rows below
                return Table(path, cells, columns, [row for row in rows if row[0] > line and row[1] != cells])
    first = text.strip().partition("\n")[0][:100]
    raise InputError(f"{path}: has no header row with {expected}. Its first line is {first!r}.")


def _rows(path: Path, text: str, separator: str, strict: bool) -> Iterator[tuple[int, list[str]]]:
    reader, line = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict), 1
    try:
        for cells in reader:
            if any(stripped := [*map(str.strip, cells)]):
                yield line, stripped
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise InputError(f"{path}:{line}: has a quote that is never closed, or text after one ({error}).") from None
