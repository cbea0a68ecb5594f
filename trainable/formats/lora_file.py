"""Reading any trainer's LoRA, DoRA or LoKr file into matrices, under the names that the file gives their layers."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from peft.utils.other import get_pattern_key
from safetensors import SafetensorError, safe_open
from torch import Tensor

from trainable.errors import InputError
from trainable.phrases import counted

PEFT_CONFIG = "adapter_config.json"

_LOKR_MATRICES = ("w1", "w1_a", "w1_b", "w2", "w2_a", "w2_b")
# What a tensor is to its layer, by how its key ends. The rest of the key is the layer's name.
_ENDING_OF_EACH_ROLE = {
    "down": re.compile(r"(\.lora_A(\.default)?|\.lora_down|[._]lora(_linear_layer)?\.down)\.weight$"),
    "up": re.compile(r"(\.lora_B(\.default)?|\.lora_up|[._]lora(_linear_layer)?\.up)\.weight$"),
    "alpha": re.compile(r"\.alpha$"),
    "magnitude": re.compile(r"\.(lora_magnitude_vector(\.default)?(\.weight)?|magnitude)$"),
    "dora_scale": re.compile(r"\.dora_scale$"),  # a DoRA's magnitude too, but along either axis
    **{role: re.compile(rf"\.lokr_{role}(\.default)?$") for role in _LOKR_MATRICES},
}
_MATRICES = {"down", "up", *_LOKR_MATRICES}
# The sets of matrices that make a whole layer. Either factor of a LoKr may itself be a product, of `_a` and `_b`.
_WHOLE_LAYERS = (
    {"down", "up"},
    {"w1", "w2"},
    {"w1", "w2_a", "w2_b"},
    {"w1_a", "w1_b", "w2"},
    {"w1_a", "w1_b", "w2_a", "w2_b"},
)
# Words in a key that give away another kind of adapter.
_OTHER_KINDS = {
    "hada_w": "It is a LoHa",
    "oft_": "It is an OFT adapter",
    "lora_mid": "Its convolutions are split in three (Tucker)",
    "lokr_t2": "Its convolutions are split in three (Tucker)",
    "bundle_emb": "It holds an embedding too",
}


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
        factors = self.w2_factors
        if "w2" in factors:
            return factors["w2"].shape[0], factors["w2"].shape[1]
        return factors["w2_a"].shape[0], factors["w2_b"].shape[1]


Update = LayerUpdate | KroneckerUpdate


def read_lora(path: Path) -> dict[str, Update]:
    """Reads each layer's update, in fp32. Raises InputError, with the cause, unless every tensor is part of one."""
    updates = {}
    try:
        written_at = path.stat().st_mtime_ns
        # A mapped file that its trainer overwrites would end this process with SIGBUS.
        with safe_open(path, "pt", backend="pread") as file:
            layers = _keys_by_layer(file.keys())
            config = _read_peft_config(path, file.metadata() or {})
            for layer, key_of_each_role in layers.items():
                tensors = {role: file.get_tensor(key).float() for role, key in key_of_each_role.items()}
                updates[layer] = _update_of(layer, tensors, config)
        if path.stat().st_mtime_ns != written_at:
            raise InputError("It was written to while it was read. Try again once it is saved.")
    except (SafetensorError, OSError) as error:
        raise InputError(f"It can't be read, and may be cut short or still being written: {error}.") from None
    return updates


def mismatch_error(layer: str) -> InputError:
    return InputError(f"Its tensors for {layer} don't fit each other.")


def _keys_by_layer(keys: list[str]) -> dict[str, dict[str, str]]:
    """Sorts a file's keys by layer and then by role. Raises InputError unless they all make whole layers."""
    layers: dict[str, dict[str, str]] = {}
    left_over = []
    for key in keys:
        layer, role = _layer_and_role(key)
        if role is None or role in layers.get(layer, {}):
            left_over.append(key)
        else:
            layers.setdefault(layer, {})[role] = key

    for marker, kind in _OTHER_KINDS.items():
        if any(marker in key for key in left_over):
            raise InputError(f"{kind}, and only a LoRA, a DoRA or a LoKr can be read.")
    matrices_by_layer = {layer: roles.keys() & _MATRICES for layer, roles in layers.items()}
    if not any(matrices_by_layer.values()):
        example = f": its tensors are like {keys[0]}" if keys else ""
        raise InputError(f"It holds no LoRA{example}.")
    if left_over:
        raise InputError(f"It has {counted(len(left_over), 'tensor')} that no LoRA has, such as {left_over[0]}.")
    for layer, matrices in matrices_by_layer.items():
        _check_is_whole(layer, matrices)
    return layers


def _layer_and_role(key: str) -> tuple[str, str | None]:
    for role, ending in _ENDING_OF_EACH_ROLE.items():
        if ending.search(key):
            return ending.sub("", key), role
    return key, None


def _check_is_whole(layer: str, matrices: set[str]) -> None:
    if matrices in _WHOLE_LAYERS:
        return
    for whole in _WHOLE_LAYERS:
        if matrices.issubset(whole):
            raise InputError(f"It lacks the {min(whole - matrices)} matrix of {layer}.")
    raise mismatch_error(layer)


def _update_of(layer: str, tensors: dict[str, Tensor], config: dict[str, Any]) -> Update:
    if "w1" in tensors and "w2" in tensors:
        tensors.pop("alpha", None)  # with no rank to divide by, trainers ignore it, and some store infinity
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise NotFiniteError(f"Its weights for {layer} aren't finite, so its training had diverged.")
    if "alpha" in tensors and tensors["alpha"].numel() != 1:
        raise mismatch_error(layer)
    if "down" in tensors:
        return _low_rank_update(layer, tensors, config)
    return _kronecker_update(layer, tensors, config)


def _low_rank_update(layer: str, tensors: dict[str, Tensor], config: dict[str, Any]) -> LayerUpdate:
    down, up = tensors["down"], tensors["up"]
    rank = _rank_of_the_product(layer, up, down)
    if "dora_scale" in tensors and tensors["dora_scale"].shape[:1] == (1,):
        remedy = "Train it with OneTrainer's lora_decompose_output_axis, or LyCORIS's wd_on_output."
        raise InputError(f"It is a DoRA whose lengths are of each input's weights, which peft can't apply. {remedy}")
    magnitude = tensors.get("dora_scale", tensors.get("magnitude"))
    scale = tensors["alpha"].item() / rank if "alpha" in tensors else _lora_scale_in(config, layer, rank)
    return LayerUpdate(down, up * scale, magnitude)


def _kronecker_update(layer: str, tensors: dict[str, Tensor], config: dict[str, Any]) -> KroneckerUpdate:
    if "magnitude" in tensors or "dora_scale" in tensors:
        raise InputError("It is a LoKr and a DoRA at once, and only one or the other can be read.")
    matrices = {role: tensors[role] for role in _LOKR_MATRICES if role in tensors}
    if any(matrix.ndim != 2 for matrix in matrices.values()):
        raise InputError(f"Its {layer} is a convolution, and a LoKr can be read only for linear layers.")

    # A layer that still has its alpha has a rank too. If both factors have one, w2's counts, as in ComfyUI.
    ranks = [
        _rank_of_the_product(layer, matrices[f"{factor}_a"], matrices[f"{factor}_b"])
        for factor in ("w1", "w2")
        if factor not in matrices
    ]
    scale = tensors["alpha"].item() / ranks[-1] if "alpha" in tensors else _lokr_scale_in(config, layer)
    w1 = matrices["w1"] if "w1" in matrices else matrices["w1_a"] @ matrices["w1_b"]
    w2_factors = {role: matrix for role, matrix in matrices.items() if role.startswith("w2")}
    return KroneckerUpdate(w1 * scale, w2_factors)


def _rank_of_the_product(layer: str, left: Tensor, right: Tensor) -> int:
    """Returns the side that two factors share, or raises InputError if they can't be multiplied."""
    if left.ndim < 2 or right.ndim < 2 or left.shape[1] != len(right) or len(right) == 0:
        raise mismatch_error(layer)
    return len(right)


def _read_peft_config(path: Path, metadata: dict[str, str]) -> dict[str, Any]:
    """Reads the config that gives the scale where the tensors have no alpha. It is empty if there is none.

    peft keeps it in a file beside the weights. diffusers keeps it in their metadata, under each part's name.
    """
    beside = path.with_name(PEFT_CONFIG)
    with _blaming_the_config():
        if path.stem == "adapter_model" and beside.exists():
            return dict(json.loads(beside.read_bytes()))
        return dict(json.loads(metadata.get("lora_adapter_metadata", "{}")))


def _lora_scale_in(config: dict[str, Any], layer: str, rank: int) -> float:
    with _blaming_the_config():
        alpha = _setting_of(layer, config, "lora_alpha", "alpha_pattern")
        if alpha is None:
            return 1.0
        divisor = math.sqrt(rank) if _setting_of(layer, config, "use_rslora") else rank
        return float(alpha / divisor)


def _lokr_scale_in(config: dict[str, Any], layer: str) -> float:
    """peft divides alpha by the config's rank, even for a layer whose factors are both whole."""
    if _setting_of(layer, config, "peft_type") != "LOKR":
        return 1.0
    with _blaming_the_config():
        return _setting_of(layer, config, "alpha", "alpha_pattern") / _setting_of(layer, config, "r", "rank_pattern")


@contextmanager
def _blaming_the_config() -> Iterator[None]:
    """Turns the errors that a config's bad values cause into a refusal of the file."""
    try:
        yield
    except (ValueError, TypeError, AttributeError, ZeroDivisionError, re.error):
        raise InputError("Its config, which gives its scale, is damaged.") from None


def _setting_of(layer: str, config: dict[str, Any], key: str, exceptions_key: str = "") -> Any:
    """Returns a layer's value of `key` in peft's config, where `exceptions_key` may give some layers other values."""
    part, _, name_in_the_part = layer.partition(".")
    usual = config.get(f"{part}.{key}", config.get(key))
    exceptions = config.get(f"{part}.{exceptions_key}", config.get(exceptions_key))
    if not exceptions:
        return usual
    # A pattern may be anchored with `^`, so it is matched without what peft or diffusers has put before the name.
    name = name_in_the_part if f"{part}.{exceptions_key}" in config else layer.removeprefix("base_model.model.")
    return exceptions.get(get_pattern_key(list(exceptions), name), usual)
