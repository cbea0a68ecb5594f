"""Reading any trainer's LoRA file into pairs of matrices, under the names that the file gives their layers."""

import json
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from peft.utils.other import get_pattern_key
from safetensors import SafetensorError, safe_open
from torch import Tensor

from trainable.errors import InputError
from trainable.phrases import counted

_ROLES = {
    "down": re.compile(r"(\.lora_A(\.default)?|\.lora_down|[._]lora(_linear_layer)?\.down)\.weight$"),
    "up": re.compile(r"(\.lora_B(\.default)?|\.lora_up|[._]lora(_linear_layer)?\.up)\.weight$"),
    "alpha": re.compile(r"\.alpha$"),
    "magnitude": re.compile(r"\.(lora_magnitude_vector(\.default)?(\.weight)?|magnitude)$"),
    "dora_scale": re.compile(r"\.dora_scale$"),  # the same, but along either axis
}
_OTHER_KINDS = {
    "lokr_w": "It is a LoKr",
    "hada_w": "It is a LoHa",
    "oft_": "It is an OFT adapter",
    "lora_mid": "Its convolutions are split in three (Tucker)",
    "bundle_emb": "It holds an embedding too",
}
PEFT_CONFIG = "adapter_config.json"


class NotFiniteError(InputError):
    """A file's weights hold NaN or infinity."""


@dataclass
class LayerUpdate:
    """What a file adds to one layer: `up` times `down`, with every scale folded into `up`."""

    down: Tensor
    up: Tensor
    magnitude: Tensor | None = None  # of a DoRA


def read_lora(path: Path) -> dict[str, LayerUpdate]:
    """Every tensor of a file, in fp32. Raises InputError, with the cause, if any is no part of a LoRA or a DoRA."""
    try:
        written_at = path.stat().st_mtime_ns
        # A mapped file that its trainer overwrites would end this process with SIGBUS.
        with safe_open(path, "pt", backend="pread") as file:
            layers, config = _keys_by_layer(file.keys()), _peft_config(path, file.metadata() or {})
            updates = {
                layer: _update(layer, {role: file.get_tensor(key).float() for role, key in keys.items()}, config)
                for layer, keys in layers.items()
            }
        if path.stat().st_mtime_ns != written_at:
            raise InputError("It was written to while it was read. Try again once it is saved.")
    except (SafetensorError, OSError) as error:
        raise InputError(f"It can't be read, and may be cut short or still being written: {error}.") from None
    return updates


def _keys_by_layer(keys: list[str]) -> dict[str, dict[str, str]]:
    layers: dict[str, dict[str, str]] = {}
    others = []
    for key in keys:
        role = next((role for role, ending in _ROLES.items() if ending.search(key)), None)
        if role and layers.setdefault(_ROLES[role].sub("", key), {}).setdefault(role, key) == key:
            continue
        others.append(key)
    for marker, kind in _OTHER_KINDS.items():
        if any(marker in key for key in others):
            raise InputError(f"{kind}, and only LoRAs and DoRAs can be read.")
    if not any("down" in roles for roles in layers.values()):
        raise InputError(f"It holds no LoRA{f': its tensors are like {keys[0]}' if keys else ''}.")
    if others:
        raise InputError(f"It has {counted(len(others), 'tensor')} that no LoRA has, such as {others[0]}.")
    for layer, roles in layers.items():
        if missing := [role for role in ("down", "up") if role not in roles]:
            raise InputError(f"It lacks the {missing[0]} matrix of {layer}.")
    return layers


def _peft_config(path: Path, metadata: dict[str, str]) -> dict[str, Any]:
    """diffusers keeps alpha in a file's metadata, under each part's name, and peft in a file beside it."""
    beside = path.with_name(PEFT_CONFIG)
    try:
        if path.stem == "adapter_model" and beside.exists():
            return dict(json.loads(beside.read_bytes()))
        return dict(json.loads(metadata.get("lora_adapter_metadata", "{}")))
    except (ValueError, TypeError):
        raise InputError("Its config, which gives its scale, is damaged.") from None


def _update(layer: str, tensors: dict[str, Tensor], config: dict[str, Any]) -> LayerUpdate:
    down, up, alpha = tensors["down"], tensors["up"], tensors.get("alpha")
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise NotFiniteError(f"Its weights for {layer} aren't finite, so its training had diverged.")
    has_one_rank = min(down.ndim, up.ndim) >= 2 and len(down) == up.shape[1] > 0
    if not has_one_rank or (alpha is not None and alpha.numel() != 1):
        raise InputError(f"Its tensors for {layer} don't fit each other.")
    magnitude = tensors.get("dora_scale", tensors.get("magnitude"))
    if "dora_scale" in tensors and tensors["dora_scale"].shape[:1] == (1,):
        remedy = "Train it with OneTrainer's lora_decompose_output_axis, or LyCORIS's wd_on_output."
        raise InputError(f"It is a DoRA whose lengths are of each input's weights, which peft can't apply. {remedy}")
    scale = _scale_in(config, layer, len(down)) if alpha is None else alpha.item() / len(down)
    return LayerUpdate(down, up * scale, magnitude)


def _scale_in(config: dict[str, Any], layer: str, rank: int) -> float:
    part = layer.partition(".")[0]

    def setting(key: str) -> Any:
        return config.get(f"{part}.{key}", config.get(key))

    by_layer = setting("alpha_pattern") or {}
    alpha = by_layer.get(get_pattern_key(list(by_layer), layer), setting("lora_alpha"))
    if alpha is None:
        return 1.0
    return float(alpha / (math.sqrt(rank) if setting("use_rslora") else rank))
