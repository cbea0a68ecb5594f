"""A model's small files and its list of files, from a folder or the Hub."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from trainable.errors import InputError

PICKLES = (".ckpt", ".bin", ".pt", ".pth")  # the endings of weights that can run code when loaded


def read_config(source: str, filename: str, key: str, revision: str | None = None) -> dict[str, Any] | None:
    path = Path(source, filename) if Path(source).is_absolute() else _download(source, filename, key, revision)
    if path is None or not path.is_file():
        return None
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError.at(key, f"{path} is damaged ({error}). Download the model again.") from None


def revision_of(source: str, filename: str, key: str) -> str | None:
    """The commit that a Hub model's name stands for on this machine now."""
    path = None if Path(source).is_absolute() else _download(source, filename, key, None)
    return path.parent.name if path else None


def cached_folder(repository: str, revision: str) -> Path:
    """Where the Hub's client keeps a commit's files on this machine."""
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE).expanduser() / f"models--{repository.replace('/', '--')}/snapshots/{revision}"


def file_sizes(repository: str, revision: str) -> dict[str, int]:
    """The size of each file of a commit. The Hub is asked only once; if it never has answered, the cache is listed."""
    from httpx2 import HTTPError
    from huggingface_hub import errors, get_cached_repo_tree, snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    # This stores the list, and takes a file or two that are here already. A cached model outlives its repository.
    with disable_progress_bars(), suppress(OSError, HTTPError):
        snapshot_download(repository, revision=revision, allow_patterns=["model_index.json", "config.json"])
    with suppress(errors.CachedRepoTreeNotFoundError):
        return {file.path: file.size for file in get_cached_repo_tree(repository, revision=revision)}
    folder = cached_folder(repository, revision)
    return {path.relative_to(folder).as_posix(): path.stat().st_size for path in folder.rglob("*") if path.is_file()}


def refusal(repository: str, error: Exception) -> str | None:
    """Why the Hub won't give a repository's files, and what to do, if that is what an error means."""
    from huggingface_hub import errors

    if isinstance(error, errors.GatedRepoError):
        return f"is gated. Accept its licence at https://huggingface.co/{repository}, then run `hf auth login`."
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        return "is neither a folder here nor a model on the Hub. Check the name; if it's private, run `hf auth login`."
    if isinstance(error, errors.RevisionNotFoundError):
        return "no longer has the commit that this machine knows. Remove it with `hf cache rm`, and start a new sweep."
    return None


def _download(repository: str, filename: str, key: str, revision: str | None) -> Path | None:
    from httpx2 import HTTPError
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache
    from huggingface_hub.utils import disable_progress_bars

    try:
        cached = try_to_load_from_cache(repository, filename, revision=revision)
        if cached is not None:  # a path, or a marker that the file is known not to exist
            return Path(cached) if isinstance(cached, str) else None
        with disable_progress_bars():
            return Path(hf_hub_download(repository, filename, revision=revision))
    except errors.RemoteEntryNotFoundError:
        return None
    except (errors.LocalEntryNotFoundError, errors.HFValidationError, HTTPError) as error:
        cause = refusal(repository, error)
    if not cause and filename != "model_index.json" and key != "vae":  # offline, an absent file looks unreachable
        return None
    remedy = "Check the name, the network and `hf auth login`, or name a local folder."
    cause = cause or f"can't be fetched from the Hub. {remedy}"
    raise InputError.at(key, f"{repository} {cause}")


def fingerprint(name: str) -> str:
    """A hub model is known by its name, a local one by evenly spaced slices of its files: weights run to tens of GB."""
    root = Path(name)
    if not root.is_absolute():
        return name
    hasher = hashlib.sha256()
    parts = sorted(path for ending in ("safetensors", "json", "onnx") for path in root.rglob(f"*.{ending}"))
    for path in [root] if root.is_file() else parts:
        size = path.stat().st_size
        with path.open("rb") as file:
            for offset in range(0, size, max(2**16, size // 64)):
                file.seek(offset)
                hasher.update(file.read(2**16))
    return hasher.hexdigest()
