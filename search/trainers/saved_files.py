"""Reading the samples and the weights of a trainer that may be writing them just now."""

import json
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from PIL import Image

from trainable.data.clips import read_frames, read_timeline
from trainable.data.images import UNREADABLE, as_shown

SAMPLE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".mp4")

_LENGTH_BYTES = 8  # that state the length of a safetensors file's header
_LONGEST_HEADER = 100_000_000  # as that format has it


def open_samples(paths: list[Path]) -> list[Image.Image] | None:
    """Opens the pictures, with its middle frame for a clip. Returns None if any is half written or gone."""
    try:
        return [_middle_frame(path) for path in paths]
    except UNREADABLE:
        return None


def _middle_frame(path: Path) -> Image.Image:
    if path.suffix.lower() == ".mp4":
        content = path.read_bytes()
        [frame] = read_frames(content, [len(read_timeline(content).starts) // 2])
        return frame
    with Image.open(path) as image:
        image.seek(getattr(image, "n_frames", 1) // 2)
        return as_shown(image.copy())


def moment_in_the_header(path: Path) -> dict[str, int] | None:
    """Returns whichever of "step" and "epoch" a safetensors file's metadata gives, or None if the file isn't whole."""
    header = _header_if_whole(path)
    if header is None:
        return None
    metadata = header.get("__metadata__") or {}
    numbers = {}
    with suppress(ValueError, KeyError, TypeError):
        if "training_info" in metadata:  # ai-toolkit's
            numbers["step"] = int(json.loads(metadata["training_info"])["step"])
        else:  # kohya's
            numbers["step"] = int(metadata["ss_steps"])
            numbers["epoch"] = int(metadata["ss_epoch"])
    return numbers


def is_whole(path: Path) -> bool:
    """Whether a safetensors file is there, and is as long as its header says."""
    return _header_if_whole(path) is not None


def copy_if_whole(weights: Path, copy: Path) -> bool:
    """Copies a safetensors file, and returns whether that is whole, and wasn't changed or deleted meanwhile."""
    try:
        before = weights.stat()
        if not is_whole(weights):
            return False
        shutil.copyfile(weights, copy)
        return weights.stat().st_mtime_ns == before.st_mtime_ns and is_whole(copy)
    except FileNotFoundError:
        return False


def _header_if_whole(path: Path) -> dict[str, Any] | None:
    """Parses a header by hand, since safetensors maps a file, and a mapped file that shrinks ends the process."""
    try:
        with path.open("rb") as file:
            length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
            header = json.loads(file.read(min(length, _LONGEST_HEADER)))
        ends = [entry["data_offsets"][1] for name, entry in header.items() if name != "__metadata__"]
        whole_size = _LENGTH_BYTES + length + max(ends)
        return dict(header) if path.stat().st_size == whole_size else None
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None
