"""The logs that trainers write for their own charts: TensorBoard's events, and ai-toolkit's database.

Either may be read while its trainer writes it, and neither is changed.
"""

import math
import shutil
import sqlite3
import struct
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from trainable.errors import InputError
from trainable.formats.text_files import MAX_FILE_BYTES
from trainable.phrases import first_few

Metrics = dict[str, list[tuple[int, float]]]  # each one's steps and values, as they were logged

_EVENTS = "*tfevents*"
_DATABASE = "loss_log.db"
_RECORD_HEADER = struct.Struct("<QI")  # the record's length, and a checksum
_CHECKSUM_BYTES = 4  # after each record


def holds_metrics(path: Path) -> bool:
    """Whether a path names TensorBoard's events or a database, or a folder to look for one in."""
    return path.is_dir() or path.match(_EVENTS) or path.suffix.lower() == ".db"


def latest_log_in(folder: Path) -> Path | None:
    """Finds the log under a folder that was written to last: a database, or a folder of event files."""
    files = _log_files_under(folder)
    if not files:
        return None
    latest = max(files, key=lambda file: file.stat().st_mtime)
    return latest.parent if latest.match(_EVENTS) else latest


def read_metrics(path: Path) -> Metrics:
    """Reads the metrics in one log, or of the one run in a folder."""
    files = _files_of_the_run_in(path) if path.is_dir() else [path]
    try:
        return _read_events(files) if files[0].match(_EVENTS) else _read_database(files[0])
    except OSError as error:
        raise InputError(f"{path}: can't be read ({error.strerror}).") from None


def _log_files_under(folder: Path) -> list[Path]:
    """Returns ai-toolkit's databases, or else the event files. A resumed run has several, whose names sort by time."""
    return sorted(folder.rglob(_DATABASE)) or sorted(folder.rglob(_EVENTS))


def _files_of_the_run_in(folder: Path) -> list[Path]:
    files = _log_files_under(folder)
    if not files:
        raise InputError(
            f"{folder}: holds no TensorBoard events and no {_DATABASE}. Name a folder that does, or a CSV."
        )
    runs = list(dict.fromkeys(file.parent for file in files))
    if len(runs) > 1:
        raise InputError(f"{folder}: holds the logs of several runs. Name one of them: {first_few(runs)}.")
    return files


def _read_events(files: list[Path]) -> Metrics:
    from google.protobuf.message import DecodeError
    from tensorboardX.proto.event_pb2 import Event  # imports torch

    metrics: Metrics = defaultdict(list)
    for file in files:
        try:
            for event in map(Event.FromString, _records_in(file)):
                for value in event.summary.value:
                    if value.HasField("simple_value"):
                        metrics[value.tag].append((event.step, value.simple_value))
        except DecodeError:
            raise InputError(f"{file}: is damaged, or holds no TensorBoard events.") from None
    return metrics


def _records_in(path: Path) -> Iterator[bytes]:
    """Yields the whole records of an event file. Its last one may still be on its way."""
    size = path.stat().st_size
    with path.open("rb") as file:
        while file.tell() + _RECORD_HEADER.size <= size:
            length, _ = _RECORD_HEADER.unpack(file.read(_RECORD_HEADER.size))
            if file.tell() + length + _CHECKSUM_BYTES > size:
                return
            yield file.read(length)
            file.read(_CHECKSUM_BYTES)


def _read_database(path: Path) -> Metrics:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path}: is over {MAX_FILE_BYTES // 2**20} MiB, which is the limit.")
    metrics: Metrics = defaultdict(list)
    # Even a reader of such a database writes files beside it, so it is a copy that is opened.
    with tempfile.TemporaryDirectory() as scratch:
        for file in filter(Path.exists, (path, Path(f"{path}-wal"))):
            shutil.copyfile(file, Path(scratch, file.name))
        query = "SELECT key, step, value_real FROM metrics WHERE value_text IS NULL ORDER BY step"
        try:
            with closing(sqlite3.connect(Path(scratch, path.name))) as database:
                for key, step, value in database.execute(query):
                    metrics[key].append((step, math.nan if value is None else value))  # SQLite stores NaN as NULL
        except sqlite3.DatabaseError as error:
            raise InputError(f"{path}: can't be read as ai-toolkit's {_DATABASE} ({error}).") from None
    return metrics
