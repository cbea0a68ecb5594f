"""Checks between keys, and between the file and its model."""

import shutil
import sys

import pytest

from tests.support import tiny, tiny_newer
from tests.support.plans import plan_of
from trainable.errors import InputError

TOKEN = {"method": "textual_inversion", "placeholder_token": "<toy>", "initializer_token": "toy", "num_vectors": 2}


@pytest.mark.parametrize(
    ("family", "train"),
    [
        ("ddpm", TOKEN),
        ("sd3", TOKEN),
        ("flux", TOKEN),
        ("ddpm", {"train_text_encoder": True}),
        ("sd", {"method": "full", "train_text_encoder": True}),
        ("flux", {"snr_gamma": 5}),
        ("sd", {"weighting_scheme": "cosmap"}),
        ("sd", {"lora_targets": ["to_q", "nothing"]}),
        ("sd", {"lora_targets": ".*attn1"}),
        ("flux", {"method": "ip_adapter"}),
        ("sd", {"method": "ip_adapter"}),
        ("sd", {"image_dropout": 0.2}),
        ("ddpm", {"caption_dropout": 0.2}),
        ("z_image", {"train_text_encoder": True}),
        ("flux2_klein", {"guidance_scale": 4}),
        ("sd", {"lora_variant": "dora", "quantize": "fp8"}),
        ("sd", {"lora_variant": "dora", "offload_blocks": 1, "gradient_checkpointing": True}),
        ("sd", {"lora_variant": "lokr", "train_text_encoder": True}),
        ("sd", {"lora_variant": "lokr", "lora_dropout": 0.1}),
        ("sd", {"lora_variant": "lokr", "lora_init": "kaiming"}),
        ("sd", {"lora_variant": "lokr", "lora_targets": ["to_q", "conv1"]}),
        ("sd", {"lokr_factor": 4}),
        ("sd", {"optimizer": "prodigy", "learning_rate": 1e-4}),
        ("sd", {"optimizer": "prodigy", "learning_rate": 1, "train_text_encoder": True, "text_encoder_lr": 0.5}),
        ("sd", {"optimizer": "AdamWScheduleFree", "lr_scheduler": "cosine"}),
        ("sd", {"optimizer": "adamw_schedule_free", "ema_decay": 0.99}),
        ("sd", {"optimizer": "adamw_schedule_free", "beta1": 0}),
        ("sd", {"optimizer": "adafactor", "beta2": 0.9}),
        ("sd", {"optimizer": "muon", "method": "full"}),
        ("sd", {"optimizer": "muon", "lora_variant": "dora"}),
        ("sd", {"optimizer": "muon", "lora_targets": ["to_q", "conv1"]}),
    ],
)
def test_check_refuses_an_unsupported_pairing(sweep_file, cli, family, train):
    output = cli("check", sweep_file(family, train=train, data={"prompt": "a <toy>"}), status=2)
    assert any(f": train.{key}: " in output for key in train)


def test_a_clash_in_the_space_is_mended_by_the_branch_that_it_advises(tiny_sweep):
    rates = {"learning_rate": {"loguniform": [1e-5, 1e-3]}}
    with pytest.raises(InputError, match=r"space.learning_rate: prodigy finds its own rate.*prodigy: \{learning_rate"):
        plan_of(tiny_sweep(space=rates | {"optimizer": ["adamw", "prodigy"]}))
    with pytest.raises(InputError, match="1 suits an optimizer that finds its own rate, and would ruin adamw"):
        plan_of(
            tiny_sweep(train={"optimizer": "prodigy", "learning_rate": 1}, space={"optimizer": ["adamw", "prodigy"]})
        )
    plan = plan_of(tiny_sweep(space={"optimizer": {"choice": {"adamw": rates, "prodigy": {"learning_rate": [1]}}}}))
    assert {(each.optimizer, each.learning_rate) for each in plan.file.recipes_by("optimizer", "learning_rate")} == {
        ("adamw", 0.01),
        ("adamw", 1e-5),
        ("adamw", 1e-3),
        ("prodigy", 1),
    }


def test_a_missing_package_is_named_with_its_command(tiny_sweep, monkeypatch):
    monkeypatch.setitem(sys.modules, "schedulefree", None)
    with pytest.raises(InputError, match="pip install schedulefree"):
        plan_of(tiny_sweep(train={"optimizer": "adamw_schedule_free"}))


def test_flux2_devs_tokenizer_names_its_package(tiny_sweep, model, tmp_path, monkeypatch):
    index = shutil.copytree(model("flux2"), tmp_path / "dev") / "model_index.json"
    index.write_text(index.read_text().replace("Qwen2Tokenizer", "PixtralProcessor"))
    monkeypatch.setitem(sys.modules, "torchvision", None)
    with pytest.raises(InputError, match="pip install torchvision"):
        plan_of(tiny_sweep(model="dev"))


def test_a_distilled_model_is_named_with_its_base(tiny_sweep, model, tmp_path):
    tiny_newer.flux2_klein(is_distilled=True).save_pretrained(tmp_path / "klein")
    shutil.copytree(model("z_image"), tmp_path / "Z-Image-Turbo")
    for name, base in (("klein", "FLUX.2-klein-base-4B"), ("Z-Image-Turbo", "Train on Tongyi-MAI/Z-Image instead")):
        [warning] = plan_of(tiny_sweep(model=name)).warnings
        assert "is distilled" in warning and base in warning
    assert not plan_of(tiny_sweep("flux2_klein")).warnings


def test_a_model_that_comes_with_its_noise_levels_draws_at_those(tiny_sweep, tmp_path):
    turbo = tiny_newer.qwen_image21()
    turbo.register_to_config(sample_sigmas=[1.0, 0.8, 0.5])
    turbo.save_pretrained(tmp_path / "quick")
    tiny.name_the_stock_processor(tmp_path / "quick")
    [warning] = plan_of(tiny_sweep("qwen_image21", samples={"model": "quick", "steps": 2})).warnings
    assert "draws in 3 steps, not 2" in warning


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"train": {"method": "full"}}, "trials_per_worker: trials can't share a worker with method: full"),
        ({"space": {"lora_dropout": [0, 0.1]}}, "can't share a worker with lora_dropout"),
        ({"resources": {"trials_per_worker": 2, "compile": True}}, "can't share a worker with resources.compile"),
        ({"resources": {"trials_per_worker": 2, "concurrent_trials": 3}}, "must be a multiple of"),
    ],
)
def test_what_keeps_trials_from_sharing_a_worker_is_named(tiny_sweep, cli, sections, message):
    assert message in cli("check", tiny_sweep(**{"resources": {"trials_per_worker": 2}} | sections), status=2)
