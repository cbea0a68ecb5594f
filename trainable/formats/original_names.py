"""What a denoiser's layers are called in its makers' own code, which most other trainers and ComfyUI go by.

Some layers that diffusers keeps apart, such as q, k and v, are one matrix there, with their rows in the order given.
"""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

Names = dict[str, tuple[str, ...]]  # diffusers' layers, by the original's name


class Blocks(NamedTuple):
    """A numbered list of like blocks: its name in diffusers, its original name, and the layers of each block."""

    name: str
    original: str
    layers: Names


class OriginalNames(NamedTuple):
    """The original names of all the layers of one kind of transformer that diffusers has renamed."""

    blocks: tuple[Blocks, ...]
    outside_the_blocks: dict[str, str]


_QKV = ("attn.to_q", "attn.to_k", "attn.to_v")
_TEXT_QKV = ("attn.add_q_proj", "attn.add_k_proj", "attn.add_v_proj")
_FLUX_ATTENTION: Names = {
    "img_attn.qkv": _QKV,
    "txt_attn.qkv": _TEXT_QKV,
    "img_attn.proj": ("attn.to_out.0",),
    "txt_attn.proj": ("attn.to_add_out",),
}
_FLUX_DOUBLE = _FLUX_ATTENTION | {
    "img_mlp.0": ("ff.net.0.proj",),
    "img_mlp.2": ("ff.net.2",),
    "txt_mlp.0": ("ff_context.net.0.proj",),
    "txt_mlp.2": ("ff_context.net.2",),
    "img_mod.lin": ("norm1.linear",),
    "txt_mod.lin": ("norm1_context.linear",),
}
_FLUX_SINGLE: Names = {"linear1": (*_QKV, "proj_mlp"), "linear2": ("proj_out",), "modulation.lin": ("norm.linear",)}
_FLUX_ENDS = {
    "img_in": "x_embedder",
    "txt_in": "context_embedder",
    "final_layer.linear": "proj_out",
    "final_layer.adaLN_modulation.1": "norm_out.linear",
}
_FLUX2_DOUBLE = _FLUX_ATTENTION | {
    "img_mlp.0": ("ff.linear_in",),
    "img_mlp.2": ("ff.linear_out",),
    "txt_mlp.0": ("ff_context.linear_in",),
    "txt_mlp.2": ("ff_context.linear_out",),
}
_FLUX2_SINGLE: Names = {"linear1": ("attn.to_qkv_mlp_proj",), "linear2": ("attn.to_out",)}
_FLUX2_MODULATIONS = ("double_stream_modulation_img", "double_stream_modulation_txt", "single_stream_modulation")
_FLUX3_BLOCK: Names = {
    **{f"{each}_proj": (f"attn.to_{each}",) for each in "qkv"},
    "attn_out": ("attn.to_out.0",),
    "mlp_in": ("ff.linear_in",),
    "mlp_out": ("ff.linear_out",),
}
_FLUX3_STREAMS = ("image", "image_cond")
_SD3_BLOCK: Names = {
    "x_block.attn.qkv": _QKV,
    "x_block.attn.proj": ("attn.to_out.0",),
    "x_block.attn2.qkv": ("attn2.to_q", "attn2.to_k", "attn2.to_v"),
    "x_block.attn2.proj": ("attn2.to_out.0",),
    "x_block.mlp.fc1": ("ff.net.0.proj",),
    "x_block.mlp.fc2": ("ff.net.2",),
    "x_block.adaLN_modulation.1": ("norm1.linear",),
    "context_block.attn.qkv": _TEXT_QKV,
    "context_block.attn.proj": ("attn.to_add_out",),
    "context_block.mlp.fc1": ("ff_context.net.0.proj",),
    "context_block.mlp.fc2": ("ff_context.net.2",),
    "context_block.adaLN_modulation.1": ("norm1_context.linear",),
}
_Z_IMAGE_BLOCK: Names = {
    "attention.qkv": ("attention.to_q", "attention.to_k", "attention.to_v"),
    "attention.out": ("attention.to_out.0",),
}
_QWEN21_BLOCK: Names = {"img_mlp.gate_up": ("img_mlp.gate_layer", "img_mlp.proj")}
_KREA2_BLOCK: Names = {
    "attn.wq": ("attn.to_q",),
    "attn.wk": ("attn.to_k",),
    "attn.wv": ("attn.to_v",),
    "attn.wo": ("attn.to_out.0",),
    "attn.gate": ("attn.to_gate",),
    "mlp.gate": ("ff.gate",),
    "mlp.up": ("ff.up",),
    "mlp.down": ("ff.down",),
}


def _self_and_cross_attention(*originals: str) -> Names:
    """A block's two attentions, given what the original calls their q, k, v and output layers."""
    return {
        f"{kind}.{original}": (f"{attention}.{layer}",)
        for kind, attention in (("self_attn", "attn1"), ("cross_attn", "attn2"))
        for original, layer in zip(originals, ("to_q", "to_k", "to_v", "to_out.0"), strict=True)
    }


_WAN_BLOCK: Names = {
    **_self_and_cross_attention("q", "k", "v", "o"),
    "cross_attn.k_img": ("attn2.add_k_proj",),
    "cross_attn.v_img": ("attn2.add_v_proj",),
    "ffn.0": ("ffn.net.0.proj",),
    "ffn.2": ("ffn.net.2",),
}
_ANIMA_BLOCK: Names = {
    **_self_and_cross_attention("q_proj", "k_proj", "v_proj", "output_proj"),
    "mlp.layer1": ("ff.net.0.proj",),
    "mlp.layer2": ("ff.net.2",),
    **{
        f"adaln_modulation_{stage}.{layer}": (f"norm{number}.linear_{layer}",)
        for number, stage in enumerate(("self_attn", "cross_attn", "mlp"), 1)
        for layer in (1, 2)
    },
}


def _embedders(module: str, **kinds: str) -> dict[str, str]:
    """The two layers of each of Flux's embedders."""
    return {
        f"{original}.{layer}": f"{module}.{kind}_embedder.linear_{number}"
        for original, kind in kinds.items()
        for number, layer in enumerate(("in_layer", "out_layer"), 1)
    }


TRANSFORMERS = {
    "flux": OriginalNames(
        (
            Blocks("transformer_blocks", "double_blocks", _FLUX_DOUBLE),
            Blocks("single_transformer_blocks", "single_blocks", _FLUX_SINGLE),
        ),
        _FLUX_ENDS | _embedders("time_text_embed", time_in="timestep", guidance_in="guidance", vector_in="text"),
    ),
    "flux2": OriginalNames(
        (
            Blocks("transformer_blocks", "double_blocks", _FLUX2_DOUBLE),
            Blocks("single_transformer_blocks", "single_blocks", _FLUX2_SINGLE),
        ),
        _FLUX_ENDS
        | _embedders("time_guidance_embed", time_in="timestep", guidance_in="guidance")
        | {f"{name}.lin": f"{name}.linear" for name in _FLUX2_MODULATIONS},
    ),
    "flux3": OriginalNames(
        (
            *(Blocks(f"mode_blocks.{each}", f"content_mode_blocks.{each}", _FLUX3_BLOCK) for each in _FLUX3_STREAMS),
            Blocks("txt_mode_blocks", "txt_mode_blocks", _FLUX3_BLOCK),
            Blocks("single_transformer_blocks", "single_blocks", _FLUX3_BLOCK),
        ),
        {
            **{f"emb_in.{each}": f"x_embedders.{each}" for each in _FLUX3_STREAMS},
            **{
                f"{stage}_stream_modulations.{each}.lin": f"{stage}_stream_modulations.{each}.linear"
                for stage in ("early", "single")
                for each in (*_FLUX3_STREAMS, "txt")
            },
            "txt_in": "context_embedder",
            "time_in.in_layer": "timestep_embedder.linear_1",
            "time_in.out_layer": "timestep_embedder.linear_2",
            "final_layer.image.linear": "proj_out",
        },
    ),
    "sd3": OriginalNames(
        (Blocks("transformer_blocks", "joint_blocks", _SD3_BLOCK),),
        {
            "x_embedder.proj": "pos_embed.proj",
            "t_embedder.mlp.0": "time_text_embed.timestep_embedder.linear_1",
            "t_embedder.mlp.2": "time_text_embed.timestep_embedder.linear_2",
            "y_embedder.mlp.0": "time_text_embed.text_embedder.linear_1",
            "y_embedder.mlp.2": "time_text_embed.text_embedder.linear_2",
            "final_layer.linear": "proj_out",
            "final_layer.adaLN_modulation.1": "norm_out.linear",
        },
    ),
    "z_image": OriginalNames(
        tuple(Blocks(name, name, _Z_IMAGE_BLOCK) for name in ("layers", "noise_refiner", "context_refiner")),
        {
            "x_embedder": "all_x_embedder.2-1",
            "final_layer.linear": "all_final_layer.2-1.linear",
            "final_layer.adaLN_modulation.1": "all_final_layer.2-1.adaLN_modulation.1",
        },
    ),
    "qwen_image21": OriginalNames((Blocks("transformer_blocks", "transformer_blocks", _QWEN21_BLOCK),), {}),
    "wan": OriginalNames(
        (Blocks("blocks", "blocks", _WAN_BLOCK),),
        {
            "text_embedding.0": "condition_embedder.text_embedder.linear_1",
            "text_embedding.2": "condition_embedder.text_embedder.linear_2",
            "time_embedding.0": "condition_embedder.time_embedder.linear_1",
            "time_embedding.2": "condition_embedder.time_embedder.linear_2",
            "time_projection.1": "condition_embedder.time_proj",
            "img_emb.proj.1": "condition_embedder.image_embedder.ff.net.0.proj",
            "img_emb.proj.3": "condition_embedder.image_embedder.ff.net.2",
            "head.head": "proj_out",
        },
    ),
    "anima": OriginalNames(
        (Blocks("transformer_blocks", "blocks", _ANIMA_BLOCK),),
        {
            "x_embedder.proj.1": "patch_embed.proj",
            "t_embedder.1.linear_1": "time_embed.t_embedder.linear_1",
            "t_embedder.1.linear_2": "time_embed.t_embedder.linear_2",
            "final_layer.adaln_modulation.1": "norm_out.linear_1",
            "final_layer.adaln_modulation.2": "norm_out.linear_2",
            "final_layer.linear": "proj_out",
        },
    ),
    "krea2": OriginalNames(
        (
            Blocks("transformer_blocks", "blocks", _KREA2_BLOCK),
            Blocks("text_fusion.layerwise_blocks", "txtfusion.layerwise_blocks", _KREA2_BLOCK),
            Blocks("text_fusion.refiner_blocks", "txtfusion.refiner_blocks", _KREA2_BLOCK),
        ),
        {
            "first": "img_in",
            "last.linear": "final_layer.linear",
            "tmlp.0": "time_embed.linear_1",
            "tmlp.2": "time_embed.linear_2",
            "tproj.1": "time_mod_proj",
            "txtmlp.1": "txt_in.linear_1",
            "txtmlp.3": "txt_in.linear_2",
            "txtfusion.projector": "text_fusion.projector",
        },
    ),
}

UNET_OUTSIDE_THE_BLOCKS = {
    "conv_in": "input_blocks.0.0",
    "conv_out": "out.2",
    "time_embedding.linear_1": "time_embed.0",
    "time_embedding.linear_2": "time_embed.2",
    "add_embedding.linear_1": "label_emb.0.0",
    "add_embedding.linear_2": "label_emb.0.2",
}
_UNET_RESNET = {
    "conv1": "in_layers.2",
    "conv2": "out_layers.3",
    "time_emb_proj": "emb_layers.1",
    "conv_shortcut": "skip_connection",
}
_UNET_BLOCK = re.compile(r"(down|mid|up)_blocks?\.(?:(\d+)\.)?(\w+)\.(\d+)\.(.+)")  # up_blocks.1.resnets.0.conv1
_UNET_STEPS = 3  # that the original numbers in each of diffusers' blocks


def original_names(kind: str | None, layers: Collection[str]) -> Names:
    """The original names of these layers of a denoiser. `kind` is `unet`, or a key of `TRANSFORMERS`."""
    if kind == "unet":
        names = {original_in_a_unet(layer): (layer,) for layer in layers}
        # In SD's first block of the way up, no attention comes before the upsampler.
        return names | {name.replace(".2.conv", ".1.conv"): members for name, members in names.items()}
    if kind is None:
        return {}
    outside: Names = {original: (layer,) for original, layer in TRANSFORMERS[kind].outside_the_blocks.items()}
    every = outside | dict(in_the_blocks(TRANSFORMERS[kind], layers))
    return {name: members for name, members in every.items() if all(member in layers for member in members)}


def in_the_blocks(names: OriginalNames, layers: Collection[str]) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Each original name in the blocks that any of these layers is in, with diffusers' layers of that name."""
    for blocks in names.blocks:
        found = (re.match(rf"{re.escape(blocks.name)}\.(\d+)\.", layer) for layer in layers)
        for number in dict.fromkeys(match[1] for match in found if match):
            for original, members in blocks.layers.items():
                in_this_block = tuple(f"{blocks.name}.{number}.{member}" for member in members)
                yield f"{blocks.original}.{number}.{original}", in_this_block


def original_in_a_unet(layer: str) -> str:
    """The original name of one of a UNet's layers."""
    found = _UNET_BLOCK.fullmatch(layer)
    if found is None:
        return UNET_OUTSIDE_THE_BLOCKS.get(layer, layer)
    side, kind, inner = found.group(1, 3, 5)
    block, index = int(found[2] or 0), int(found[4])
    if kind == "downsamplers":
        return f"input_blocks.{_UNET_STEPS * (block + 1)}.0.op"
    if kind == "upsamplers":  # each comes after a resnet and an attention
        return f"output_blocks.{_UNET_STEPS * (block + 1) - 1}.2.conv"
    place = 1  # an attention comes after its resnet
    if kind == "resnets":
        place, inner = 0, _UNET_RESNET[inner]
    if side == "mid":
        return f"middle_block.{2 * index + place}.{inner}"
    if side == "down":  # the first convolution has number 0
        return f"input_blocks.{_UNET_STEPS * block + index + 1}.{place}.{inner}"
    return f"output_blocks.{_UNET_STEPS * block + index}.{place}.{inner}"
