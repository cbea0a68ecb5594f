"""Finding a model, and refusing one with the remedy."""

import http.server
import inspect
import json
import os
import re
import shutil
import subprocess
import sys
import threading

import bitsandbytes.backends.cpu.ops
import kernels
import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.support import tiny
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
""".split()  # noqa: SIM905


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


class Hub(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(401)
        self.send_header("X-Error-Code", "GatedRepo" if "gated" in self.path else "RepoNotFound")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.mark.parametrize(
    ("name", "remedy"), [("someone/gated", "Accept its licence"), ("someone/missing", "Check the name")]
)
@pytest.mark.slow
def test_a_gated_or_missing_hub_model_gets_its_remedy(sweep_file, tmp_path, name, remedy):
    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        environment = os.environ | {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HOME": str(tmp_path),
            "HF_HUB_OFFLINE": "0",
        }
        done = subprocess.run(
            [sys.executable, "-m", "search", "check", sweep_file(model=name)],
            env=environment,
            capture_output=True,
            text=True,
        )
        hub.shutdown()
    assert done.returncode == 2 and remedy in done.stderr and "sweep.yaml:2: model:" in done.stderr
