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


@dataclass(frozen=True)
class Table:
    path: Path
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
    try:
        for separator in ",;\t|":
            rows = _rows(text, separator)
            for _, cells in islice(rows, _TITLE_ROWS):
                columns = [column_name(cell) for cell in cells]
                # A wrong separator leaves the whole header in one cell.
                if is_header(columns) and not any(other in cell for cell in cells for other in ",;\t|"):
                    return Table(
                        path, columns, [row for row in rows if [column_name(cell) for cell in row[1]] != columns]
                    )
    except csv.Error as error:
        raise InputError(f"{path}: isn't a CSV table ({error}). Look for a quote that is never closed.") from None
    first = text.strip().partition("\n")[0][:100]
    raise InputError(f"{path}: has no header row with {expected}. Its first line is {first!r}.")


def _rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    for cells in reader:
        if any(cell.strip() for cell in cells):
            yield reader.line_num, [cell.strip() for cell in cells]
