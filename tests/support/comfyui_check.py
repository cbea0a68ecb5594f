"""Our exports, merged by ComfyUI's own code: python -m tests.support.comfyui_check CHECKOUT [FAMILY]...

ComfyUI merges each into a small model of zeros. diffusers' converter of whole checkpoints brings that to our layout,
where it must equal the adapter's own update. So none of our tables of names is on both sides.
"""

import logging
import sys
from collections.abc import Callable
from typing import NamedTuple
from unittest.mock import MagicMock

import diffusers as d
import torch
from diffusers.loaders import single_file_utils as whole
from peft.tuners.lokr.layer import factorization

from search.output.export import in_the_layout
from trainable.config import Recipe
from trainable.methods import method_code
from trainable.models.layers import lora_targets
from trainable.registry.families import FAMILIES

RANK = 2


class Twins(NamedTuple):
    """One small denoiser, as ComfyUI and as diffusers build it."""

    theirs: str
    config: dict
    ours: Callable
    to_diffusers: Callable


def _unet(theirs, depths, is_linear):
    """`depths` are those of the transformers at each level, and in the middle."""
    *levels, middle = depths
    widths = [1, 2, 4, 4][: len(levels)]
    config = {"model_channels": 64, "channel_mult": widths, "num_res_blocks": [2] * len(levels), "context_dim": 16}
    config |= {"transformer_depth": [each for each in levels for _ in range(2)], "transformer_depth_middle": middle}
    config |= {"transformer_depth_output": [each for each in levels for _ in range(3)], "image_size": 32}
    config |= {"in_channels": 4, "out_channels": 4, "use_linear_in_transformer": is_linear, "legacy": False}
    config |= {"use_spatial_transformer": True, "adm_in_channels": None}
    sizes = {
        "block_out_channels": [64 * each for each in widths],
        "down_block_types": ["CrossAttnDownBlock2D" if each else "DownBlock2D" for each in levels],
        "up_block_types": ["CrossAttnUpBlock2D" if each else "UpBlock2D" for each in reversed(levels)],
        "transformer_layers_per_block": [each or 1 for each in levels],
        "cross_attention_dim": 16,
        "use_linear_projection": is_linear,
        "layers_per_block": 2,
    }

    def to_diffusers(weights):
        return whole.convert_ldm_unet_checkpoint({f"model.diffusion_model.{k}": v for k, v in weights.items()}, sizes)

    return Twins(theirs, config, lambda: d.UNet2DConditionModel(**sizes), to_diffusers)


_FLUX = {"image_model": "flux", "in_channels": 16, "out_channels": 16, "patch_size": 2, "vec_in_dim": 768}
_FLUX |= {"context_in_dim": 4096, "hidden_size": 3072, "num_heads": 24, "axes_dim": [16, 56, 56], "theta": 10000}
_FLUX |= {"mlp_ratio": 4.0, "depth": 1, "depth_single_blocks": 1, "qkv_bias": True, "guidance_embed": True}
_FLUX |= {"txt_ids_dims": []}
_FLUX2 = _FLUX | {"image_model": "flux2", "in_channels": 128, "out_channels": 128, "patch_size": 1, "vec_in_dim": None}
_FLUX2 |= {"hidden_size": 256, "num_heads": 2, "axes_dim": [32] * 4, "mlp_ratio": 3.0, "qkv_bias": False}
_FLUX2 |= {"global_modulation": True, "mlp_silu_act": True, "ops_bias": False}
_SD3 = {"in_channels": 16, "out_channels": 16, "patch_size": 2, "depth": 3, "input_size": None, "num_patches": 16}
_SD3 |= {"adm_in_channels": 8, "pos_embed_max_size": 4, "pos_embed_scaling_factor": None, "qk_norm": "rms"}
_SD3 |= {"context_embedder_config": {"target": "torch.nn.Linear", "params": {"in_features": 8, "out_features": 192}}}
_SD3 |= {"x_block_self_attn_layers": [0]}
_Z_IMAGE = {"image_model": "lumina2", "patch_size": 2, "in_channels": 16, "dim": 768, "cap_feat_dim": 8, "n_layers": 1}
_Z_IMAGE |= {"qk_norm": True, "n_heads": 6, "n_kv_heads": 6, "axes_dims": [32, 48, 48], "axes_lens": [8] * 3}
_Z_IMAGE |= {"ffn_dim_multiplier": 8 / 3, "z_image_modulation": True}
_WAN = {"image_model": "wan2.1", "model_type": "i2v", "dim": 256, "num_heads": 2, "ffn_dim": 64, "num_layers": 1}
_ANIMA = {"image_model": "anima", "max_img_h": 8, "max_img_w": 8, "max_frames": 1, "in_channels": 16, "num_blocks": 1}
_ANIMA |= {"out_channels": 16, "patch_spatial": 2, "patch_temporal": 1, "model_channels": 256, "num_heads": 2}
_ANIMA |= {"pos_emb_cls": "rope3d", "use_adaln_lora": True, "adaln_lora_dim": 256}
_TWO_HEADS = {"num_attention_heads": 2, "num_layers": 1}

TWINS = {
    "sd": _unet("SD15", [1, 1, 1, 0, 1], is_linear=False),
    "sdxl": _unet("SDXL", [0, 1, 2, 2], is_linear=True),
    "sd3": Twins(
        "SD3",
        _SD3,
        lambda: d.SD3Transformer2DModel(
            num_layers=3, num_attention_heads=3, caption_projection_dim=192, dual_attention_layers=(0,)
        ),
        whole.convert_sd3_transformer_checkpoint_to_diffusers,
    ),
    "flux": Twins(
        "Flux",
        _FLUX,
        lambda: d.FluxTransformer2DModel(num_layers=1, num_single_layers=1),
        lambda weights: whole.convert_flux_transformer_checkpoint_to_diffusers(
            {name.replace("_norm.weight", "_norm.scale"): weight for name, weight in weights.items()}
        ),
    ),
    "flux2": Twins(
        "Flux2",
        _FLUX2,
        lambda: d.Flux2Transformer2DModel(num_single_layers=1, **_TWO_HEADS),
        whole.convert_flux2_transformer_checkpoint_to_diffusers,
    ),
    "z_image": Twins(
        "ZImage",
        _Z_IMAGE,
        lambda: d.ZImageTransformer2DModel(dim=768, n_layers=1, n_heads=6, n_kv_heads=6),
        whole.convert_z_image_transformer_checkpoint_to_diffusers,
    ),
    "qwen_image": Twins(
        "QwenImage",
        {"image_model": "qwen_image", **_TWO_HEADS},
        lambda: d.QwenImageTransformer2DModel(**_TWO_HEADS),
        dict,
    ),
    "wan_i2v": Twins(
        "WAN21_I2V",
        _WAN,
        lambda: d.WanTransformer3DModel(ffn_dim=64, image_dim=1280, added_kv_proj_dim=256, **_TWO_HEADS),
        whole.convert_wan_transformer_to_diffusers,
    ),
    "anima": Twins(
        "Anima",
        _ANIMA,
        lambda: d.CosmosTransformer3DModel(**_TWO_HEADS),
        lambda weights: whole.convert_cosmos_transformer_checkpoint_to_diffusers(
            {f"net.{name}": weight for name, weight in weights.items()}
        ),
    ),
}


def random_adapter(prefix, layers, variant):
    """An adapter's exported tensors, and the update that they mean for each layer."""
    tensors, updates = {}, {}
    for name, (outputs, *inputs) in layers.items():
        if variant == "lokr":
            (rows, inner_rows), (columns, inner_columns) = factorization(outputs), factorization(*inputs)
            own = {"lokr_w1": (rows, columns), "lokr_w2_a": (inner_rows, RANK), "lokr_w2_b": (RANK, inner_columns)}
        else:
            own = {"lora_B.weight": (outputs, RANK, *[1] * (len(inputs) - 1)), "lora_A.weight": (RANK, *inputs)}
        *w1, left, right = factors = [torch.randn(shape) for shape in own.values()]
        product = left.flatten(1) @ right.flatten(1)
        updates[name] = (torch.kron(*w1, product) if w1 else product).view(outputs, *inputs)
        tensors |= {f"{prefix}.{name}.{key}": factor.numpy() for key, factor in zip(own, factors, strict=True)}
    return tensors, updates


def merged_by_comfyui(comfy, exported, model, key_map):
    """A model's weights, which were zeros. The patcher is the one that ComfyUI's node for LoRAs uses."""
    patches = comfy.lora.load_lora({name: torch.tensor(each) for name, each in exported.items()}, key_map)
    patcher = comfy.model_patcher.ModelPatcher(model, torch.device("cpu"), torch.device("cpu"))
    assert len(patcher.add_patches(patches)) == len(patches)
    zeros = {name: torch.zeros(each.shape) for name, each in model.state_dict().items()}
    return zeros | {name: comfy.lora.calculate_weight(own, zeros[name], name) for name, own in patcher.patches.items()}


def assert_equal(merged, updates):
    changed = {name.removesuffix(".weight"): weight for name, weight in merged.items() if weight.any()}
    torch.testing.assert_close(changed, updates, atol=1e-4, rtol=1e-4)


def check_the_denoiser(comfy, family, variant):
    twins, recipe = TWINS[family.name], Recipe(lora_targets="all", lora_rank=RANK, lora_variant=variant)
    with torch.device("meta"):
        ours = twins.ours()
    layers = {name: ours.get_submodule(name).weight.shape for name in lora_targets(ours, family, recipe)}
    tensors, updates = random_adapter(family.denoiser, layers, variant)
    described = getattr(comfy.supported_models, twins.theirs)(twins.config)
    described.set_inference_dtype(torch.float32, None)
    theirs = described.get_model({}, device="meta")
    exported = in_the_layout(tensors, "comfyui", family, recipe).tensors
    merged = merged_by_comfyui(comfy, exported, theirs, comfy.lora.model_lora_keys_unet(theirs, {}))
    own = {name.partition(".")[2]: weight for name, weight in merged.items() if name.startswith("diffusion_model.")}
    assert_equal(twins.to_diffusers(own), updates)
    return len(updates)


def check_the_text_encoders(comfy, family):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    sizes |= {"hidden_act": "gelu", "max_position_embeddings": 77, "eos_token_id": 1, "projection_dim": 16}
    theirs, tensors, updates = torch.nn.ModuleDict(), {}, {}
    for encoder in family.trainable_encoders:
        clip = comfy.clip_model.CLIPTextModel(sizes, torch.float32, "meta", comfy.ops.disable_weight_init)
        theirs[encoder.short_name] = torch.nn.ModuleDict({"transformer": clip})
        layers = {f"encoder.layers.0.self_attn.{layer}": (16, 16) for layer in encoder.lora_targets}
        own, its_updates = random_adapter(encoder.part, layers, "lora")
        tensors |= own
        updates |= {f"{encoder.short_name}.transformer.text_model.{name}": each for name, each in its_updates.items()}
    exported = in_the_layout(tensors, "comfyui", family, Recipe(lora_rank=RANK)).tensors
    assert_equal(merged_by_comfyui(comfy, exported, theirs, comfy.lora.model_lora_keys_clip(theirs, {})), updates)
    return len(updates)


class _Refuse(logging.Handler):
    """ComfyUI only logs a tensor that it can't use."""

    def emit(self, record):
        raise AssertionError(record.getMessage())


def comfyui_in(checkout):
    method_code(Recipe()), method_code(Recipe(lora_variant="lokr"))  # before the libraries see the stand-ins below
    for name in ("torchvision", "torchvision.transforms", "torchvision.transforms.functional", "torchaudio"):
        sys.modules.setdefault(name, MagicMock())
    sys.path.insert(0, checkout)
    sys.argv = ["comfyui", "--cpu"]
    import comfy.options

    comfy.options.enable_args_parsing()
    import comfy.clip_model
    import comfy.model_patcher
    import comfy.supported_models

    logging.getLogger().addHandler(_Refuse(logging.WARNING))
    return comfy


def main(checkout, *names):
    torch.manual_seed(0)
    with torch.device("meta"):
        for twins in TWINS.values():
            twins.ours()  # which imports its code, before the stand-ins
    comfy = comfyui_in(checkout)
    for family in (FAMILIES[name] for name in names or TWINS):
        counts = {variant: check_the_denoiser(comfy, family, variant) for variant in ("lora", "lokr")}
        if family.trainable_encoders:
            counts["text"] = check_the_text_encoders(comfy, family)
        print(f"{family.name}: equal in {counts} layers", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
