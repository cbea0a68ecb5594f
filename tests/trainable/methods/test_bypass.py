"""The lean way to run a LoRA, against peft's own layers."""

import pytest
import torch

from benchmarks import step_speed
from trainable.methods import attached
from trainable.registry.families import FAMILIES
from trainable.training.step import step_alone

EVERYWHERE = {"lora_targets": "all", "lora_alpha": 3, "max_grad_norm": 0, "batch_size": 3, "micro_batch_size": 2}


def through_peft(monkeypatch):
    monkeypatch.setattr("trainable.methods.lora._runs_as_a_bypass", lambda *_: False)


def with_trained_weights(adapter):
    generator = torch.Generator().manual_seed(0)
    adapter.load({name: torch.randn(each.shape, generator=generator) / 8 for name, each in adapter.export().items()})


def losses_and_gradients(warm, recipe):
    with warm.training(recipe) as (adapter, trainer):
        with_trained_weights(adapter)
        return adapter.bypass, step_alone(trainer, range(3), rate_factor=0).losses, trainer.gradients.clone()


@pytest.mark.parametrize(
    ("family", "train", "tolerance"),
    [
        *((family, {}, 1e-4) for family in FAMILIES),
        ("sdxl", {"gradient_checkpointing": True, "train_text_encoder": True, "use_rslora": True}, 1e-4),
        ("flux", {"quantize": "nf4"}, 1e-4),
        ("flux", {"mixed_precision": "bf16", "gradient_checkpointing": True}, 0.05),
        ("sd", {"mixed_precision": "fp16", "train_text_encoder": True}, 0.01),
    ],
)
def test_its_losses_and_gradients_are_pefts(worker, monkeypatch, family, train, tolerance):
    loaded, recipe = worker(family, use_gpu=True, train=EVERYWHERE | train)  # on the CPU, where there is none
    if loaded.warm.model.device.type == "cuda":  # whose convolutions round to TF32
        tolerance = max(tolerance, 0.01)
    bypass, losses, gradients = losses_and_gradients(loaded.warm, recipe)
    through_peft(monkeypatch)
    no_bypass, expected_losses, expected = losses_and_gradients(loaded.warm, recipe)
    assert bypass and not no_bypass and losses == pytest.approx(expected_losses, rel=tolerance)
    assert (gradients - expected).norm() < tolerance * expected.norm()


@pytest.mark.parametrize("variant", ["lora", "dora"])
def test_samples_are_drawn_in_half_precision_from_the_weights_as_they_stand(worker, variant):
    loaded, recipe = worker("sd", train={"mixed_precision": "bf16", "lora_variant": variant, "lora_targets": "all"})
    model, denoiser = loaded.warm.model, loaded.warm.model.denoiser
    text = torch.ones(1, 2, denoiser.config.cross_attention_dim, dtype=torch.bfloat16)

    @torch.no_grad()
    def answer():
        return denoiser(torch.ones(1, 4, 8, 8, dtype=torch.bfloat16), 1, text).sample

    of_the_base = answer()
    with attached(model, recipe) as adapter:
        torch.testing.assert_close(answer(), of_the_base, atol=0.05, rtol=0)
        with_trained_weights(adapter)
        assert answer().dtype == torch.bfloat16 and (answer() - of_the_base).abs().max() > 0.2
    assert answer().equal(of_the_base)


def test_a_linear_layer_adds_six_operations_to_a_step(model):
    few, many = (
        step_speed.operations_a_step(model("sdxl"), lora_targets=to) for to in (["to_q"], ["to_q", "to_out.0"])
    )
    with step_speed.trainer_on(model("sdxl"), 16, lora_targets=["to_out.0"]) as trainer:
        assert many.total() - few.total() == 6 * len(trainer.bypass.layers)
