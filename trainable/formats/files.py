"""Writing files so that a reader, or a crash, never sees half of one."""

import hashlib
import json
import os
import re
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open

from trainable.windows import rename_over, system_error

SCRATCH = ".partial"  # ends the name of each hidden folder that a file is written in
LONGEST_PAUSE_IN_A_WRITE = 600  # seconds


@contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yields a scratch path that takes `path`'s place once the block ends without an error."""
    # A folder, so that it also holds whatever a library writes beside the file.
    folder = path.with_name(f".{uuid.uuid4().hex}{SCRATCH}")
    scratch = folder / "file"
    folder.mkdir(parents=True)
    try:
        scratch.touch()
        usual_mode = scratch.stat().st_mode  # safetensors puts a file of its own there, which only its owner may read
        yield scratch
        if scratch.stat().st_mode != usual_mode:
            scratch.chmod(usual_mode)
        if durable:
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
        rename_over(scratch, path)
    except SafetensorError as error:  # it reports the system's errors as text
        found = re.search(r"os error (\d+)", str(error))
        if found:
            raise system_error(int(found[1]), path) from error
        raise
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def remove_abandoned_writes(folder: Path, pattern: str = "**", idle_seconds: float = 0) -> None:
    """Deletes what killed processes had half written, in the subfolders that match a glob pattern.

    Where another process may be writing, only what has been idle for so many seconds is taken for abandoned.
    """
    for scratch in list(folder.glob(f"{pattern}/.{'[0-9a-f]' * 32}{SCRATCH}")):
        with suppress(OSError):
            last_written = max(path.stat().st_mtime for path in (scratch, *scratch.glob("*")))
            if idle_seconds and time.time() - last_written < idle_seconds:
                continue
            if scratch.is_dir():
                shutil.rmtree(scratch)
            else:
                scratch.unlink()


def write_text(path: Path, text: str, durable: bool = True) -> None:
    with replacing(path, durable) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def is_whole_tensor_file(path: Path) -> bool:
    """Whether a safetensors file is as long as its header says. It reads no tensor."""
    try:
        with safe_open(path, "numpy"):
            return True
    except (OSError, SafetensorError):
        return False


def digest(*values: object) -> str:
    """A hash of values that JSON can hold. Stored names are made of it, so it must never change."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def cache_home() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
