"""The scale that a peft config gives another trainer's file, against the layers that peft itself built."""

import json

import pytest
import torch
from peft import LoKrConfig, LoraConfig, get_peft_model, get_peft_model_state_dict
from safetensors.torch import save_file

from tests.support import tiny
from trainable.errors import InputError
from trainable.formats.lora_file import read_lora

LAYER = "transformer_blocks.0.attn.to_q"


def test_a_lokr_that_diffusers_saved_has_the_scale_in_its_metadata(model, tmp_path):
    pipeline = tiny.stock(model("flux"))
    config = LoKrConfig(r=2, alpha=6, target_modules=[LAYER], init_weights=False)
    pipeline.transformer.add_adapter(config)
    layers = get_peft_model_state_dict(pipeline.transformer)
    pipeline.save_lora_weights(tmp_path, layers, transformer_lora_adapter_metadata=config.to_dict())

    update = read_lora(tmp_path / "pytorch_lora_weights.safetensors")[f"transformer.{LAYER}"]
    ours = torch.kron(update.w1, update.w2_factors["w2_a"] @ update.w2_factors["w2_b"])
    torch.testing.assert_close(ours, pipeline.transformer.get_submodule(LAYER).get_delta_weight("default"))


@pytest.mark.parametrize("saved_by", ["peft", "diffusers"])
def test_a_pattern_that_starts_at_the_models_root_finds_its_layer(model, tmp_path, saved_by):
    pipeline = tiny.stock(model("flux"))
    config = LoraConfig(r=2, target_modules=[LAYER], alpha_pattern={f"^{LAYER}": 3}, init_lora_weights=False)
    if saved_by == "peft":
        get_peft_model(pipeline.transformer, config).save_pretrained(tmp_path)
    else:
        pipeline.transformer.add_adapter(config)
        layers = get_peft_model_state_dict(pipeline.transformer)
        pipeline.save_lora_weights(tmp_path, layers, transformer_lora_adapter_metadata=config.to_dict())

    [update] = read_lora(next(tmp_path.glob("*.safetensors"))).values()
    theirs = pipeline.transformer.get_submodule(LAYER).get_delta_weight("default")
    torch.testing.assert_close(update.up @ update.down, theirs)


@pytest.mark.parametrize(
    ("matrices", "config"),
    [
        (("lokr_w1", "lokr_w2"), {"peft_type": "LOKR"}),
        (("lokr_w1", "lokr_w2"), {"peft_type": "LOKR", "alpha": 1, "r": 0}),
        (("lora_A.weight", "lora_B.weight"), {"lora_alpha": "high"}),
        (("lora_A.weight", "lora_B.weight"), {"lora_alpha": 1, "alpha_pattern": {"(": 2}}),
    ],
)
def test_a_config_that_gives_no_usable_scale_is_refused(tmp_path, matrices, config):
    tensors = {f"{LAYER}.{matrix}": torch.ones(2, 2) for matrix in matrices}
    save_file(tensors, tmp_path / "it.safetensors", {"lora_adapter_metadata": json.dumps(config)})
    with pytest.raises(InputError, match="config, which gives its scale, is damaged"):
        read_lora(tmp_path / "it.safetensors")
