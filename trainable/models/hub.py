"""A model's small files and its list of files, from a folder or the Hub."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from trainable.errors import InputError

PICKLES = (".ckpt", ".bin", ".pt", ".pth")  # the endings of weights that can run code when loaded

# Stored sweeps hold fingerprints, so these must never change.
_FINGERPRINTED = ("*.safetensors", "*.json", "*.onnx")
_SLICE_BYTES = 2**16
_SLICES_A_FILE = 64


def read_config(source: str, filename: str, key: str, revision: str | None = None) -> dict[str, Any] | None:
    """Reads a JSON file of a folder or a repository, or returns None if there is none. An error names `key`."""
    path = Path(source, filename) if Path(source).is_absolute() else _fetch_small_file(source, filename, key, revision)
    if path is None or not path.is_file():
        return None
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError.at(key, f"{path} is damaged ({error}). Download the model again.") from None


def revision_of(source: str, filename: str, key: str) -> str | None:
    """Returns the commit that a hub name stands for on this machine, by way of a file at the repository's top."""
    if Path(source).is_absolute():
        return None
    path = _fetch_small_file(source, filename, key, revision=None)
    return path.parent.name if path else None  # the cache has a folder for each commit


def cached_folder(repository: str, revision: str) -> Path:
    """Returns where the Hub's client keeps a commit's files on this machine."""
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE).expanduser() / f"models--{repository.replace('/', '--')}/snapshots/{revision}"


def file_sizes(repository: str, revision: str) -> dict[str, int]:
    """Returns the size of each file of a commit. The Hub is asked once; until it has answered, the cache is listed."""
    from httpx2 import HTTPError
    from huggingface_hub import errors, get_cached_repo_tree, snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    # This call is made for the list of files that it caches. It may fail: a cached model outlives its repository.
    with disable_progress_bars(), suppress(OSError, HTTPError):
        snapshot_download(repository, revision=revision, allow_patterns=["model_index.json", "config.json"])
    with suppress(errors.CachedRepoTreeNotFoundError):
        return {file.path: file.size for file in get_cached_repo_tree(repository, revision=revision)}
    folder = cached_folder(repository, revision)
    return {path.relative_to(folder).as_posix(): path.stat().st_size for path in folder.rglob("*") if path.is_file()}


def explain_refusal(repository: str, error: Exception) -> str | None:
    """Says why the Hub refuses a repository and what to do, in words that follow its name. None for other errors."""
    from huggingface_hub import errors

    if isinstance(error, errors.GatedRepoError):
        return f"is gated. Accept its licence at https://huggingface.co/{repository}, then run `hf auth login`."
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        return "is neither a folder here nor a model on the Hub. Check the name; if it's private, run `hf auth login`."
    if isinstance(error, errors.RevisionNotFoundError):
        return "no longer has the commit that this machine knows. Remove it with `hf cache rm`, and start a new sweep."
    return None


def _fetch_small_file(repository: str, filename: str, key: str, revision: str | None) -> Path | None:
    """Returns a file from the cache, or else from the Hub. None means that the repository has no such file."""
    from httpx2 import HTTPError
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache
    from huggingface_hub.utils import disable_progress_bars

    try:
        cached = try_to_load_from_cache(repository, filename, revision=revision)
        if isinstance(cached, str):
            return Path(cached)
        if cached is not None:  # a marker that the file is known not to exist
            return None
        with disable_progress_bars():
            return Path(hf_hub_download(repository, filename, revision=revision))
    except errors.RemoteEntryNotFoundError:
        return None
    except (errors.LocalEntryNotFoundError, errors.HFValidationError, HTTPError) as error:
        refusal = explain_refusal(repository, error)
    if refusal:
        raise InputError.at(key, f"{repository} {refusal}")

    # Offline, a file that doesn't exist looks unreachable too. So only one that must exist is an error.
    if filename == "model_index.json" or key == "vae":
        remedy = "Check the name, the network and `hf auth login`, or name a local folder."
        raise InputError.at(key, f"{repository} can't be fetched from the Hub. {remedy}")
    return None


def fingerprint(name: str) -> str:
    """Identifies a hub model by its name, and a local one by evenly spaced slices of its files, which may be huge."""
    root = Path(name)
    if not root.is_absolute():
        return name
    paths = [root] if root.is_file() else sorted(path for pattern in _FINGERPRINTED for path in root.rglob(pattern))
    hasher = hashlib.sha256()
    for path in paths:
        size = path.stat().st_size
        spacing = max(_SLICE_BYTES, size // _SLICES_A_FILE)
        with path.open("rb") as file:
            for offset in range(0, size, spacing):
                file.seek(offset)
                hasher.update(file.read(_SLICE_BYTES))
    return hasher.hexdigest()
