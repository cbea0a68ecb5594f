"""Which files in a folder hold a part's weights, and whether their headers show an unfinished download."""

import json
from collections.abc import Iterator
from pathlib import Path

from trainable.errors import Problem
from trainable.formats.files import is_whole_tensor_file
from trainable.models.downloads import is_weights_of
from trainable.models.source import ModelSource
from trainable.registry.families import parts_of

_LFS_POINTER = b"version https://git-lfs"
_DOWNLOAD_AGAIN = "Download it again."


def unfinished_downloads(source: ModelSource) -> Iterator[Problem]:
    """A problem for each file that would be loaded from a folder, and can't be."""
    family, folders = source.family, {}
    if not source.checkpoint:
        parts = [*family.denoisers, *parts_of(family.encoders), *family.picture_parts, *([] if source.vae else ["vae"])]
        folders = {Path(source.base, "" if source.flat else part): "model" for part in parts if source.has(part)}
    for key, name in (("vae", source.vae), ("image_encoder", source.image_encoder)):
        folders |= {Path(name): key} if name else {}
    for folder, key in folders.items():
        if folder.is_absolute():
            files = [folder] if folder.is_file() else _weights_in(folder, source.variant)
            yield from (Problem(fault, key) for file in files for fault in _faults_of(file))


def variants_to_try(variant: str | None) -> list[str | None]:
    """In order. A repository may have a variant of some parts alone, or nothing but one in half precision."""
    return list(dict.fromkeys([variant, None, "fp16", "bf16"]))


def _weights_in(folder: Path, variant: str | None) -> list[Path]:
    """The files of the first variant that is there, as the loader takes them, with any index of shards."""
    for each in variants_to_try(variant):
        if files := [path for path in sorted(folder.glob("*")) if is_weights_of(each, path.name)]:
            return files
    return []


def _faults_of(path: Path) -> Iterator[str]:
    if not path.exists():
        yield f"{path} is a link to nothing. {_DOWNLOAD_AGAIN}"
    elif path.suffix == ".json":
        yield from _faults_of_an_index(path)
    elif not is_whole_tensor_file(path):
        with path.open("rb") as file:
            is_a_pointer = file.read(len(_LFS_POINTER)) == _LFS_POINTER
        if is_a_pointer:
            yield f"{path} is only Git's pointer to the weights. Run `git lfs pull` in that folder."
        else:
            yield f"{path} is cut short or damaged. {_DOWNLOAD_AGAIN}"


def _faults_of_an_index(index: Path) -> Iterator[str]:
    try:
        shards = _shards_named_by(index)
    except (ValueError, KeyError, TypeError, AttributeError):
        yield f"{index} is damaged. {_DOWNLOAD_AGAIN}"
        return
    for shard in shards:
        if not shard.exists():
            yield f"{shard} is missing, though {index.name} names it. {_DOWNLOAD_AGAIN}"


def shards_in(folder: Path, variant: str | None) -> list[Path]:
    """The files to read a part's tensors from. Any that its index doesn't name is left from another save."""
    files = _weights_in(folder, variant)
    if index := next((path for path in files if path.suffix == ".json"), None):
        return _shards_named_by(index)
    return files


def _shards_named_by(index: Path) -> list[Path]:
    return [index.with_name(name) for name in sorted(set(json.loads(index.read_bytes())["weight_map"].values()))]
