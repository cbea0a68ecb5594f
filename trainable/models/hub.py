"""A model's small files and headers, from a folder or the Hub."""

import hashlib
import json
from pathlib import Path
from typing import Any

from trainable.errors import InputError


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


def _download(repository: str, filename: str, key: str, revision: str | None) -> Path | None:
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(repository, filename, revision=revision)
        if cached is not None:  # a path, or a marker that the file is known not to exist
            return Path(cached) if isinstance(cached, str) else None
        return Path(hf_hub_download(repository, filename, revision=revision))
    except errors.GatedRepoError:
        remedy = f"is gated. Accept its licence at https://huggingface.co/{repository}, then run `hf auth login`."
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        remedy = (
            "is neither a folder here nor a model on the Hub. Check the name; if it's private, run `hf auth login`."
        )
    except errors.RemoteEntryNotFoundError:
        return None
    except (errors.LocalEntryNotFoundError, errors.HfHubHTTPError):
        if filename != "model_index.json" and key != "vae":  # offline, an absent file looks like an unreachable one
            return None
        remedy = (
            "can't be fetched from the Hub. Check the name, the network and `hf auth login`, or name a local folder."
        )
    raise InputError.at(key, f"{repository} {remedy}")


def fingerprint(name: str) -> str:
    """A hub model is known by its name, a local one by evenly spaced slices of its files: weights run to tens of GB."""
    root = Path(name)
    if not root.is_absolute():
        return name
    hasher = hashlib.sha256()
    for path in [root] if root.is_file() else sorted([*root.rglob("*.safetensors"), *root.rglob("*.json")]):
        size = path.stat().st_size
        with path.open("rb") as file:
            for offset in range(0, size, max(2**16, size // 64)):
                file.seek(offset)
                hasher.update(file.read(2**16))
    return hasher.hexdigest()
