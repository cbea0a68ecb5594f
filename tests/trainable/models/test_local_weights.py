"""What is said of a local model's files before it loads, against whether it then does."""

import shutil

import pytest
import torch
from safetensors.torch import load as load_tensors
from safetensors.torch import save_file

from tests.support import tiny
from trainable.errors import InputError
from trainable.models.loading import load_part
from trainable.models.local_weights import weight_problems
from trainable.models.source import read_model


@pytest.fixture
def sharded(model, tmp_path):
    folder = shutil.copytree(model("wan"), tmp_path / "wan")
    (folder / "transformer/diffusion_pytorch_model.safetensors").unlink()
    tiny.stock(model("wan")).transformer.save_pretrained(folder / "transformer", max_shard_size="20KB")
    return folder


def faults_of(folder):
    return " ".join(problem.message for problem in weight_problems(read_model(str(folder))))


def load(folder, part):
    return load_part(read_model(str(folder)), part, torch.float32, [])


def test_shards_without_their_index_are_refused(sharded):
    assert not faults_of(sharded)
    next(sharded.glob("transformer/*.index.json")).unlink()
    with pytest.raises(InputError):
        load(sharded, "transformer")
    assert "transformer has shards of weights, but not the index" in faults_of(sharded)


def test_a_part_beside_the_denoiser_that_is_only_pickled_is_refused(sharded):
    (sharded / "text_encoder/pytorch_model.bin").write_text("never read")
    assert not faults_of(sharded)
    (sharded / "text_encoder/model.safetensors").unlink()
    with pytest.raises(InputError):
        load(sharded, "text_encoder")
    assert "text_encoder has only pickled weights" in faults_of(sharded)


def test_a_text_encoder_with_no_weights_at_all_is_refused(sharded):
    (sharded / "text_encoder/model.safetensors").unlink()
    assert "text_encoder has no weights" in faults_of(sharded)


def test_a_tensor_of_another_shape_is_blamed_on_the_models_files(model, tmp_path):
    file = shutil.copytree(model("wan"), tmp_path / "wan") / "transformer/diffusion_pytorch_model.safetensors"
    save_file(load_tensors(file.read_bytes()) | {"proj_out.bias": torch.ones(3)}, file)
    with pytest.raises(InputError, match="can't load the transformer"):
        load(tmp_path / "wan", "transformer")
