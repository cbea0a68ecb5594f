"""Files in an s3:// or gs:// bucket, through pyarrow's file systems, as Ray reaches them.

Each has a path in a mirror under this machine's cache folder, so the rest of the code sees only paths. That path spells
its address, so any other machine can tell its own from it. On any other path, `fetch` and `send` do nothing.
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

_MIRRORS = "diffsweep-buckets"
_ADDRESS = re.compile(r"(s3|gs):/+([^/]+.*)")  # a Path has made one slash of the two
_LASTING_FAULT = re.compile(
    "ACCESS_DENIED|ACCESS_KEY|SIGNATURE|NO_SUCH_BUCKET|PERMISSION_DENIED|UNAUTHENTICATED|status 40[03]"
)
_known_to_answer: set[str] = set()

T = TypeVar("T")


class BucketError(SweepError, OSError):
    """A bucket can't be reached, or refuses us."""

    pass


def mirror_of(address: object) -> Path | None:
    found = _ADDRESS.fullmatch(with_slashes(address))
    if found is None or ".." in found[2].split("/") or "@" in found[2].partition("/")[0]:
        return None
    return Path(cache_home(), _MIRRORS, found[1], found[2]).resolve()


def address_of(path: object) -> str | None:
    scheme, _, rest = with_slashes(path).partition(f"/{_MIRRORS}/")[2].partition("/")
    return f"{scheme}://{rest}" if rest else None


def with_addresses(text: str) -> str:
    """A message about this machine's mirror, as one about the bucket."""
    mirrors = re.escape(str(Path(cache_home(), _MIRRORS).resolve()))
    return re.sub(rf"{mirrors}[/\\](s3|gs)[/\\](\S*)", lambda found: f"{found[1]}://{with_slashes(found[2])}", text)


def here(path: Path | str) -> Path:
    """This machine's path for what another one has named."""
    return mirror_of(address_of(path)) or Path(path)


def expect_answers(path: Path) -> None:
    """Silence is waited out only where the bucket is known to be there. Otherwise a wrong address would hang."""
    if address := address_of(path):
        _known_to_answer.add(address.split("/")[2])


def fetch(path: Path | str, to: Path | None = None) -> Path:
    """Makes the mirror of a file or a folder, or else `to`, the same as the bucket."""
    local = to or here(path)
    if address_of(path):
        own = _ask(path, lambda system, key: system.get_file_info(key))
        files = (
            {local: own}
            if own.is_file
            else {local / name: each for name, each in listing(path, True).items() if each.is_file}
        )
        for stale in {local, *local.rglob("*")} - files.keys():
            if stale.is_file() and stale.parent.suffix != SCRATCH:
                stale.unlink(missing_ok=True)
        for target, info in files.items():
            _download(path, info, target)
    return local


def local_name(name: str) -> str:
    """For what may be a Hub name, a local path or a bucket's."""
    return str(fetch(name)) if address_of(name) else name


def send(path: Path, source: Path | None = None) -> None:
    """A file of the mirror, or else `source`. It appears whole or not at all."""
    if address_of(path):
        _ask(path, lambda system, key: _copy(str(source or path), key, destination_filesystem=system))


def read(path: Path) -> bytes:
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
    def whichever(system: Any, key: str) -> None:
        if (info := system.get_file_info(key)).type:
            (system.delete_file if info.is_file else system.delete_dir)(key)

    with suppress(FileNotFoundError):  # the folder's own marker, which goes last, and may never have been there
        _ask(path, whichever)


def _stays_inside(name: str) -> bool:
    """Whether a folder's path with this name after it is still in that folder. On Windows, a name may be a drive's."""
    return not Path(name).anchor and ".." not in Path(name).parts


def _download(path: Path | str, info: Any, target: Path) -> None:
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
    """Waits out a store that has gone away."""
    scheme, key = str(address_of(path)).split("://", 1)
    bucket, started, pause = key.partition("/")[0], time.monotonic(), 0.0
    while True:
        try:
            answer = request(_file_system(scheme, bucket, os.environ.get("AWS_ENDPOINT_URL")), key)
        except OSError as error:
            cause = redact(str(error))
            if isinstance(error, FileNotFoundError) or (error.errno and scheme == "s3"):  # or this machine's disk
                raise
            is_hopeless = _LASTING_FAULT.search(cause) or time.monotonic() - started > PATIENCE_SECONDS
            if is_hopeless or bucket not in _known_to_answer:
                _known_to_answer.discard(bucket)
                remedy = "Check its name, the credentials and the network. The same command then carries on."
                raise BucketError(f"{scheme}://{bucket} can't be used ({cause}). {remedy}") from None
            if not pause:
                print(
                    f"{scheme}://{bucket} doesn't answer. Waiting up to {PATIENCE_SECONDS // 60} minutes.",
                    file=sys.stderr,
                )
            time.sleep(pause := min(5, 2 * pause + 0.5))
        else:
            _known_to_answer.add(bucket)
            return answer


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
