"""A data set on the Hugging Face Hub: hf://datasets/OWNER/NAME, with an optional @REVISION and /FOLDER or /FILE."""

import glob
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from trainable.data.folder import check_size
from trainable.errors import InputError

_ADDRESS = re.compile(
    r"""
    hf://datasets/(?P<name>[^/@]+/[^/@]+)
    (?:@(?P<revision>[^/]+))?
    /?(?P<part>(?:(?!\.\.).)*?)/?$      # a folder or a file, with no `..` in it
    """,
    re.VERBOSE,
)
_PAGE_OR_ADDRESS = re.compile(
    r"""
    (?:https://huggingface\.co|hf:/)/datasets/(?P<name>[^/]+/[^/?#]+)
    (?:/(?:tree|blob|resolve)/(?P<revision>[^/]+))?
    (?P<rest>.*)
    """,
    re.VERBOSE,
)


def is_address(name: str) -> bool:
    return _ADDRESS.fullmatch(name) is not None


def address_for(name: str) -> str | None:
    """Turns an address, or the URL of a data set's page, into an address. Anything else gives None."""
    with_both_slashes = re.sub(":/+", "://", name)  # a Path keeps only one
    found = _PAGE_OR_ADDRESS.fullmatch(with_both_slashes)
    if not found:
        return None
    revision = f"@{found['revision']}" if found["revision"] else ""
    address = f"hf://datasets/{found['name']}{revision}{found['rest']}"
    return address if is_address(address) else None


def download(address: str) -> tuple[Path, str]:
    """Returns the path of a data set's files, and its address pinned to their commit."""
    from httpx2 import HTTPError
    from huggingface_hub import errors

    found = _ADDRESS.fullmatch(address)
    assert found
    name, revision, part = found.group("name", "revision", "part")
    try:
        snapshot = _snapshot(address, name, revision, part)
    except errors.GatedRepoError:
        remedy = f"Accept its terms at https://huggingface.co/datasets/{name}, then run `hf auth login`."
        raise InputError(f"{name} is gated. {remedy}") from None
    except (HTTPError, OSError, errors.HFValidationError):
        remedy = "Check its name and the network; if it's private, run `hf auth login`."
        raise InputError(f"{address} can't be fetched from the Hub. {remedy}") from None
    commit = snapshot.name
    return snapshot / part, f"hf://datasets/{name}@{commit}/{part}"


def _snapshot(address: str, name: str, revision: str | None, part: str) -> Path:
    """The data set's folder in the Hub's cache. As with models, a copy on this machine is taken without asking."""
    from huggingface_hub import HfApi, errors, snapshot_download

    repository: dict[str, Any] = {"repo_id": name, "repo_type": "dataset", "revision": revision}
    patterns = [glob.escape(part), f"{glob.escape(part)}/*"] if part else None
    with suppress(errors.LocalEntryNotFoundError):
        snapshot = Path(snapshot_download(**repository, allow_patterns=patterns, local_files_only=True))
        if (snapshot / part).exists():
            return snapshot

    files = size = 0
    for item in HfApi().list_repo_tree(**repository, recursive=True):
        if not part or f"{item.path}/".startswith(f"{part}/"):
            files += 1
            size += getattr(item, "size", 0)  # a folder has none
            check_size(address, files, size)
    return Path(snapshot_download(**repository, allow_patterns=patterns))
