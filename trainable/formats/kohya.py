"""Adapters in kohya's layout, which ComfyUI and A1111 read."""

import math
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray
from scipy.linalg import block_diag

from trainable.errors import InputError
from trainable.formats.low_rank import DOWN, UP, adapted_layers
from trainable.formats.original_names import (
    TRANSFORMERS,
    UNET_OUTSIDE_THE_BLOCKS,
    in_the_blocks,
    original_in_a_unet,
    original_names,
)
from trainable.registry.families import Family

_COMFYUI_NAMES = {
    r"^(text_encoder\w*)\.(?=encoder)": r"\1.text_model.",  # a prefix that transformers has dropped from CLIP
    # FLUX.2's layers outside its blocks.
    r"^transformer\.(\w+_stream_modulation\w*)\.linear": r"diffusion_model.\1.lin",
    r"^transformer\.time_guidance_embed\.(time|guidance)\w+\.linear_1": r"diffusion_model.\1_in.in_layer",
    r"^transformer\.time_guidance_embed\.(time|guidance)\w+\.linear_2": r"diffusion_model.\1_in.out_layer",
}
_LAYER_AND_FACTOR = re.compile(r"\w+\.(?P<layer>.*)\.(?P<factor>lo(?:ra|kr)_.*)")  # after the pipeline's part
_FLUX_MLP_RATIO = 4
_SD2_TEXT_WIDTH = 1024

Pair = tuple[ndarray, ndarray]  # down, up


class KohyaFile(NamedTuple):
    """Weights and metadata in kohya's layout."""

    tensors: dict[str, ndarray]
    metadata: dict[str, str]


def lora_to_kohya(tensors: dict[str, ndarray], family: Family) -> dict[str, ndarray]:
    """Converts an exported LoRA. That has its scale folded in, so each alpha equals its rank."""
    layers = {name: (tensors[name + DOWN], tensors[name + UP]) for name in adapted_layers(tensors)}
    renamed = _DENOISER_LAYOUTS[str(family.kohya)](_within(layers, family.denoiser))
    renamed |= _rename_text_encoders(layers, family)
    converted: dict[str, ndarray] = {}
    for name, (down, up) in renamed.items():
        key = name.replace(".", "_")
        converted[f"{key}.lora_down.weight"] = down
        converted[f"{key}.lora_up.weight"] = up
        converted[f"{key}.alpha"] = np.array(len(down), np.float32)
    return converted


def lokr_to_kohya(tensors: dict[str, ndarray], family: Family) -> dict[str, ndarray]:
    """Converts an exported LoKr. Each alpha equals its rank, as for a LoRA. Where w2 is whole, readers ignore it."""
    if family.denoiser != "unet":
        raise InputError("kohya's format joins q, k and v, which three LoKrs can't be. Use --format comfyui.")
    layers: dict[str, dict[str, ndarray]] = {}
    for name, tensor in tensors.items():
        layer, _, factor = name.rpartition(".")
        layers.setdefault(layer, {})[factor] = tensor
    converted = {}
    for name, factors in _DENOISER_LAYOUTS[str(family.kohya)](layers).items():
        rank = len(factors["lokr_w2_b"]) if "lokr_w2_b" in factors else 1
        for factor, tensor in (factors | {"alpha": np.array(rank, np.float32)}).items():
            converted[f"{name.replace('.', '_')}.{factor}"] = tensor
    return converted


def with_comfyui_names(tensors: dict[str, ndarray], family: Family) -> dict[str, ndarray]:
    """Keeps diffusers' layout, but renames the layers that ComfyUI doesn't know by diffusers' names."""
    if family.comfyui_needs_those:
        return _with_original_names(tensors, family)
    for pattern, replacement in _COMFYUI_NAMES.items():
        tensors = {re.sub(pattern, replacement, name): each for name, each in tensors.items()}
    return tensors


def _with_original_names(tensors: dict[str, ndarray], family: Family) -> dict[str, ndarray]:
    by_layer_and_factor = {}
    for name, tensor in tensors.items():
        found = _LAYER_AND_FACTOR.fullmatch(name)
        if found:
            by_layer_and_factor[found["layer"], found["factor"]] = tensor
    layers = {layer for layer, _ in by_layer_and_factor}
    originals = {layer: original for original, (layer,) in original_names(family.original_names, layers).items()}
    return {
        f"diffusion_model.{originals.get(layer, layer)}.{factor}": tensor
        for (layer, factor), tensor in by_layer_and_factor.items()
    }


def base_model_marks(tensors: dict[str, ndarray], family: Family) -> dict[str, str]:
    """The metadata that names the kind of base model. A1111 shows a LoRA only beside that kind."""
    is_sd2 = _text_width(tensors) == _SD2_TEXT_WIDTH
    return {"ss_v2": str(is_sd2), "ss_base_model_version": "sd_v2" if is_sd2 else family.kohya_version}


def _text_width(tensors: dict[str, ndarray]) -> int | None:
    """The inputs of a UNet's layer that reads the text, if one is adapted."""
    layer = next((name.partition(".to_v.")[0] for name in tensors if "attn2.to_v." in name), None)
    if not layer:
        return None
    names = (f"{layer}.to_v.{factor}" for factor in ("lora_A.weight", "lokr_w1", "lokr_w2", "lokr_w2_b"))
    return math.prod(tensors[name].shape[1] for name in names if name in tensors)


def _within(layers: dict[str, Pair], part: str) -> dict[str, Pair]:
    return {name: pair for name, pair in layers.items() if name.startswith(f"{part}.")}


def _rename_text_encoders(layers: dict[str, Pair], family: Family) -> dict[str, Pair]:
    renamed = {}
    for number, encoder in enumerate(family.encoders, 1):
        prefix = f"lora_te{number}" if len(family.encoders) > 1 else "lora_te"
        for name, pair in _within(layers, encoder.part).items():
            layer = name.removeprefix(f"{encoder.part}.")
            if layer.startswith("encoder"):  # transformers has dropped CLIP's prefix, and these readers haven't
                layer = f"text_model.{layer}"
            renamed[f"{prefix}_{layer}"] = pair
    return renamed


def _rename_unet(layers: dict[str, Any]) -> dict[str, Any]:
    return {f"lora_{name}": pair for name, pair in layers.items()}


def _rename_sdxl(layers: dict[str, Any]) -> dict[str, Any]:
    """kohya's scripts know SDXL's layers by their original names, and SD's by diffusers'."""
    return {f"lora_unet_{original_in_a_unet(name.removeprefix('unet.'))}": pair for name, pair in layers.items()}


def unknown_to_kohyas_scripts(names: Iterable[str]) -> list[str]:
    """The layers among a UNet's tensors that sd-scripts has no adapter for, though A1111 and ComfyUI do."""
    layers = (name.removeprefix("unet.").partition(".lora_A.")[0] for name in names if ".lora_A." in name)
    return [layer for layer in layers if layer in UNET_OUTSIDE_THE_BLOCKS]


def _fuse_flux(layers: dict[str, Pair]) -> dict[str, Pair]:
    """Joins the LoRAs of the layers that are one matrix in Flux's own code, such as q, k and v."""
    unfused = {name.removeprefix("transformer."): pair for name, pair in layers.items()}
    fused = {}
    for original, members in in_the_blocks(TRANSFORMERS["flux"], list(unfused)):
        pairs = {member: unfused.pop(member) for member in members if member in unfused}
        if pairs:
            fused[f"lora_unet_{original}"] = _side_by_side(pairs, members)
    if unfused:
        raise InputError(f"kohya's format has no name for {next(iter(unfused))}. Use --format comfyui or diffusers.")
    return fused


def _side_by_side(pairs: dict[str, Pair], members: tuple[str, ...]) -> Pair:
    """One LoRA of the summed rank with a block-diagonal up matrix, which is exactly the separate ones."""
    first_down, _ = next(iter(pairs.values()))
    rank, width = first_down.shape
    dtype = first_down.dtype

    def unchanged(member: str) -> Pair:
        height = width * (_FLUX_MLP_RATIO if member.endswith("proj_mlp") else 1)
        return np.zeros((rank, width), dtype), np.zeros((height, rank), dtype)

    downs, ups = zip(*(pairs.get(member) or unchanged(member) for member in members), strict=True)
    return np.concatenate(downs), block_diag(*ups)


_DENOISER_LAYOUTS: dict[str, Callable[[dict[str, Any]], dict[str, Any]]] = {
    "unet": _rename_unet,
    "sdxl": _rename_sdxl,
    "flux": _fuse_flux,
}
