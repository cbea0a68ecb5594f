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
_TITLE_ROWS = 50  # that may come above the header
_SEPARATORS = ",;\t|"


@dataclass(frozen=True)
class Table:
    """A CSV file's header and rows."""

    path: Path
    titles: list[str]  # as written
    columns: list[str]  # as `column_name` spells them
    rows: list[tuple[int, list[str]]]  # the line number and the cells; no empty rows


def read_text(path: Path, max_bytes: int = MAX_FILE_BYTES) -> str:
    """Reads a UTF-8 file, with or without a byte order mark. Raises InputError with why it can't."""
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
    """Spells a column's title so that `Learning Rate` and `learning-rate` are the same."""
    return re.sub(r"[\W_]+", "_", title.lower()).strip("_")


def read_table(path: Path, is_header: Callable[[list[str]], bool], expected: str) -> Table:
    """Reads the table under the first row that `is_header` accepts, with whichever separator makes it one.

    `expected` says what that row has, for the message if there is none.
    """
    text = read_text(path)
    for separator in _SEPARATORS:
        for header_line, titles in islice(_rows(path, text, separator, strict=False), _TITLE_ROWS):
            columns = [column_name(title) for title in titles]
            # A wrong separator leaves the whole header in one cell.
            is_split = not any(other in "".join(titles) for other in _SEPARATORS)
            if is_header(columns) and is_split:
                rows = _rows(path, text, separator, strict=True)  # or an open quote would swallow the rows below
                below = [(line, cells) for line, cells in rows if line > header_line and cells != titles]
                return Table(path, titles, columns, below)
    first = text.strip().partition("\n")[0][:100]
    raise InputError(f"{path}: has no header row with {expected}. Its first line is {first!r}.")


def _rows(path: Path, text: str, separator: str, strict: bool) -> Iterator[tuple[int, list[str]]]:
    """Yields each row that isn't empty, with the line that it starts on."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            stripped = [cell.strip() for cell in cells]
            if any(stripped):
                yield line, stripped
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise InputError(f"{path}:{line}: has a quote that is never closed, or text after one ({error}).") from None
