"""Other trainers' LoKr files, against the Kronecker product itself and against peft."""

import pytest
import torch
from peft import LoKrConfig, get_peft_model
from safetensors.torch import load_file

from tests.support import tiny
from tests.support.rankings import by_change
from tests.trainable.methods.test_foreign_lora import ATTENTION, LAYER, OTHER, pair, read  # noqa: F401
from trainable.config import Recipe
from trainable.errors import InputError
from trainable.methods import attached
from trainable.methods.foreign_lora import LoraReader, attach_like, recipe_to_attach
from trainable.models.source import read_model

# ruff: noqa: F811
QKV = "lora_unet_double_blocks_0_img_attn_qkv"


def lokr(name, alpha=None, **shapes):
    tensors = {f"{name}.lokr_{factor}": torch.randn(shape) for factor, shape in shapes.items()}
    return tensors | ({} if alpha is None else {f"{name}.alpha": torch.tensor(alpha)})


def product(tensors, name):
    def matrix(factor):
        whole = tensors.get(f"{name}.lokr_{factor}")
        return tensors[f"{name}.lokr_{factor}_a"] @ tensors[f"{name}.lokr_{factor}_b"] if whole is None else whole

    return torch.kron(matrix("w1"), matrix("w2"))


@pytest.mark.parametrize(
    ("shapes", "alpha", "scale"),
    [
        ({"w1": (4, 4), "w2": (8, 8)}, float("inf"), 1),
        ({"w1": (2, 4), "w2_a": (16, 2), "w2_b": (2, 8)}, 3.0, 1.5),
        ({"w1_a": (8, 1), "w1_b": (1, 8), "w2": (4, 4)}, 0.5, 0.5),
        ({"w1": (4, 4), "w2_a": (8, 2), "w2_b": (2, 8)}, None, 1),
    ],
)
def test_a_layer_then_adds_the_scaled_product_until_the_adapter_is_taken_off(read, worker, shapes, alpha, scale):
    tensors, loaded = lokr(LAYER, alpha, **shapes), worker("sd")[0].warm.model
    weights, given = read(tensors), torch.randn(3, 32)
    recipe = recipe_to_attach(weights, Recipe())
    with attached(loaded, recipe, lambda *_: attach_like(weights, loaded, recipe)) as adapter:
        adapter.load(recipe.method_spec.at_strength(weights, 2))
        layer = loaded.denoiser.get_submodule(f"{ATTENTION}.to_q")
        adapted = layer(given)
    torch.testing.assert_close(adapted - layer(given), 2 * scale * given @ product(tensors, LAYER).T, atol=1e-4, rtol=0)


def test_joined_layers_each_get_their_rows(read):
    tensors = lokr(QKV, w1=(6, 4), w2=(16, 8))
    weights = read(tensors, "flux-double")
    layers = [f"transformer.transformer_blocks.0.attn.to_{letter}" for letter in "qkv"]
    torch.testing.assert_close(torch.cat([product(weights, layer) for layer in layers]), product(tensors, QKV))


def test_pefts_own_folder_has_its_scale_beside_it(model, tmp_path):
    config = LoKrConfig(r=2, alpha=6, target_modules=[f"{ATTENTION}.to_q"], init_weights=False)
    wrapped = get_peft_model(tiny.stock(model("sd")).unet, config)
    wrapped.save_pretrained(tmp_path)
    weights = LoraReader(read_model(str(model("sd")))).read(tmp_path / "adapter_model.safetensors")
    theirs = wrapped.get_submodule(f"{ATTENTION}.to_q").get_delta_weight("default")
    torch.testing.assert_close(product(weights, f"unet.{ATTENTION}.to_q"), theirs)


FAULTS = {
    "LoKr in only some of its layers": ("sd", lokr(LAYER, w1=(4, 4), w2=(8, 8)) | pair(OTHER, (32, 32))),
    "lacks the w2_b matrix": ("sd", lokr(LAYER, w1=(4, 4), w2_a=(8, 2))),
    "don't fit each other": ("sd", lokr(LAYER, w1=(4, 4), w2_a=(8, 2), w2_b=(3, 8))),
    "is for a layer of 32×48": ("sd", lokr(LAYER, w1=(4, 4), w2=(8, 12))),
    "is a convolution": ("sd", lokr("lora_unet_up_blocks_0_resnets_0_conv2", w1=(4, 4), w2=(8, 8, 3, 3))),
    "only for the denoiser's": ("sd", lokr("lora_te_text_model_encoder_layers_1_mlp_fc1", w1=(4, 4), w2=(8, 4))),
    "can't be cut there": ("flux-double", lokr(QKV, w1=(4, 4), w2=(24, 8))),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_lokr_that_would_apply_only_in_part_is_refused_with_the_cause(read, cause):
    family, tensors = FAULTS[cause]
    with pytest.raises(InputError, match=cause):
        read(tensors, family)


@pytest.mark.slow
def test_our_own_lokr_is_ranked_in_either_layout_as_one_file_and_exported_as_it_came(
    sweep_file, cli, tmp_path, no_charts, monkeypatch
):
    train = {"lora_variant": "lokr", "lora_rank": 2, "lora_alpha": 5, "learning_rate": 0.01}
    file = sweep_file("sd", train=train, space={}, samples={"count": 0})
    cli("train", file)
    (tmp_path / "files").mkdir()
    for format in ("diffusers", "kohya"):
        cli("export", "sweep", "--format", format, "--dtype", "fp32", "--output", f"files/{format}.safetensors")
    said = cli("rank", by_change(sweep_file, tmp_path, monkeypatch), "files", "--set", "name=ranking")
    assert "has the weights of trial 1" in said
    cli("export", "ranking", "--trial", 1, "--strength", 1, "--dtype", "fp32", "--output", "again.safetensors")
    torch.testing.assert_close(load_file("again.safetensors"), load_file("files/diffusers.safetensors"))
