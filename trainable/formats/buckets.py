"""Files in an s3:// or gs:// bucket, through pyarrow's file systems, as Ray reaches them.

Each has a path in a mirror under this machine's cache folder, so the rest of the code sees only paths. That path spells
its address, so another machine can work out its own path from it. On any other path, `fetch` and `send` do nothing.
"""

import functools
import os
import re
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from trainable.errors import SweepError, redact
from trainable.formats.files import SCRATCH, cache_home, replacing
from trainable.windows import with_slashes

PATIENCE_SECONDS = 600

_LONGEST_PAUSE = 5  # seconds between two tries
_MIRRORS = "diffsweep-buckets"
_ADDRESS = re.compile(r"(s3|gs):/+([^/]+.*)")  # a Path has made one slash of the two
_LASTING_FAULT = re.compile(
    "ACCESS_DENIED|ACCESS_KEY|SIGNATURE|NO_SUCH_BUCKET|PERMISSION_DENIED|UNAUTHENTICATED|status 40[03]"
)
_known_to_answer: set[str] = set()

T = TypeVar("T")


class BucketError(SweepError, OSError):
    """A bucket can't be reached, or refuses us."""


def mirror_of(address: object) -> Path | None:
    """This machine's path for an address in a bucket, or None for anything else."""
    found = _ADDRESS.fullmatch(with_slashes(address))
    if found is None:
        return None
    scheme, key = found.groups()
    leaves_the_mirror = ".." in key.split("/")
    has_credentials = "@" in key.partition("/")[0]
    if leaves_the_mirror or has_credentials:
        return None
    return Path(cache_home(), _MIRRORS, scheme, key).resolve()


def address_of(path: object) -> str | None:
    """The address that a path in any machine's mirror stands for, or None for any other path."""
    _, _, in_the_mirror = with_slashes(path).partition(f"/{_MIRRORS}/")
    scheme, _, key = in_the_mirror.partition("/")
    return f"{scheme}://{key}" if key else None


def with_addresses(text: str) -> str:
    """Replaces each path of this machine's mirror in a message with its address."""
    mirrors = re.escape(str(Path(cache_home(), _MIRRORS).resolve()))
    return re.sub(rf"{mirrors}[/\\](s3|gs)[/\\](\S*)", lambda found: f"{found[1]}://{with_slashes(found[2])}", text)


def here(path: Path | str) -> Path:
    """This machine's path for what another one has named."""
    return mirror_of(address_of(path)) or Path(path)


def expect_answers(path: Path) -> None:
    """Notes that this path's bucket exists. Only then is its silence waited out, or a wrong address would hang."""
    address = address_of(path)
    if address:
        _known_to_answer.add(address.split("/")[2])


def fetch(path: Path | str, to: Path | None = None) -> Path:
    """Makes the mirror of a file or a folder, or else `to`, the same as the bucket, and returns that local path."""
    local = to or here(path)
    if not address_of(path):
        return local
    files = _files_to_fetch(path, local)
    for stale in {local, *local.rglob("*")} - files.keys():
        is_being_written = stale.parent.suffix == SCRATCH
        if stale.is_file() and not is_being_written:
            stale.unlink(missing_ok=True)
    for target, info in files.items():
        _download(path, info, target)
    return local


def _files_to_fetch(path: Path | str, local: Path) -> dict[Path, Any]:
    """pyarrow's FileInfo for a file, or for each file under a folder, by the local path that it goes to."""
    info = _ask(path, lambda system, key: system.get_file_info(key))
    if info.is_file:
        return {local: info}
    return {local / name: each for name, each in listing(path, recursive=True).items() if each.is_file}


def local_name(name: str) -> str:
    """Fetches a name that is in a bucket, and returns its path here. A Hub name or a local path stays as it is."""
    return str(fetch(name)) if address_of(name) else name


def send(path: Path, source: Path | None = None) -> None:
    """Uploads a file of the mirror, or else `source` in its place. It appears whole or not at all."""
    if address_of(path):
        _ask(path, lambda system, key: _copy(str(source or path), key, destination_filesystem=system))


def read(path: Path) -> bytes:
    """Reads a file straight from its bucket."""

    def whole(system: Any, key: str) -> bytes:
        with system.open_input_stream(key, compression=None) as stream:
            return bytes(stream.read())

    return _ask(path, whole)


def exists(path: Path) -> bool:
    return bool(_ask(path, lambda system, key: system.get_file_info(key).type))


def listing(path: Path | str, recursive: bool = False) -> dict[str, Any]:
    """pyarrow's FileInfo for what a folder holds, by name within it."""
    from pyarrow.fs import FileInfo, FileSelector, FileType

    def infos(system: Any, key: str) -> dict[str, Any]:
        # Google's store has no folders: only the names of the files within show them.
        selector = FileSelector(key, allow_not_found=True, recursive=recursive or system.type_name == "gcs")
        found = {each.path[len(key) + 1 :]: each for each in system.get_file_info(selector)}
        folders = {str(folder) for name in found for folder in PurePosixPath(name).parents[:-1]}
        found |= {name: FileInfo(f"{key}/{name}", FileType.Directory) for name in folders}
        wanted = (name for name in found if _stays_inside(name) and (recursive or "/" not in name))
        return {name: found[name] for name in wanted}

    return _ask(path, infos)


def delete(path: Path) -> None:
    """Deletes a file or a folder from its bucket, if it is there."""

    def file_or_folder(system: Any, key: str) -> None:
        info = system.get_file_info(key)
        if info.is_file:
            system.delete_file(key)
        elif info.type:
            system.delete_dir(key)

    with suppress(FileNotFoundError):  # the folder's own marker, which goes last, and may never have been there
        _ask(path, file_or_folder)


def _stays_inside(name: str) -> bool:
    """Whether a folder's path with this name after it is still in that folder. On Windows, a name may be a drive's."""
    return not Path(name).anchor and ".." not in Path(name).parts


def _download(path: Path | str, info: Any, target: Path) -> None:
    """Copies one file, unless the target has its size and its time already."""
    if target.is_file() and (target.stat().st_size, target.stat().st_mtime_ns) == (info.size, info.mtime_ns):
        return
    with replacing(target, durable=False) as scratch:
        _ask(path, lambda system, _: _copy(info.path, str(scratch), source_filesystem=system))
        if time.time() - info.mtime_ns / 1e9 > 2:  # S3 tells time in seconds, and a fresh file may change within one
            os.utime(scratch, ns=(info.mtime_ns, info.mtime_ns))


def _copy(source: str, destination: str, **systems: Any) -> None:
    from pyarrow.fs import LocalFileSystem, copy_files

    local = dict.fromkeys(("source_filesystem", "destination_filesystem"), LocalFileSystem())
    copy_files(source, destination, **local | systems)


def _ask(path: Path | str, request: Callable[[Any, str], T]) -> T:
    """Calls `request` with the path's file system and its key there, and tries again while the store is away."""
    scheme, key = str(address_of(path)).split("://", 1)
    bucket = key.partition("/")[0]
    started = time.monotonic()
    pause = 0.0
    while True:
        try:
            answer = request(_file_system(scheme, bucket, os.environ.get("AWS_ENDPOINT_URL")), key)
        except OSError as error:
            is_of_this_machines_disk = error.errno and scheme == "s3"
            if isinstance(error, FileNotFoundError) or is_of_this_machines_disk:
                raise
            _give_up_if_hopeless(scheme, bucket, redact(str(error)), time.monotonic() - started)
            if not pause:
                notice = f"{scheme}://{bucket} doesn't answer. Waiting up to {PATIENCE_SECONDS // 60} minutes."
                print(notice, file=sys.stderr)
            pause = min(_LONGEST_PAUSE, 2 * pause + 0.5)
            time.sleep(pause)
        else:
            _known_to_answer.add(bucket)
            return answer


def _give_up_if_hopeless(scheme: str, bucket: str, cause: str, seconds_waited: float) -> None:
    may_come_back = bucket in _known_to_answer and not _LASTING_FAULT.search(cause)
    if may_come_back and seconds_waited <= PATIENCE_SECONDS:
        return
    _known_to_answer.discard(bucket)
    remedy = "Check its name, the credentials and the network. The same command then carries on."
    raise BucketError(f"{scheme}://{bucket} can't be used ({cause}). {remedy}") from None


@functools.cache
def _file_system(scheme: str, bucket: str, endpoint: str | None) -> Any:
    from pyarrow.fs import GcsFileSystem, S3FileSystem, resolve_s3_region

    if scheme == "gs":
        is_emulated = "CLOUD_STORAGE_EMULATOR_ENDPOINT" in os.environ  # which Google's client reads for itself
        return GcsFileSystem(anonymous=is_emulated, retry_time_limit=timedelta(seconds=15))  # its own is 15 minutes
    named = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"
    region = named if endpoint else resolve_s3_region(bucket)
    # Writes in the background would pile a whole checkpoint up in memory.
    return S3FileSystem(endpoint_override=endpoint, region=region, background_writes=False)
