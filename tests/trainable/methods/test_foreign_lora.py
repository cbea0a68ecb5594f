"""Other trainers' LoRA files, against what diffusers' own loaders make of them."""

import json
from types import SimpleNamespace

import pytest
import torch
from diffusers.loaders.single_file_utils import convert_sd3_transformer_checkpoint_to_diffusers
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict
from safetensors.torch import save_file

from tests.support import tiny
from trainable.config import Recipe
from trainable.errors import InputError
from trainable.methods.foreign_lora import LoraReader, attach_like
from trainable.models.source import read_model

KOHYA, PEFT = ("lora_down.weight", "lora_up.weight"), ("lora_A.weight", "lora_B.weight")
ATTENTION = "down_blocks.1.attentions.0.transformer_blocks.0.attn1"
# Each layer's name in the file, with its outputs and its inputs.
FILES = {
    "kohya's SD, with convolutions and the text encoder": ("sd", KOHYA, {
        "lora_unet_down_blocks_1_attentions_0_transformer_blocks_0_attn2_to_k": (32, 16),
        "lora_unet_down_blocks_1_attentions_0_proj_in": (32, 32, 1, 1),
        "lora_unet_up_blocks_0_resnets_0_conv2": (32, 32, 3, 3),
        "lora_unet_down_blocks_0_downsamplers_0_conv": (16, 16, 3, 3),
        "lora_te_text_model_encoder_layers_1_mlp_fc1": (32, 16),
    }),
    "kohya's SDXL": ("sdxl-deep", KOHYA, {
        "lora_unet_input_blocks_4_1_transformer_blocks_0_attn2_to_v": (16, 32),
        "lora_unet_input_blocks_8_1_proj_in": (16, 16),
        "lora_unet_middle_block_1_transformer_blocks_0_attn1_to_out_0": (16, 16),
        "lora_unet_output_blocks_5_1_transformer_blocks_0_ff_net_2": (16, 64),
        "lora_te1_text_model_encoder_layers_0_self_attn_out_proj": (16, 16),
        "lora_te2_text_model_encoder_layers_0_mlp_fc2": (16, 32),
        "lora_te2_text_model_encoder_layers_1_self_attn_out_proj": (16, 16),
    }),
    "kohya's Flux": ("flux-double", KOHYA, {
        "lora_unet_double_blocks_0_img_attn_qkv": (96, 32),
        "lora_unet_double_blocks_0_txt_attn_qkv": (96, 32),
        "lora_unet_double_blocks_0_img_mlp_0": (128, 32),
        "lora_unet_double_blocks_0_txt_mod_lin": (192, 32),
    }),
    "OneTrainer's Flux": ("flux", KOHYA, {
        "lora_transformer_single_transformer_blocks_0_attn_to_q": (32, 32),
        "lora_transformer_transformer_blocks_0_attn_to_out_0": (32, 32),
    }),
    "ai-toolkit's Flux": ("flux", PEFT, {
        "transformer.single_transformer_blocks.0.proj_out": (32, 160),
        "transformer.transformer_blocks.0.attn.add_k_proj": (32, 32),
    }),
    "ai-toolkit's FLUX.2": ("flux2_klein", PEFT, {
        "diffusion_model.double_blocks.0.txt_attn.qkv": None,
        "diffusion_model.double_blocks.0.img_mlp.0": None,
        "diffusion_model.double_blocks.0.txt_mlp.2": None,
        "diffusion_model.single_blocks.0.linear1": None,
        "diffusion_model.single_blocks.0.linear2": None,
        "diffusion_model.time_in.out_layer": None,
    }),
    "FLUX 3 under its makers' names": ("flux3_klein", PEFT, {
        "diffusion_model.content_mode_blocks.image.0.k_proj": None,
        "diffusion_model.txt_mode_blocks.0.mlp_in": None,
        "diffusion_model.single_blocks.0.attn_out": None,
    }),
    "musubi's Qwen-Image": ("qwen_image", KOHYA, {
        "lora_unet_transformer_blocks_0_attn_add_v_proj": None,
        "lora_unet_transformer_blocks_0_img_mlp_net_0_proj": None,
    }),
    "ai-toolkit's Z-Image": ("z_image", PEFT, {
        "diffusion_model.layers.0.attention.to_k": None,
        "diffusion_model.layers.0.feed_forward.w2": None,
    }),
    "ai-toolkit's Krea 2": ("krea2", PEFT, {
        "base_model.model.blocks.0.attn.wk": None,
        "base_model.model.blocks.0.mlp.gate": None,
        "base_model.model.txtfusion.refiner_blocks.0.attn.wo": None,
        "base_model.model.tmlp.2": None,
    }),
}  # fmt: skip


def pair(name, shape, endings=KOHYA, rank=2):
    down, up = torch.randn(rank, *shape[1:]), torch.randn(shape[0], rank, *[1] * (len(shape) - 2))
    alpha = {f"{name}.alpha": torch.tensor(0.5)} if endings == KOHYA else {}
    return {f"{name}.{endings[0]}": down, f"{name}.{endings[1]}": up, **alpha}


def shape_in(reader, name):
    shapes = [reader.layers[layer].weight.shape for layer in reader.targets[name.replace(".", "_")].layers]
    return sum(shape[0] for shape in shapes), shapes[0][1]


def updates_in(weights):
    downs = {name.removesuffix(".lora_A.weight"): down for name, down in weights.items() if ".lora_A." in name}
    return {layer: weights[f"{layer}.lora_B.weight"].flatten(1) @ down.flatten(1) for layer, down in downs.items()}


def updates_by_diffusers(folder, file):
    pipeline = tiny.stock(folder)
    pipeline.load_lora_weights(file, adapter_name="it")
    parts = {name: part for name, part in pipeline.components.items() if isinstance(part, torch.nn.Module)}
    layers = ((f"{part}.{name}", layer) for part in parts for name, layer in parts[part].named_modules())
    updates = {name: layer.get_delta_weight("it").flatten(1) for name, layer in layers if hasattr(layer, "lora_A")}
    return {name: update for name, update in updates.items() if update.any()}


@pytest.fixture
def read(model, tmp_path):
    def through_a_file(tensors, family="sd", metadata=None):
        save_file(tensors, tmp_path / "it.safetensors", metadata)
        return LoraReader(read_model(str(model(family)))).read(tmp_path / "it.safetensors")

    torch.manual_seed(0)
    return through_a_file


@pytest.mark.parametrize("case", FILES)
def test_a_trainers_file_changes_what_diffusers_has_it_change(case, model, read, tmp_path):
    family, endings, layers = FILES[case]
    reader, tensors = LoraReader(read_model(str(model(family)))), {}
    for name, shape in layers.items():
        tensors |= pair(name, shape or shape_in(reader, name), endings)
    ours = updates_in(read(tensors, family))
    torch.testing.assert_close(ours, updates_by_diffusers(model(family), tmp_path / "it.safetensors"))


def test_kohyas_sd3_is_laid_out_as_a_whole_checkpoint_is(model, read):
    """diffusers loads no such LoRA. The last block's text norm has its halves the other way round."""

    class WithZerosForTheRest(dict):
        def pop(self, key):
            return super().pop(key, torch.zeros(6, 1))

    reader, tensors, whole = LoraReader(read_model(str(model("sd3")))), {}, WithZerosForTheRest()
    inner = ("attn.qkv", "attn.proj", "mlp.fc1", "mlp.fc2", "adaLN_modulation.1")
    names = [f"joint_blocks.0.{side}_block.{layer}" for side in ("x", "context") for layer in inner]
    names += ["joint_blocks.1.context_block.adaLN_modulation.1", "final_layer.adaLN_modulation.1", "context_embedder"]
    for name in names:
        own = pair(f"lora_unet_{name.replace('.', '_')}", shape_in(reader, name))
        down, up, alpha = own.values()
        tensors, whole[f"{name}.weight"] = tensors | own, up @ down * alpha / len(down)
    converted = convert_sd3_transformer_checkpoint_to_diffusers(whole)
    theirs = {f"transformer.{key.removesuffix('.weight')}": each for key, each in converted.items() if each.any()}
    torch.testing.assert_close(updates_in(read(tensors, "sd3")), theirs)


@pytest.mark.parametrize("options", [{}, {"use_rslora": True}, {"use_dora": True}])
def test_diffusers_own_file_gives_its_output_with_other_ranks_and_alphas_by_layer(model, read, tmp_path, options):
    pipeline = tiny.stock(model("sd"))
    patterns = {"rank_pattern": {"to_q": 5}, "alpha_pattern": {"conv1": 7}}
    config = LoraConfig(r=2, lora_alpha=1, target_modules=["to_q", "to_out.0", "conv1"], **patterns, **options)
    pipeline.unet.add_adapter(config)
    for weight in pipeline.unet.parameters():
        if weight.requires_grad:
            weight.data += 0.05 * torch.randn_like(weight)
    trained = get_peft_model_state_dict(pipeline.unet)
    pipeline.save_lora_weights(tmp_path, trained, unet_lora_adapter_metadata=config.to_dict())
    weights = LoraReader(read_model(str(model("sd")))).read(tmp_path / "pytorch_lora_weights.safetensors")

    source, unet = read_model(str(model("sd"))), tiny.stock(model("sd")).unet.requires_grad_(False)
    loaded = SimpleNamespace(
        family=source.family, denoisers={"unet": unet}, parts={"unet": unet}, dtype=torch.float32, compiles=0
    )
    adapter = attach_like(weights, loaded, Recipe(lora_variant="dora" if "use_dora" in options else "lora"))
    adapter.load(weights)
    given = torch.randn(1, 4, 8, 8), 500, torch.randn(1, 77, 16)
    assert adapter.parameters.keys() == weights.keys()
    with torch.no_grad():
        torch.testing.assert_close(unet(*given).sample, pipeline.unet(*given).sample, atol=1e-4, rtol=1e-4)


def test_pefts_own_folder_has_its_alpha_beside_it(model, tmp_path):
    config = LoraConfig(r=2, lora_alpha=6, target_modules=[f"{ATTENTION}.to_q"], init_lora_weights=False)
    wrapped = get_peft_model(tiny.stock(model("sd")).unet, config)
    wrapped.save_pretrained(tmp_path)
    [ours] = updates_in(LoraReader(read_model(str(model("sd")))).read(tmp_path / "adapter_model.safetensors")).values()
    torch.testing.assert_close(ours, wrapped.get_submodule(f"{ATTENTION}.to_q").get_delta_weight("default"))


LAYER = f"lora_unet_{ATTENTION}.to_q".replace(".", "_")
OTHER = LAYER.replace("to_q", "to_k")
FAULTS = {
    "lacks 1 of its layers, such as lora_unet_mid_block_9": pair("lora_unet_mid_block_9", (32, 32)),
    "is for a layer of 32×48, where sd": pair(OTHER, (32, 48)),
    "only this model's CLIP": pair("lora_te3_encoder_block_0_layer_0_SelfAttention_q", (8, 8)),
    "1 tensor that no LoRA has, such as .*diff_b": {f"{LAYER}.diff_b": torch.ones(32)},
    "It is a LoHa": {f"{OTHER}.hada_w1_a": torch.ones(32, 2)},
    "holds an embedding too": {"bundle_emb.dog.clip_l": torch.ones(1, 16)},
    "lacks the up matrix": {f"{OTHER}.lora_down.weight": torch.ones(2, 32)},
    "lacks the down matrix": {f"{OTHER}.alpha": torch.tensor(1)},
    "aren't finite": {f"{LAYER}.lora_up.weight": torch.full((32, 2), torch.nan)},
    "don't fit each other": {f"{LAYER}.lora_up.weight": torch.ones(32, 3)},
    "under two names": pair(f"unet.{ATTENTION}.to_q", (32, 32), PEFT),
    "in only some of its layers": pair(OTHER, (32, 32)) | {f"{OTHER}.dora_scale": torch.ones(32, 1)},
    "lengths are of each input's weights": {f"{LAYER}.dora_scale": torch.ones(1, 32)},
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_file_that_would_apply_only_in_part_is_refused_with_the_cause(read, cause):
    assert len(read(pair(LAYER, (32, 32)))) == 2
    with pytest.raises(InputError, match=cause):
        read(pair(LAYER, (32, 32)) | FAULTS[cause])


def test_a_damaged_config_is_never_taken_for_a_scale_of_one(read):
    tensors = pair(f"unet.{ATTENTION}.to_q", (32, 32), PEFT)
    doubled = read(tensors, metadata={"lora_adapter_metadata": json.dumps({"unet.lora_alpha": 4})})
    torch.testing.assert_close(
        *(each * 2 for each in updates_in(read(tensors)).values()), *updates_in(doubled).values()
    )
    with pytest.raises(InputError, match="config, which gives its scale, is damaged"):
        read(tensors, metadata={"lora_adapter_metadata": "{"})


@pytest.mark.parametrize("encoder", ["clip_l", "clip_h"])
def test_comfyuis_name_for_a_text_encoders_layer_means_what_kohyas_does(encoder, read):
    comfyuis = f"text_encoders.{encoder}.transformer.text_model.encoder.layers.1.mlp.fc1"
    kohyas, tensors = "lora_te_text_model_encoder_layers_1_mlp_fc1", pair(comfyuis, (32, 16))
    renamed = {name.replace(comfyuis, kohyas): tensor for name, tensor in tensors.items()}
    torch.testing.assert_close(updates_in(read(tensors)), updates_in(read(renamed)))


@pytest.mark.parametrize("name", ["lora_unet__blocks_0_cross_attn_k", "pipe.dit.blocks.0.cross_attn.k"])
def test_videox_funs_and_diffsynths_prefixes_mean_what_kohyas_does(read, model, name):
    usual = "lora_unet_blocks_0_cross_attn_k"
    tensors = pair(usual, shape_in(LoraReader(read_model(str(model("wan")))), usual))
    respelled = {key.replace(usual, name): tensor for key, tensor in tensors.items()}
    torch.testing.assert_close(read(respelled, "wan"), read(tensors, "wan"))


def test_qwens_fused_feed_forward_is_its_gate_and_then_its_projection(read, model):
    name = "diffusion_model.transformer_blocks.0.img_mlp.gate_up"
    tensors = pair(name, shape_in(LoraReader(read_model(str(model("qwen_image21")))), name), PEFT)
    down, up = tensors.values()
    layers = [f"transformer.transformer_blocks.0.img_mlp.{layer}" for layer in ("gate_layer", "proj")]
    expected = dict(zip(layers, (up @ down).chunk(2), strict=True))
    torch.testing.assert_close(updates_in(read(tensors, "qwen_image21")), expected)


def test_a_change_to_animas_text_adapter_is_not_blamed_on_the_model(read):
    with pytest.raises(InputError, match="in the text's adapter, and only the denoiser"):
        read(pair("diffusion_model.llm_adapter.blocks.0.self_attn.q_proj", (8, 8), PEFT), "anima")
