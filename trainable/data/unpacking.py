"""Data that isn't a folder of images yet: a zip, parquet files, or a data set on the Hub.

Each machine that needs it makes such a folder once, in its cache, so the rest of the code reads one kind of thing.
"""

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from trainable.config import DataSettings
from trainable.data import hub_datasets, parquet, zips
from trainable.data.folder import IMAGE_SUFFIXES, files_under
from trainable.formats.files import cache_home, digest, write_text


class Unpacked(NamedTuple):
    """The folder that a zip or a data set has become."""

    folder: Path
    origin: str  # from which another machine gets the same
    warnings: list[str]


def as_folder(name: str, settings: DataSettings, skip: tuple[Path, ...] = ()) -> Unpacked:
    """`name` is an absolute path or a Hub address. A plain folder, or something unknown, stays as it is."""
    path, origin = hub_datasets.download(name) if hub_datasets.is_address(name) else (Path(name), name)
    if path.is_file() and path.suffix.lower() == ".zip":
        return Unpacked(_top_folder(_cached(path, [path], lambda into: zips.unpack(path, into))), origin, [])
    files = [path] if path.exists() else []
    if path.is_dir():
        files = files_under(path, skip)
    tables = [each for each in files if each.suffix.lower() == ".parquet"]
    if not tables or any(each.suffix.lower() in IMAGE_SUFFIXES for each in files):
        return Unpacked(path, origin, [])
    tables, warnings = parquet.training_split(path, tables)
    columns = parquet.choose_columns(tables[0], settings, warnings)
    options = columns, settings.caption_column or "text"
    return Unpacked(
        _cached(path, tables, lambda into: parquet.unpack(tables, *options, into), *options), origin, warnings
    )


def _cached(path: Path, files: list[Path], unpack: Callable[[Path], None], *options: object) -> Path:
    """The unpacked folder, which is made anew if any file in it has gone or changed since."""
    root = Path(cache_home(), "diffsweep-unpacked")
    home = root / digest([(str(each), each.stat().st_size, each.stat().st_mtime_ns) for each in files], *options)
    folder, inventory = home / path.stem, home / ".inventory"
    home.mkdir(parents=True, exist_ok=True)
    with FileLock(home / ".lock"):
        if not inventory.exists() or inventory.read_text("utf-8") != _inventory_of(folder):
            shutil.rmtree(folder, ignore_errors=True)
            with tempfile.TemporaryDirectory(dir=home) as scratch:
                (whole := Path(scratch, "whole")).mkdir()
                unpack(whole)
                whole.rename(folder)
            write_text(inventory, _inventory_of(folder))
    return folder


def _inventory_of(folder: Path) -> str:
    return digest(sorted((str(path), path.stat().st_size) for path in folder.rglob("*") if path.is_file()))


def _top_folder(folder: Path) -> Path:
    """People zip a folder as often as its contents."""
    inside = [each for each in folder.iterdir() if not each.name.startswith((".", "__MACOSX"))]
    return inside[0] if len(inside) == 1 and inside[0].is_dir() else folder
