"""The GPU's path for every family and method. test_pretend_card.py runs this, in a process with that card."""

import gc
import math
import shutil

import pytest
import torch
from transformers import CLIPVisionModelWithProjection

from tests.support import tiny
from tests.support.plans import finish, judge_weights
from tests.support.pretend_card.card import memory
from tests.trainable.training.test_on_a_gpu import TOKEN
from trainable.messages import TrainJob
from trainable.models.model import Model
from trainable.models.stored_layers import frozen_tensors
from trainable.training.step import step_alone

CASES = {
    "ddpm": {"method": "full", "learning_rate": 1e-4},
    "sd": TOKEN | {"mixed_precision": "fp16"},
    "edit": {"optimizer": "lion", "learning_rate": 1e-3},
    "sdxl": {"quantize": "int8", "optimizer": "adamw_8bit"},
    "sd3": {"quantize": "fp8", "train_text_encoder": True},
    "flux": {"quantize": "nf4", "gradient_checkpointing": True},
    "flux2": {"quantize": "fp8", "optimizer": "adafactor"},
    "flux2_klein": {"lora_variant": "dora", "ema_decay": 0.9},
    "z_image": {"optimizer": "prodigy", "learning_rate": 1},
    "qwen_image": {"optimizer": "muon", "offload_blocks": 1, "gradient_checkpointing": True},
    "krea2": {"optimizer": "adamw_schedule_free"},
    "kontext": {"noise_offset": 0.1},
    "qwen_edit": {"caption_dropout": 0.5},
    "qwen_edit_plus": {},
    "qwen_image21": {"lora_variant": "lokr", "quantize": "fp8"},
    "anima": {},
    "flux3_klein": {"quantize": "nf4", "offload_blocks": 1},
    "flux2_klein_edit": {},
    "krea2_edit": {"gradient_checkpointing": True},
    "wan-experts": {"quantize": "nf4"},
    "wan_i2v": {},
    "sd-velocity": {"method": "ip_adapter"},
}


@pytest.fixture(autouse=True)
def no_triton(monkeypatch):
    monkeypatch.setenv("PATH", "")  # with no compiler, Lion must do without its kernel
    monkeypatch.delenv("CC", raising=False)


def test_it_refuses_what_cuda_refuses():
    with pytest.raises(RuntimeError, match="same device"):
        torch.ones(2, device="cuda") + torch.ones(2)


@pytest.mark.parametrize("family", CASES)
def test_a_trial_resumes_draws_and_leaves_nothing_behind(worker, tmp_path, family, monkeypatch):
    monkeypatch.setattr("trainable.evaluation.drift._UNRELATED_PROMPTS", ("sand",))
    monkeypatch.setattr("trainable.evaluation.drift._UNRELATED_EDITS", ("sand",))
    monkeypatch.setattr("trainable.evaluation.probe.BaseCurve.LEVELS", (0.1, 0.9))  # each operation is slow here
    samples = {"count": 1, "steps": 1, "likeness_model": str(tiny.dino(tmp_path / "dino"))}
    search = {
        "max_images": 2,
        "min_images": 1,
        "noise_levels": 1,
        "objective": "pictures" if family == "sd3" else "loss",
    }
    train = {"mixed_precision": "bf16", "batch_size": 1} | CASES[family]
    sections = {"train": train, "search": search, "data": {"prompt": "a <toy>"}, "samples": samples}
    if train.get("method") == "ip_adapter":
        sections["image_encoder"] = str(tiny.image_encoder(tmp_path / "encoder", CLIPVisionModelWithProjection))
    for seed, folder in enumerate(["pairs/source", "pairs/target", "images"]):
        tiny.pictures(tmp_path / folder, 2, seed=seed)
    loaded, recipe = worker(family, use_gpu=True, **sections)
    loaded.warm.reference(recipe)  # which leaves the rotary tables there for good
    loaded.warm.model.enter("training")
    gc.collect()
    held = memory.used
    loaded.handle(TrainJob(recipe, tmp_path))
    loaded.close_trials()
    assert finish(loaded, recipe, tmp_path).status == "completed"
    assert 0 <= judge_weights(loaded, recipe, tmp_path).drift < math.inf
    loaded.warm.model.enter("training")
    gc.collect()
    assert loaded.warm.model.denoiser.device.type == "cuda" and 0 < memory.used < held + 100  # timesteps


@pytest.mark.parametrize("quantize", ["none", "nf4"])
def test_offloaded_blocks_stay_off_the_card_and_give_the_same_gradients(worker, quantize):
    def held_and_gradients(blocks):
        gc.collect()
        before = memory.used
        train = {"quantize": quantize, "gradient_checkpointing": True, "offload_blocks": blocks}
        loaded, recipe = worker("flux", use_gpu=True, train=train)
        with loaded.warm.training(recipe) as (_, trainer):
            step_alone(trainer, range(1))
            gc.collect()
            return memory.used - before, trainer.gradients.cpu()

    (with_all, expected), (with_none, gradients) = held_and_gradients(0), held_and_gradients(99)
    assert with_none < with_all and gradients.any() and gradients.equal(expected)


def test_the_model_that_draws_and_the_one_that_trains_take_turns(worker, model, tmp_path, monkeypatch):
    other = shutil.copytree(model("flux"), tmp_path / "other")
    samples = {"model": str(other), "count": 1, "steps": 1, "likeness_model": str(tiny.dino(tmp_path / "dino"))}
    search = {"max_images": 2, "min_images": 1, "noise_levels": 1, "objective": "pictures"}
    loaded, recipe = worker(
        "flux", use_gpu=True, train={"quantize": "int8", "batch_size": 1}, search=search, samples=samples
    )
    models, draw, while_drawing = (loaded.warm.model, loaded.warm.sample_cache.model), Model.generate, []

    def devices():
        return [{getattr(*place).device.type for place in frozen_tensors(each.denoiser)} for each in models]

    monkeypatch.setattr(Model, "generate", lambda *given: while_drawing.append(devices()) or draw(*given))
    assert finish(loaded, recipe, tmp_path).status == "completed"
    assert while_drawing[0] == [{"cpu"}, {"cuda"}] and devices() == [{"cuda"}, {"cpu"}]
