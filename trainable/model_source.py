"""Where a model's parts come from and which family it is, read from its configs without loading weights."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainable.errors import InputError, Problem
from trainable.families import FAMILIES, Family
from trainable.files import digest

_SUPPORTED = "diffsweep trains DDPM, SD 1.x and 2.x, SDXL, SD3, Flux.1 and 8-channel edit models"
_PICKLES = (".ckpt", ".bin", ".pt", ".pth")


@dataclass(frozen=True)
class ModelSource:
    family: Family
    base: str  # the hub name or folder with the configs, and with the weights that `checkpoint` and `vae` don't give
    checkpoint: str | None
    vae: str | None
    variant: str | None
    index: dict[str, Any]  # model_index.json
    denoiser_config: dict[str, Any]
    flat: bool  # old DDPM repositories have no subfolders
    vae_factor: int
    fingerprint: str

    @property
    def name(self) -> str:
        name = self.checkpoint or self.base
        return Path(name).name if Path(name).is_absolute() else name

    @property
    def size_multiple(self) -> int:
        """Image sides must be multiples of this."""
        if self.family.flow:
            return self.vae_factor * 2  # 2 × 2 patches
        return (
            max(8, self.vae_factor) if self.family.clips else 2 ** (len(self.denoiser_config["block_out_channels"]) - 1)
        )

    @property
    def native_resolution(self) -> int:
        size = self.denoiser_config.get("sample_size") or 128  # Flux states none
        return self.vae_factor * (size if isinstance(size, int) else min(size))


def read_model(
    model: str, base_model: str | None = None, vae: str | None = None, variant: str | None = None
) -> ModelSource:
    """Each argument is a hub name or an absolute path."""
    for key, name in (("model", model), ("vae", vae)):
        if name and name.lower().endswith(_PICKLES):
            raise _refuse(key, f"{name} is a pickle, which can run code when loaded. Convert it to .safetensors.")
        if name and Path(name).is_absolute() and not Path(name).exists():
            raise _refuse(key, f"{name} doesn't exist. Relative paths start at the sweep file's folder.")
    checkpoint = model if Path(model).is_file() else None
    if base_model and not checkpoint:
        raise _refuse("base_model", "only applies when model is a single .safetensors file. Remove it.")
    base, key = (_base_of(checkpoint, base_model), "base_model") if checkpoint else (model, "model")

    index = _config(base, "model_index.json", key)
    if index is None:
        raise _refuse(key, f"{base} has no model_index.json. Name a whole diffusers pipeline or a .safetensors file.")
    family = next((family for family in FAMILIES.values() if index.get("_class_name") in family.pipelines), None)
    if family is None:
        raise _refuse(key, f"{base} is a {index.get('_class_name')}, and {_SUPPORTED}.")
    nested = _config(base, f"{family.denoiser}/config.json", key)
    config = nested or _config(base, "config.json", key)
    if config is None:
        raise _refuse(key, f"{base} has no {family.denoiser}/config.json. Download the model again.")
    if family.name == "sd" and config.get("in_channels") == 8:
        family = FAMILIES["edit"]
    if flaw := _unsupported(family, index, config):
        raise _refuse(key, f"{base} {flaw}, and {_SUPPORTED}.")
    if vae and not family.clips:
        raise _refuse("vae", "this model works on pixels and has no VAE. Remove it.")
    if vae and not Path(vae).is_file() and _config(vae, "config.json", "vae") is None:
        raise _refuse("vae", f"{vae} has no config.json. Name the VAE's own repository, folder or file.")
    denoiser_folder = Path(base, family.denoiser if nested else "")
    if not checkpoint and denoiser_folder.is_absolute() and not any(denoiser_folder.glob("*.safetensors")):
        raise _refuse(
            key, f"{denoiser_folder} has no .safetensors weights. Pickled ones are never loaded: convert them."
        )

    vae_config = _config(base, "vae/config.json", key) if family.clips else None
    return ModelSource(
        family=family,
        base=base,
        checkpoint=checkpoint,
        vae=vae,
        variant=variant,
        index=index,
        denoiser_config=config,
        flat=nested is None,
        vae_factor=2 ** (len(vae_config["block_out_channels"]) - 1) if vae_config else 1,
        fingerprint=digest([_fingerprint(name) for name in (base, checkpoint, vae) if name], variant),
    )


def _refuse(key: str, message: str) -> InputError:
    return InputError(Problem(message, key))


def _unsupported(family: Family, index: dict[str, Any], config: dict[str, Any]) -> str | None:
    if config.get("in_channels") not in family.channels:
        return f"takes {config.get('in_channels')} input channels (an inpainting, depth or control model?)"
    if config.get("quantization_config"):
        return "is quantised"
    if config.get("num_class_embeds") or config.get("time_cond_proj_dim"):
        return "needs a class label or a distilled guidance input"
    for part in (family.denoiser, "scheduler"):
        if part not in index:
            return f"lists no {part}"
    if str(index["scheduler"][1]).startswith("EDM"):
        return "uses EDM preconditioning"
    for part in (family.denoiser, "scheduler", "vae", *family.text_parts):
        if index.get(part, [None])[0] not in ("diffusers", "transformers", None):
            return f"brings its own code for {part}, which is never run"
    return None


def _config(source: str, filename: str, key: str) -> dict[str, Any] | None:
    path = Path(source, filename) if Path(source).is_absolute() else _download(source, filename, key)
    if path is None or not path.is_file():
        return None
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise _refuse(key, f"{path} is damaged ({error}). Download the model again.") from None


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
    raise _refuse(key, f"{repository} {remedy}")


def _base_of(checkpoint: str, base_model: str | None) -> str:
    """The pipeline whose configs a single file needs."""
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(checkpoint, "numpy") as file:
            shapes = {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise _refuse("model", f"{checkpoint} isn't a whole .safetensors file ({error}). Download it again.") from None
    if any(".lora_" in name for name in shapes):
        raise _refuse("model", f"{checkpoint} is a LoRA. Name the model that it was trained on.")
    if base_model:
        return base_model
    # diffusers takes whatever it doesn't recognise for SD 1.5, so only ask about checkpoints in an original layout.
    if not any(name.startswith(("model.diffusion_model.", "double_blocks.", "joint_blocks.")) for name in shapes):
        raise _refuse("model", f"can't tell which model {checkpoint} is. Add base_model: its hub name or folder.")
    import torch
    from diffusers.loaders.single_file_utils import fetch_diffusers_config

    hollow = {name: torch.empty(shape, device="meta") for name, shape in shapes.items()}
    return str(fetch_diffusers_config(hollow)["pretrained_model_name_or_path"])


def _fingerprint(name: str) -> str:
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
