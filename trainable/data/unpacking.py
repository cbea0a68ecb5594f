"""Data that isn't a folder of images yet: a zip, parquet files, or a data set on the Hub.

Each machine that needs it makes such a folder once, in its cache, so the rest of the code reads one kind of thing.
"""

import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from trainable.config import DataSettings
from trainable.data import hub_datasets, parquet, zips
from trainable.data.clips import VIDEO_SUFFIXES
from trainable.data.folder import IMAGE_SUFFIXES, files_under
from trainable.formats.files import cache_home, digest, write_text


class Unpacked(NamedTuple):
    """The folder that a zip or a data set has become."""

    folder: Path
    origin: str  # from which another machine gets the same
    warnings: list[str]


def as_folder(name: str, settings: DataSettings, skip: tuple[Path, ...] = ()) -> Unpacked:
    """Makes a folder of an absolute path or a Hub address. A plain folder, or something unknown, stays as it is."""
    if hub_datasets.is_address(name):
        path, origin = hub_datasets.download(name)
    else:
        path, origin = Path(name), name

    if path.is_file() and path.suffix.lower() == ".zip":
        folder = _unpacked_once(path.stem, [path], partial(zips.unpack, path))
        return Unpacked(_inside_its_only_subfolder(folder), origin, [])

    tables = _tables_at(path, skip)
    if not tables:
        return Unpacked(path, origin, [])
    warnings: list[str] = []
    tables = parquet.training_split(path, tables, warnings)
    columns = parquet.choose_columns(tables[0], settings, warnings)
    caption_key = settings.caption_column or "text"
    unpack = partial(parquet.unpack, tables, columns, caption_key)
    return Unpacked(_unpacked_once(path.stem, tables, unpack, columns, caption_key), origin, warnings)


def _tables_at(path: Path, skip: tuple[Path, ...]) -> list[Path]:
    """The parquet files to unpack. There are none where they only describe the images or the clips beside them."""
    if not path.exists():
        return []
    files = files_under(path, skip) if path.is_dir() else [path]
    suffixes = {file.suffix.lower() for file in files}
    if suffixes & IMAGE_SUFFIXES:
        return []
    tables = [file for file in files if file.suffix.lower() == ".parquet"]
    if suffixes & VIDEO_SUFFIXES and not any(map(parquet.holds_images, tables)):
        return []
    return tables


def _unpacked_once(name: str, packed: list[Path], unpack_into: Callable[[Path], None], *options: object) -> Path:
    """Returns the cache's folder for these files and options. It is made anew if a file in it has gone or changed."""
    versions = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in packed]
    home = cache_home() / "diffsweep-unpacked" / digest(versions, *options)
    folder = home / name  # the name may be a kohya folder's, like 10_cat
    inventory = home / ".inventory"
    home.mkdir(parents=True, exist_ok=True)
    with FileLock(home / ".lock"):
        if inventory.exists() and inventory.read_text("utf-8") == _inventory_of(folder):
            return folder
        shutil.rmtree(folder, ignore_errors=True)
        with tempfile.TemporaryDirectory(dir=home) as scratch:
            unfinished = Path(scratch, "unfinished")
            unfinished.mkdir()
            unpack_into(unfinished)
            unfinished.rename(folder)
        write_text(inventory, _inventory_of(folder))
    return folder


def _inventory_of(folder: Path) -> str:
    sizes = [(str(path), path.stat().st_size) for path in folder.rglob("*") if path.is_file()]
    return digest(sorted(sizes))


def _inside_its_only_subfolder(folder: Path) -> Path:
    """Steps into a folder that is all there is, since people zip a folder as often as its contents."""
    inside = [path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX"))]
    return inside[0] if len(inside) == 1 and inside[0].is_dir() else folder
