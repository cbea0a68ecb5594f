"""A quantised or offloaded base trains as the model that it stands for would."""

import shutil

import numpy as np
import pytest
import torch

from trainable.models.quantized import QUANTIZATIONS
from trainable.models.stored_layers import StoredLinear, stored_weight, whole_weight
from trainable.registry.families import FAMILIES
from trainable.training.step import step_alone


def gradients_after_a_validation(warm, recipe):
    with warm.training(recipe) as (adapter, trainer):
        for weight in adapter.parameters.values():  # B starts at zero, which would hide all of A's gradients
            torch.nn.init.normal_(weight, std=0.05)
        losses = warm.validate(recipe)
        step_alone(trainer, range(2), 0.0)
        return losses, trainer.gradients.clone()


@pytest.mark.parametrize(("kind", "error"), [("fp8", 0.04), ("int8", 0.01), ("nf4", 0.12)])
@pytest.mark.parametrize("family", ["sdxl", "flux"])
def test_gradients_are_those_of_the_expanded_model(worker, family, kind, error):
    train = {"lora_targets": "all-linear", "gradient_checkpointing": family == "flux", "max_grad_norm": 0}
    (packed, recipe), (plain, _) = worker(family, train=train | {"quantize": kind}), worker(family, train=train)
    layers = {name: each for name, each in packed.warm.model.denoiser.named_modules() if isinstance(each, StoredLinear)}
    for name, layer in layers.items():
        weight = plain.warm.model.denoiser.get_submodule(name).weight
        expanded = whole_weight(layer, *stored_weight(layer))
        assert 0 < (expanded - weight).norm() < error * weight.norm()
        assert layer.codes.nbytes <= QUANTIZATIONS[kind].bytes_a_weight * weight.numel()
        weight.copy_(expanded)
    ours, expected = (gradients_after_a_validation(each.warm, recipe) for each in (packed, plain))
    assert len(layers) > 10 and expected[1].count_nonzero() > 0.8 * len(expected[1])
    np.testing.assert_allclose(ours[0], expected[0], rtol=1e-5)
    torch.testing.assert_close(ours[1], expected[1], atol=1e-6, rtol=1e-4)


@pytest.mark.parametrize(
    ("family", "train"),
    [*((family, {}) for family in FAMILIES), ("flux", {"quantize": "nf4"}), ("sd3", {"lora_dropout": 0.1})],
)
def test_offloading_changes_no_loss_and_no_gradient(worker, family, train, tmp_path):
    train = train | {"gradient_checkpointing": True, "max_grad_norm": 0}
    found = []
    for blocks in (0, 1):
        shutil.rmtree(tmp_path / "results", ignore_errors=True)  # so that the text is encoded anew
        loaded, recipe = worker(family, train=train | {"offload_blocks": blocks})
        found.append(gradients_after_a_validation(loaded.warm, recipe))
    assert any(isinstance(layer, StoredLinear) for layer in loaded.warm.model.denoiser.modules())
    torch.testing.assert_close(found[1], found[0], atol=0, rtol=0)
