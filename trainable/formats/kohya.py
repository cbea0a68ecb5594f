"""Adapters in kohya's layout, which ComfyUI and A1111 read."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from trainable.errors import InputError
from trainable.registry.families import Family

# SDXL's layers under their original names, by which kohya's scripts know them. They know SD's by diffusers' names.
_SDXL_OUTSIDE_THE_BLOCKS = {
    "conv_in": "input_blocks.0.0",
    "conv_out": "out.2",
    "time_embedding.linear_1": "time_embed.0",
    "time_embedding.linear_2": "time_embed.2",
    "add_embedding.linear_1": "label_emb.0.0",
    "add_embedding.linear_2": "label_emb.0.2",
}
_SDXL_RESNET = {
    "conv1": "in_layers.2",
    "conv2": "out_layers.3",
    "time_emb_proj": "emb_layers.1",
    "conv_shortcut": "skip_connection",
}
_SDXL_BLOCK = re.compile(r"(down|mid|up)_blocks?\.(?:(\d+)\.)?(\w+)\.(\d+)\.(.+)")
_SDXL_STEPS = 3  # that the original numbers in each of diffusers' blocks
# Flux's layers under their original names. Its q, k and v are one matrix there.
_FLUX_DOUBLE = {
    "img_attn_qkv": ("attn.to_q", "attn.to_k", "attn.to_v"),
    "txt_attn_qkv": ("attn.add_q_proj", "attn.add_k_proj", "attn.add_v_proj"),
    "img_attn_proj": ("attn.to_out.0",),
    "txt_attn_proj": ("attn.to_add_out",),
    "img_mlp_0": ("ff.net.0.proj",),
    "img_mlp_2": ("ff.net.2",),
    "txt_mlp_0": ("ff_context.net.0.proj",),
    "txt_mlp_2": ("ff_context.net.2",),
    "img_mod_lin": ("norm1.linear",),
    "txt_mod_lin": ("norm1_context.linear",),
}
_FLUX_SINGLE = {
    "linear1": ("attn.to_q", "attn.to_k", "attn.to_v", "proj_mlp"),
    "linear2": ("proj_out",),
    "modulation_lin": ("norm.linear",),
}
_COMFYUI_NAMES = {
    r"^(text_encoder\w*)\.(?=encoder)": r"\1.text_model.",  # a prefix that transformers has dropped from CLIP
    # FLUX.2's layers outside its blocks.
    r"^transformer\.(\w+_stream_modulation\w*)\.linear": r"diffusion_model.\1.lin",
    r"^transformer\.time_guidance_embed\.(time|guidance)\w+\.linear_1": r"diffusion_model.\1_in.in_layer",
    r"^transformer\.time_guidance_embed\.(time|guidance)\w+\.linear_2": r"diffusion_model.\1_in.out_layer",
}
_FLUX_MLP_RATIO = 4
_SD2_TEXT_WIDTH = 1024

Pair = tuple[ndarray, ndarray]  # down, up


class KohyaFile(NamedTuple):
    """Weights and metadata in kohya's layout."""

    tensors: dict[str, ndarray]
    metadata: dict[str, str]


def lora_to_kohya(tensors: dict[str, ndarray], family: Family) -> dict[str, ndarray]:
    """`tensors` has its scale folded in, so each alpha equals its rank."""
    layers = {
        name.removesuffix(".lora_A.weight"): (down, tensors[name.replace("lora_A", "lora_B")])
        for name, down in tensors.items()
        if name.endswith(".lora_A.weight")
    }
    renamed = _DENOISER_LAYOUTS[str(family.kohya)](_within(layers, family.denoiser))
    for number, encoder in enumerate(family.encoders, 1):
        prefix = f"lora_te{number}" if len(family.encoders) > 1 else "lora_te"
        for name, pair in _within(layers, encoder.part).items():
            # transformers has dropped CLIP's text_model prefix, and these readers haven't.
            renamed[f"{prefix}_text_model_{name.partition('.')[2].removeprefix('text_model.')}"] = pair
    converted: dict[str, ndarray] = {}
    for name, (down, up) in renamed.items():
        key = name.replace(".", "_")
        converted |= {
            f"{key}.lora_down.weight": down,
            f"{key}.lora_up.weight": up,
            f"{key}.alpha": np.array(len(down), np.float32),
        }
    return converted


def with_comfyui_names(tensors: dict[str, ndarray]) -> dict[str, ndarray]:
    """diffusers' layout, but for the few layers that ComfyUI doesn't know by its names."""
    for pattern, replacement in _COMFYUI_NAMES.items():
        tensors = {re.sub(pattern, replacement, name): each for name, each in tensors.items()}
    return tensors


def base_model_marks(tensors: dict[str, ndarray], family: Family) -> dict[str, str]:
    """A1111 shows a LoRA only beside the kind of model that these name."""
    is_sd2 = any("attn2.to_v.lora_A" in name and each.shape[1] == _SD2_TEXT_WIDTH for name, each in tensors.items())
    return {"ss_v2": str(is_sd2), "ss_base_model_version": "sd_v2" if is_sd2 else family.kohya_version}


def _within(layers: dict[str, Pair], part: str) -> dict[str, Pair]:
    return {name: pair for name, pair in layers.items() if name.startswith(f"{part}.")}


def _rename_unet(layers: dict[str, Pair]) -> dict[str, Pair]:
    return {f"lora_{name}": pair for name, pair in layers.items()}


def _rename_sdxl(layers: dict[str, Pair]) -> dict[str, Pair]:
    return {f"lora_unet_{_original_in_sdxl(name.removeprefix('unet.'))}": pair for name, pair in layers.items()}


def _original_in_sdxl(layer: str) -> str:
    if (found := _SDXL_BLOCK.fullmatch(layer)) is None:
        return _SDXL_OUTSIDE_THE_BLOCKS.get(layer, layer)
    side, block, kind, index, inner = found[1], int(found[2] or 0), found[3], int(found[4]), found[5]
    if kind == "downsamplers":
        return f"input_blocks.{_SDXL_STEPS * (block + 1)}.0.op"
    if kind == "upsamplers":  # each comes after a resnet and an attention
        return f"output_blocks.{_SDXL_STEPS * (block + 1) - 1}.2.conv"
    place, inner = (0, _SDXL_RESNET[inner]) if kind == "resnets" else (1, inner)
    if side == "mid":
        return f"middle_block.{2 * index + place}.{inner}"
    if side == "down":  # the first convolution has number 0
        return f"input_blocks.{_SDXL_STEPS * block + index + 1}.{place}.{inner}"
    return f"output_blocks.{_SDXL_STEPS * block + index}.{place}.{inner}"


def unknown_to_kohyas_scripts(names: Iterable[str]) -> list[str]:
    """The layers among a UNet's tensors that sd-scripts has no adapter for, though A1111 and ComfyUI do."""
    layers = (name.removeprefix("unet.").partition(".lora_A.")[0] for name in names if ".lora_A." in name)
    return [layer for layer in layers if layer in _SDXL_OUTSIDE_THE_BLOCKS]


def _fuse_flux(layers: dict[str, Pair]) -> dict[str, Pair]:
    left = dict(layers)
    blocks = {
        match[0]: match
        for name in left
        if (match := re.match(r"transformer\.(single_)?transformer_blocks\.(\d+)\.", name))
    }
    fused = {}
    for prefix, block in blocks.items():
        for original, members in (_FLUX_SINGLE if block[1] else _FLUX_DOUBLE).items():
            if pairs := {member: left.pop(prefix + member) for member in members if prefix + member in left}:
                name = f"lora_unet_{'single' if block[1] else 'double'}_blocks_{block[2]}_{original}"
                fused[name] = _side_by_side(pairs, members)
    if left:
        raise InputError(f"kohya's format has no name for {next(iter(left))}. Use --format comfyui or diffusers.")
    return fused


def _side_by_side(pairs: dict[str, Pair], members: tuple[str, ...]) -> Pair:
    """One LoRA of the summed rank with a block-diagonal up matrix, which is exactly the separate ones."""
    down, _ = next(iter(pairs.values()))
    rank, width = down.shape
    heights = [
        len(pairs[name][1]) if name in pairs else width * (_FLUX_MLP_RATIO if name == "proj_mlp" else 1)
        for name in members
    ]
    downs, ups = (
        np.zeros((len(members), rank, width), down.dtype),
        np.zeros((sum(heights), len(members), rank), down.dtype),
    )
    for index, name in enumerate(members):
        if name in pairs:
            top = sum(heights[:index])
            downs[index], ups[top : top + heights[index], index] = pairs[name]
    return downs.reshape(-1, width), ups.reshape(sum(heights), -1)


_DENOISER_LAYOUTS = {"unet": _rename_unet, "sdxl": _rename_sdxl, "flux": _fuse_flux}
