"""Finding a model, and refusing one with the remedy."""

import inspect
import json
import os
import re
import shutil
from functools import reduce

import bitsandbytes.backends.cpu.ops
import kernels
import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.support import tiny
from tests.support.plans import plan_of
from trainable.errors import InputError

ORIGINAL_NAMES = """
    time_embedding.linear_1 time_embed.0  time_embedding.linear_2 time_embed.2  conv_in input_blocks.0.0
    down_blocks.0.resnets.0 input_blocks.1.0  down_blocks.0.downsamplers.0.conv input_blocks.2.0.op
    down_blocks.1.resnets.0 input_blocks.3.0  down_blocks.1.attentions.0 input_blocks.3.1
    mid_block.resnets.0 middle_block.0  mid_block.attentions.0 middle_block.1  mid_block.resnets.1 middle_block.2
    up_blocks.0.resnets.0 output_blocks.0.0  up_blocks.0.attentions.0 output_blocks.0.1
    up_blocks.0.resnets.1 output_blocks.1.0  up_blocks.0.attentions.1 output_blocks.1.1
    up_blocks.0.upsamplers.0 output_blocks.1.2  up_blocks.1.resnets.0 output_blocks.2.0
    up_blocks.1.resnets.1 output_blocks.3.0  conv_norm_out out.0  conv_out out.2
    norm1 in_layers.0  conv1 in_layers.2  norm2 out_layers.0  conv2 out_layers.3
    time_emb_proj emb_layers.1  conv_shortcut skip_connection
""".split()


def original_name(name):
    """The tiny UNet's weight, as a Stable Diffusion checkpoint names it."""
    for ours, theirs in zip(ORIGINAL_NAMES[::2], ORIGINAL_NAMES[1::2], strict=True):
        if not (ours.startswith("norm") and "transformer_blocks" in name):
            name = name.replace(ours, theirs)
    return f"model.diffusion_model.{name}"


def test_a_single_file_gives_its_parts_and_base_model_the_rest(worker, model, tmp_path):
    base = model("sd")
    unet = {
        name: weight + 1 for name, weight in load_file(base / "unet" / "diffusion_pytorch_model.safetensors").items()
    }
    clip = {name: weight + 1 for name, weight in load_file(base / "text_encoder" / "model.safetensors").items()}
    original_names = {
        f"cond_stage_model.transformer.text_model.{name.removeprefix('text_model.')}": weight
        for name, weight in clip.items()
    }
    save_file(
        {original_name(name): weight for name, weight in unet.items()} | original_names, tmp_path / "merge.safetensors"
    )
    loaded = worker("sd", model="merge.safetensors", base_model=str(base))[0].warm.model
    loaded.trains_text = True
    loaded.enter("sampling")
    torch.testing.assert_close(dict(loaded.denoiser.state_dict()), unet)
    assert torch.equal(
        loaded.parts["text_encoder"].get_input_embeddings().weight,
        next(weight for name, weight in clip.items() if "token_embedding" in name),
    )
    torch.testing.assert_close(
        dict(loaded.parts["vae"].state_dict()), load_file(base / "vae" / "diffusion_pytorch_model.safetensors")
    )


def test_a_separate_vae_encodes_in_fp32_and_a_broken_one_is_a_set_up_error(worker, tmp_path):
    vae = tiny.vae(scaling_factor=0.13025)
    vae.encoder.conv_in.weight.data *= 1e6  # overflows in fp16, as SDXL's own does
    vae.save_pretrained(tmp_path / "loud")
    assert worker("sdxl", vae="loud", train={"mixed_precision": "fp16"})[0].warm.encoded > 0
    vae.encoder.conv_in.weight.data[0] = torch.nan
    vae.save_pretrained(tmp_path / "broken")
    with pytest.raises(InputError, match="non-finite"):
        worker("sdxl", vae="broken")


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("model_index.json", {"_class_name": "PixArtAlphaPipeline"}, "is a PixArtAlphaPipeline"),
        ("model_index.json", {"unet": ["my_unet", "MyUNet"]}, "own code"),
        ("unet/config.json", {"in_channels": 9}, "9 input channels"),
        ("unet/config.json", {"quantization_config": {"load_in_4bit": True}}, "quantised"),
    ],
)
def test_an_unsupported_model_is_refused(sweep_file, cli, model, tmp_path, file, change, message):
    config = shutil.copytree(model("sd"), tmp_path / "odd") / file
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    assert message in cli("check", sweep_file(model="odd"), status=2)


def test_bitsandbytes_fetches_no_kernel():
    [name] = re.findall(r'get_kernel\(\s*"(.+?)"', inspect.getsource(bitsandbytes.backends.cpu.ops))
    with pytest.raises(FileNotFoundError, match=os.devnull):
        kernels.get_kernel(name, version=1)


def test_pickles_and_unknown_files_are_refused(sweep_file, cli, tmp_path):
    tiny.ddpm().save_pretrained(tmp_path / "pickled", safe_serialization=False)
    assert "Pickled ones are never loaded" in cli("check", sweep_file(model="pickled"), status=2)
    assert "is a pickle" in cli("check", sweep_file(model="old.ckpt"), status=2)
    assert "doesn't exist" in cli("check", sweep_file(model="gone.safetensors"), status=2)
    save_file({"weight": torch.zeros(1)}, tmp_path / "odd.safetensors")
    assert "Add base_model" in cli("check", sweep_file(model="odd.safetensors"), status=2)


def unet_file(model, family="sd"):
    weights = load_file(model(family) / "unet" / "diffusion_pytorch_model.safetensors")
    return weights, {original_name(name): weight for name, weight in weights.items()}


@pytest.mark.parametrize("suffix", ["scale_weight", "weight_scale"])
def test_scaled_fp8_weights_are_scaled_back(worker, model, tmp_path, suffix):
    unet, stored = unet_file(model)
    for name in [name for name in stored if name.endswith("to_q.weight")]:
        stored[name.replace("weight", suffix)] = scale = stored[name].abs().max() / 448
        stored[name] = (stored[name] / scale).to(torch.float8_e4m3fn)
    save_file(stored | {"scaled_fp8": torch.zeros(2)}, tmp_path / "fp8.safetensors")
    loaded = worker("sd", model="fp8.safetensors", base_model=str(model("sd")))[0].warm.model
    torch.testing.assert_close(dict(loaded.denoiser.state_dict()), unet, rtol=0.07, atol=1e-4)
    assert not plan_of(tmp_path / "sweep.yaml").warnings


def test_a_velocity_file_trains_and_samples_like_a_velocity_pipeline(worker, model, tmp_path):
    marks = {"v_pred": torch.empty(0), "ztsnr": torch.empty(0)}
    save_file(unet_file(model)[1] | marks, tmp_path / "v.safetensors")
    single = {"model": "v.safetensors", "base_model": str(model("sd"))}
    (ours, recipe), (folder, _) = worker("sd", **single), worker("sd-velocity")
    assert ours.warm.validate(recipe) == pytest.approx(folder.warm.validate(recipe))
    config = ours.warm.model.scheduler.config
    assert (config.prediction_type, config.rescale_betas_zero_snr) == ("v_prediction", True)
    assert worker("sd", **single, prediction_type="eps")[0].warm.model.process.prediction_type == "epsilon"


@pytest.mark.parametrize(("family", "t5"), [("flux", "text_encoder_2"), ("sd3", "text_encoder_3")])
def test_an_all_in_one_file_whose_t5_has_only_its_shared_embedding(worker, model, tmp_path, family, t5):
    prefixes = {"transformer": "model.diffusion_model.", "vae": "vae.", t5: "text_encoders.t5xxl.transformer."}
    parts = {part: load_file(next((model(family) / part).glob("*.safetensors"))) for part in prefixes}
    assert "encoder.embed_tokens.weight" not in parts[t5]
    stored = {prefixes[part] + name: weight * 1.5 for part in parts for name, weight in parts[part].items()}
    save_file(stored, tmp_path / "all.safetensors")
    loaded = worker(family, model="all.safetensors", base_model=str(model(family)))[0].warm.model
    loaded.enter("encoding_long_text")
    assert torch.equal(loaded.parts[t5].encoder.embed_tokens.weight, parts[t5]["shared.weight"] * 1.5)
    assert not plan_of(tmp_path / "sweep.yaml").warnings


@pytest.mark.parametrize("is_resaved", [False, True])
def test_an_open_clip_encoder_loads_as_it_was_saved(worker, model, tmp_path, is_resaved):
    second = load_file(model("sdxl") / "text_encoder_2" / "model.safetensors")
    renames = {
        "text_model.": "",
        "encoder.layers": "transformer.resblocks",
        "layer_norm1": "ln_1",
        "layer_norm2": "ln_2",
    }
    renames |= {"fc1": "c_fc", "fc2": "c_proj", "self_attn": "attn", "final_layer_norm": "ln_final", "embeddings.": ""}
    renames |= {"position_embedding.weight": "positional_embedding"}
    clip = {
        reduce(lambda text, pair: text.replace(*pair), renames.items(), name): each for name, each in second.items()
    }
    for name in [name for name in clip if "q_proj" in name]:
        clip[name.replace("q_proj.", "in_proj_")] = torch.cat([clip.pop(name.replace("q_", f"{x}_")) for x in "qkv"])
    if not is_resaved:
        clip["text_projection"] = clip.pop("text_projection.weight").T.contiguous()
    stored = {f"conditioner.embedders.1.model.{name}": each for name, each in clip.items()}
    save_file(stored | unet_file(model, "sdxl")[0], tmp_path / "xl.safetensors")
    loaded = worker("sdxl", model="xl.safetensors", base_model=str(model("sdxl")))[0].warm.model
    loaded.enter("encoding_text")
    torch.testing.assert_close(dict(loaded.parts["text_encoder_2"].state_dict()), second)
    assert not plan_of(tmp_path / "sweep.yaml").warnings


def test_a_single_file_is_accounted_for_tensor_by_tensor(tiny_sweep, cli, model, tmp_path):
    def check(tensors, status):
        save_file(tensors, tmp_path / "one.safetensors")
        return cli("check", tiny_sweep(model="one.safetensors", base_model=str(model("sd"))), status=status)

    stored, extra = unet_file(model)[1], {"control_model.weight": torch.ones(1), "betas": torch.ones(1)}
    assert "has 1 tensor that won't be used: control_model.weight." in check(stored | extra, 0)
    assert "doesn't hold the unet" in check(dict(list(stored.items())[1:]), 2)
    assert "doesn't hold the unet" in check({"emb_params": torch.ones(1, 16)}, 2)
    for name in ("unet.to_q.lora.down.weight", "lora_unet_to_q.lokr_w1", "to_q.lora_A.weight"):
        assert "is a LoRA" in check({name: torch.ones(1)}, 2)
    assert "packed for inference" in cli("check", tiny_sweep(model="flux-Q8_0.gguf"), status=2)


def test_a_folders_weights_are_all_there_and_all_used(worker, model, tmp_path):
    path = shutil.copytree(model("sd"), tmp_path / "odd") / "text_encoder" / "model.safetensors"
    weights = {name: each.clone() for name, each in load_file(path).items()}
    save_file(weights | {"extra.weight": torch.ones(1)}, path, {"format": "pt"})
    assert "won't be used: extra.weight" in worker("sd", model="odd")[0].warm.loaded.warnings[0]
    save_file(dict(list(weights.items())[1:]), path, {"format": "pt"})
    with pytest.raises(InputError, match="lacks"):
        worker("sd", model="odd")


def test_a_sweep_keeps_the_revision_that_it_started_on(sweep_file, cli, model, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    repository, first, second = tmp_path / "hub" / "models--me--toy", "a" * 40, "b" * 40
    shutil.copytree(model("ddpm"), repository / "snapshots" / first)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(first)
    cli("train", path := sweep_file(model="me/toy"))
    (repository / "snapshots" / second).mkdir()  # a later commit, which is broken
    (repository / "refs" / "main").write_text(second)
    assert "completed at 24 images" in cli("train", path, "--set", "search.max_images=24")
    cli("check", path, "--set", "name=new", status=2)


def test_a_variant_is_taken_part_by_part(worker, tmp_path):
    pipeline = tiny.sd()
    pipeline.save_pretrained(tmp_path / "mixed")
    shutil.rmtree(tmp_path / "mixed" / "unet")
    pipeline.unet.save_pretrained(tmp_path / "mixed" / "unet", variant="fp16")
    for variant in (None, "fp16"):
        loaded = worker("sd", model="mixed", variant=variant)[0].warm.model
        assert torch.equal(loaded.denoiser.conv_in.bias, pipeline.unet.conv_in.bias)
