"""Writing files so that a reader, or a crash, never sees half of one."""

import hashlib
import json
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError, safe_open


@contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yields a scratch path that takes `path`'s place once the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        scratch.touch()
        usual_mode = scratch.stat().st_mode  # safetensors puts a file of its own there, which only its owner may read
        yield scratch
        if scratch.stat().st_mode != usual_mode:
            scratch.chmod(usual_mode)
        if durable:
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
        scratch.replace(path)
    except SafetensorError as error:  # it reports the system's errors as text
        if found := re.search(r"os error (\d+)", str(error)):
            raise OSError(int(found[1]), os.strerror(int(found[1])), str(path)) from error
        raise
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str, durable: bool = True) -> None:
    with replacing(path, durable) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def is_whole_tensor_file(path: Path) -> bool:
    """Its header states its length, so one that was cut short shows without being read."""
    try:
        with safe_open(path, "numpy"):
            return True
    except (OSError, SafetensorError):
        return False


def digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


def cache_home() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
