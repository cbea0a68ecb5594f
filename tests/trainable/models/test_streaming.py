"""A part that is quantised as it is read, against the libraries' own loading."""

import shutil

import psutil
import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.support import tiny
from trainable.config import Recipe
from trainable.errors import InputError
from trainable.models.loading import load_part, load_quantized_part
from trainable.models.source import read_model
from trainable.models.stored_layers import Storage, StoredLinear, frozen_tensors, store
from trainable.registry.families import FAMILIES
from trainable.training.memory_estimate import Footprint

CPU, FP8 = torch.device("cpu"), Storage("fp8", offloaded_blocks=1)
PARTS = [(name, "transformer") for name, family in FAMILIES.items() if family.denoiser == "transformer"]


def tensors_of(part):
    names = {layer: name for name, layer in part.requires_grad_(False).named_modules()}
    return {f"{names[layer]}.{name}": getattr(layer, name) for layer, name in frozen_tensors(part)}


@pytest.mark.parametrize(("family", "name"), [*PARTS, ("flux2", "text_encoder"), ("wan-experts", "transformer_2")])
def test_every_tensor_is_what_the_library_would_have_loaded(model, family, name):
    source, notes = read_model(str(model(family))), []
    expected = load_part(source, name, torch.bfloat16, notes)
    store(expected, FP8, CPU)
    streamed = load_quantized_part(source, name, torch.bfloat16, notes, FP8, CPU)
    assert any(isinstance(layer, StoredLinear) for layer in streamed.modules()) and not notes
    torch.testing.assert_close(tensors_of(streamed), tensors_of(expected), atol=0, rtol=0)


def test_shards_are_read_by_their_index_and_a_missing_tensor_is_refused(model, tmp_path):
    folder = shutil.copytree(model("wan"), tmp_path / "wan")
    whole = load_quantized_part(read_model(str(folder)), "transformer", torch.float32, [], FP8, CPU)
    tiny.stock(model("wan")).transformer.save_pretrained(folder / "transformer", max_shard_size="20KB")
    save_file({"stale": torch.ones(1)}, folder / "transformer/diffusion_pytorch_model.safetensors")
    source, notes = read_model(str(folder)), []
    sharded = load_quantized_part(source, "transformer", torch.float32, notes, FP8, CPU)
    torch.testing.assert_close(tensors_of(sharded), tensors_of(whole), atol=0, rtol=0)
    assert not notes

    shard = next(folder.glob("transformer/*00002-of*"))
    tensors = {name: tensor.clone() for name, tensor in load_file(shard).items()}
    gone, _ = tensors.popitem()
    save_file(tensors, shard)
    with pytest.raises(InputError, match=f"lacks {gone}"):
        load_quantized_part(source, "transformer", torch.float32, [], FP8, CPU)


def test_check_warns_of_a_host_that_is_too_small_and_its_advice_works(tiny_sweep, model, cli, monkeypatch):
    needed = Footprint(read_model(str(model("flux2"))), 32).host_bytes(Recipe())
    memory = psutil.virtual_memory()._replace(total=2 * 2**30 + needed - 1)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    path = tiny_sweep("flux2")
    assert "too little to load the model. It would fit with `quantize: fp8`" in " ".join(cli("check", path).split())
    assert "too little to load" not in cli("check", path, "--set", "train.quantize=fp8")
