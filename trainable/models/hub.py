"""A model's small files and headers, from a folder or the Hub."""

import hashlib
import json
from pathlib import Path
from typing import Any

from trainable.errors import InputError


def read_config(source: str, filename: str, key: str) -> dict[str, Any] | None:
    path = Path(source, filename) if Path(source).is_absolute() else _download(source, filename, key)
    if path is None or not path.is_file():
        return None
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError.at(key, f"{path} is damaged ({error}). Download the model again.") from None


def _download(repository: str, filename: str, key: str) -> Path | None:
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(repository, filename)
        if cached is not None:  # a path, or a marker that the file is known not to exist
            return Path(cached) if isinstance(cached, str) else None
        return Path(hf_hub_download(repository, filename))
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


def base_of(checkpoint: str, base_model: str | None) -> str:
    """The pipeline whose configs a single file needs."""
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(checkpoint, "numpy") as file:
            shapes = {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise InputError.at(
            "model", f"{checkpoint} isn't a whole .safetensors file ({error}). Download it again."
        ) from None
    if any(".lora_" in name for name in shapes):
        raise InputError.at("model", f"{checkpoint} is a LoRA. Name the model that it was trained on.")
    if base_model:
        return base_model
    # diffusers takes whatever it doesn't recognise for SD 1.5, so only ask about checkpoints in an original layout.
    if not any(name.startswith(("model.diffusion_model.", "double_blocks.", "joint_blocks.")) for name in shapes):
        raise InputError.at("model", f"can't tell which model {checkpoint} is. Add base_model: its hub name or folder.")
    import torch
    from diffusers.loaders.single_file_utils import fetch_diffusers_config

    hollow = {name: torch.empty(shape, device="meta") for name, shape in shapes.items()}
    return str(fetch_diffusers_config(hollow)["pretrained_model_name_or_path"])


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
