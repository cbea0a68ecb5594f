"""Reading any trainer's LoRA, DoRA or LoKr file into matrices, under the names that the file gives their layers."""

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
    **{role: re.compile(rf"\.lokr_{role}(\.default)?$") for role in ("w1", "w1_a", "w1_b", "w2", "w2_a", "w2_b")},
}
# The matrices that a layer has, in each way of writing it.
_WHOLE_LAYERS = (
    {"down", "up"},
    {"w1", "w2"},
    {"w1", "w2_a", "w2_b"},
    {"w1_a", "w1_b", "w2"},
    {"w1_a", "w1_b", "w2_a", "w2_b"},
)
_MATRICES = set().union(*_WHOLE_LAYERS)
_OTHER_KINDS = {
    "hada_w": "It is a LoHa",
    "oft_": "It is an OFT adapter",
    "lora_mid": "Its convolutions are split in three (Tucker)",
    "lokr_t2": "Its convolutions are split in three (Tucker)",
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


@dataclass
class KroneckerUpdate:
    """What a LoKr adds to one layer: the Kronecker product of w1 and w2, with every scale folded into w1."""

    w1: Tensor
    w2_factors: dict[str, Tensor]  # `w2` itself, or `w2_a` and `w2_b`, whose product it is

    @property
    def w2_shape(self) -> tuple[int, int]:
        factors = list(self.w2_factors.values())
        return len(factors[0]), factors[-1][0].numel()


Update = LayerUpdate | KroneckerUpdate


def read_lora(path: Path) -> dict[str, Update]:
    """Every tensor of a file, in fp32. Raises InputError, with the cause, if any is no part of such an adapter."""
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
            raise InputError(f"{kind}, and only a LoRA, a DoRA or a LoKr can be read.")
    if not any(roles.keys() & _MATRICES for roles in layers.values()):
        raise InputError(f"It holds no LoRA{f': its tensors are like {keys[0]}' if keys else ''}.")
    if others:
        raise InputError(f"It has {counted(len(others), 'tensor')} that no LoRA has, such as {others[0]}.")
    for layer, roles in layers.items():
        matrices = roles.keys() & _MATRICES
        if matrices in _WHOLE_LAYERS:
            continue
        nearest = next((whole for whole in _WHOLE_LAYERS if matrices < whole), None)
        if nearest is None:
            raise InputError(f"Its tensors for {layer} don't fit each other.")
        raise InputError(f"It lacks the {min(nearest - matrices)} matrix of {layer}.")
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


def _update(layer: str, tensors: dict[str, Tensor], config: dict[str, Any]) -> Update:
    if {"w1", "w2"} <= tensors.keys():
        tensors.pop("alpha", None)  # which counts for nothing without a rank, and may then be infinite
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise NotFiniteError(f"Its weights for {layer} aren't finite, so its training had diverged.")
    if "down" in tensors:
        return _low_rank_update(layer, tensors, config)
    return _kronecker_update(layer, tensors, config)


def _kronecker_update(layer: str, tensors: dict[str, Tensor], config: dict[str, Any]) -> KroneckerUpdate:
    if tensors.keys() & {"magnitude", "dora_scale"}:
        raise InputError("It is a LoKr and a DoRA at once, and only one or the other can be read.")
    alpha = tensors.pop("alpha", None)
    if any(matrix.ndim != 2 for matrix in tensors.values()):
        raise InputError(f"Its {layer} is a convolution, and a LoKr can be read only for linear layers.")
    split = [name for name in ("w1", "w2") if name not in tensors]
    ranks_agree = all(tensors[f"{name}_a"].shape[1] == len(tensors[f"{name}_b"]) > 0 for name in split)
    if not ranks_agree or (alpha is not None and alpha.numel() != 1):
        raise InputError(f"Its tensors for {layer} don't fit each other.")
    if alpha is not None:
        scale = alpha.item() / len(tensors[f"{split[-1]}_b"])
    elif config.get("peft_type") == "LOKR":
        scale = _setting_of(layer, config, "alpha", "alpha_pattern") / _setting_of(layer, config, "r", "rank_pattern")
    else:
        scale = 1.0
    w1 = tensors["w1_a"] @ tensors["w1_b"] if "w1" in split else tensors["w1"]
    w2_factors = {name: matrix for name, matrix in tensors.items() if name.startswith("w2")}
    return KroneckerUpdate(w1 * scale, w2_factors)


def _low_rank_update(layer: str, tensors: dict[str, Tensor], config: dict[str, Any]) -> LayerUpdate:
    down, up, alpha = tensors["down"], tensors["up"], tensors.get("alpha")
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
    """What peft's config multiplies a LoRA's layer by."""
    alpha = _setting_of(layer, config, "lora_alpha", "alpha_pattern")
    if alpha is None:
        return 1.0
    return float(alpha / (math.sqrt(rank) if _setting_of(layer, config, "use_rslora") else rank))


def _setting_of(layer: str, config: dict[str, Any], key: str, exceptions_key: str = "") -> Any:
    """A layer's value in peft's config, where another key may hold other values for some layers."""
    part = layer.partition(".")[0]
    usual, exceptions = (config.get(f"{part}.{name}", config.get(name)) for name in (key, exceptions_key))
    if not exceptions:
        return usual
    return exceptions.get(get_pattern_key(list(exceptions), layer), usual)
