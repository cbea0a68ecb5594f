"""Finding, before a local model is loaded, the weights that are missing, cut short or only pickled."""

from collections.abc import Iterator
from pathlib import Path

from trainable.errors import Problem
from trainable.formats.files import is_whole_tensor_file
from trainable.models.hub import PICKLES
from trainable.models.source import ModelSource
from trainable.models.weight_files import Variant, is_whole_set, shards_named_by, weights_in
from trainable.registry.families import parts_of

_LFS_POINTER = b"version https://git-lfs"
_DOWNLOAD_AGAIN = "Download it again."


def weight_problems(source: ModelSource) -> Iterator[Problem]:
    """Yields a problem for each local file of weights that would be loaded, and can't be."""
    networks = {"vae", *source.family.denoisers, *(encoder.part for encoder in source.family.encoders)}
    for place, key in _places_loaded_from(source).items():
        if not place.is_absolute():  # it is on the Hub
            continue
        faults = _faults_of_a_file(place) if place.is_file() else _faults_of_a_folder(place, source.variant)
        for fault in faults:
            yield Problem(fault, key)
        if place.name in networks and not any(path.suffix in (".safetensors", *PICKLES) for path in place.glob("*")):
            yield Problem(f"{place} has no weights. {_DOWNLOAD_AGAIN}", key)


def _places_loaded_from(source: ModelSource) -> dict[Path, str]:
    """Each folder or file that a part comes from, with the sweep file's key that named it."""
    family = source.family
    places = {}
    if not source.checkpoint:
        parts = [*family.denoisers, *parts_of(family.encoders), *family.picture_parts]
        if not source.vae:
            parts.append("vae")
        places = {Path(source.base, source.subfolder_of(part)): "model" for part in parts if source.has(part)}
    if source.vae:
        places[Path(source.vae)] = "vae"
    if source.image_encoder:
        places[Path(source.image_encoder)] = "image_encoder"
    return places


def _faults_of_a_folder(folder: Path, variant: Variant) -> Iterator[str]:
    files = weights_in(folder, variant)
    if not files and any(path.suffix in PICKLES for path in folder.glob("*")):
        yield f"{folder} has only pickled weights, which can run code when loaded. Convert them to .safetensors."
    has_an_index = any(path.suffix == ".json" for path in files)
    if files and not has_an_index and not is_whole_set([path.name for path in files]):
        yield f"{folder} has shards of weights, but not the index that lists them. {_DOWNLOAD_AGAIN}"
    for path in files:
        yield from _faults_of_a_file(path)


def _faults_of_a_file(path: Path) -> Iterator[str]:
    if not path.exists():
        yield f"{path} is a link to nothing. {_DOWNLOAD_AGAIN}"
    elif path.suffix == ".json":
        yield from _faults_of_an_index(path)
    elif _is_an_lfs_pointer(path):
        yield f"{path} is only Git's pointer to the weights. Run `git lfs pull` in that folder."
    elif not is_whole_tensor_file(path):
        yield f"{path} is cut short or damaged. {_DOWNLOAD_AGAIN}"


def _faults_of_an_index(index: Path) -> Iterator[str]:
    try:
        shards = shards_named_by(index)
    except (ValueError, KeyError, TypeError, AttributeError):
        yield f"{index} is damaged. {_DOWNLOAD_AGAIN}"
        return
    for shard in shards:
        if not shard.exists():
            yield f"{shard} is missing, though {index.name} names it. {_DOWNLOAD_AGAIN}"


def _is_an_lfs_pointer(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_LFS_POINTER)) == _LFS_POINTER
