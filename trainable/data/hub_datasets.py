"""A data set on the Hugging Face Hub: hf://datasets/OWNER/NAME, with an optional @REVISION and /FOLDER or /FILE."""

import re
from contextlib import suppress
from functools import partial
from glob import escape
from pathlib import Path

from trainable.data.folder import check_size
from trainable.errors import InputError

_ADDRESS = re.compile(r"hf://datasets/([^/@]+/[^/@]+)(?:@([^/]+))?/?((?:(?!\.\.).)*?)/?$")
_PAGE = re.compile(r"(?:https://huggingface\.co|hf:/)/datasets/([^/]+/[^/?#]+)(?:/(?:tree|blob|resolve)/([^/]+))?(.*)")


def is_address(name: str) -> bool:
    return bool(_ADDRESS.fullmatch(name))


def address_for(name: str) -> str | None:
    """Also from the address of its page, or from what a Path has made of one."""
    found = _PAGE.fullmatch(re.sub(":/+", "://", name))
    address = found and f"hf://datasets/{found[1]}{f'@{found[2]}' if found[2] else ''}{found[3]}"
    return address if address and is_address(address) else None


def download(address: str) -> tuple[Path, str]:
    """Its files, and its address at their commit. As with models, a copy on this machine is taken without asking."""
    from httpx2 import HTTPError
    from huggingface_hub import HfApi, errors, snapshot_download

    name, revision, part = _ADDRESS.findall(address)[0]
    which = {"repo_id": name, "repo_type": "dataset", "revision": revision or None}
    snapshot = partial(snapshot_download, **which, allow_patterns=[escape(part), f"{escape(part)}/*"] if part else None)
    root = None
    try:
        with suppress(errors.LocalEntryNotFoundError):
            root = Path(str(snapshot(local_files_only=True)))
        if not root or not (root / part).exists():
            count = size = 0
            for each in HfApi().list_repo_tree(**which, recursive=True):
                if not part or f"{each.path}/".startswith(f"{part}/"):
                    check_size(address, count := count + 1, size := size + getattr(each, "size", 0))
            root = Path(str(snapshot()))
    except errors.GatedRepoError:
        remedy = f"Accept its terms at https://huggingface.co/datasets/{name}, then run `hf auth login`."
        raise InputError(f"{name} is gated. {remedy}") from None
    except (HTTPError, OSError, errors.HFValidationError):
        remedy = "Check its name and the network; if it's private, run `hf auth login`."
        raise InputError(f"{address} can't be fetched from the Hub. {remedy}") from None
    return root / part, f"hf://datasets/{name}@{root.name}/{part}"
