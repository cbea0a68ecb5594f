"""LoKr, against peft's own layers and the Kronecker product itself."""

import pytest
import torch
from peft.tuners.lokr.layer import LoKrLayer

from tests.trainable.methods.test_bypass import losses_and_gradients, with_trained_weights
from trainable.methods import attached, method_code
from trainable.models.layers import hollow_denoiser
from trainable.training.step import step_alone

LOKR = {"lora_variant": "lokr", "lora_targets": "all", "lora_rank": 2, "lora_alpha": 3, "max_grad_norm": 0}


@pytest.mark.parametrize(
    ("family", "train", "tolerance"),
    [
        ("sd", {}, 1e-4),
        ("flux", {"lokr_factor": 2, "gradient_checkpointing": True}, 1e-4),
        ("wan-experts", {"lora_rank": 64}, 1e-4),
        ("sd", {"mixed_precision": "bf16"}, 0.05),
    ],
)
def test_its_losses_and_gradients_are_pefts(worker, monkeypatch, family, train, tolerance):
    loaded, recipe = worker(family, train=LOKR | train | {"batch_size": 3})
    _, losses, gradients = losses_and_gradients(loaded.warm, recipe)

    def through_peft(layer, inputs):  # which answers in its input's type, even under autocast
        return LoKrLayer.forward(layer, inputs.to(layer.base_layer.weight.dtype))

    monkeypatch.setattr("trainable.methods.lokr._without_the_product", through_peft)
    _, expected_losses, expected = losses_and_gradients(loaded.warm, recipe)
    assert losses == pytest.approx(expected_losses, rel=tolerance)
    assert (gradients - expected).norm() < tolerance * expected.norm()


@pytest.mark.parametrize("train", [{}, {"lokr_factor": 4}, {"lora_rank": 64}])
def test_the_export_is_the_update_itself_and_has_the_size_that_check_gives(worker, train):
    loaded, recipe = worker("sd", train=LOKR | train)
    model = loaded.warm.model
    with attached(model, recipe) as adapter:
        with_trained_weights(adapter)
        exported = adapter.export()
        layers = {name: layer for name, layer in model.denoiser.named_modules() if isinstance(layer, LoKrLayer)}
        for name, layer in layers.items():
            w1, whole, left, right = (exported.get(f"unet.{name}.lokr_{end}") for end in ("w1", "w2", "w2_a", "w2_b"))
            w2 = left @ right if whole is None else whole
            torch.testing.assert_close(torch.kron(w1, w2), layer.get_delta_weight("default"))
    size = method_code(recipe).count_weights(hollow_denoiser(model.source), model.source, recipe)
    assert layers and sum(tensor.numel() for tensor in exported.values()) == size


@pytest.mark.parametrize("train", [{}, {"quantize": "nf4", "offload_blocks": 1, "gradient_checkpointing": True}])
def test_it_starts_as_the_base_model_learns_and_leaves_no_trace(worker, train):
    loaded, recipe = worker("flux", train=LOKR | train | {"learning_rate": 0.01})
    warm = loaded.warm
    with warm.training(recipe.model_copy(update={"lora_variant": "lora"})) as (_, trainer):
        of_the_base = step_alone(trainer, range(4)).loss
    with warm.training(recipe) as (_, trainer):
        losses = [step_alone(trainer, range(4)).loss for _ in range(6)]
    assert losses[0] == pytest.approx(of_the_base) and losses[-1] < losses[0]
    assert not any(isinstance(layer, LoKrLayer) for layer in warm.model.denoiser.modules())
