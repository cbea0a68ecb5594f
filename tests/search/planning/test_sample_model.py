"""`samples.model`: training on one model, and drawing on another of its family."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from search.verdict.decision import decide
from tests.support import tiny
from tests.support.plans import plan_of
from tests.support.sweeps import break_steps, sweep_here
from trainable.errors import InputError


@pytest.fixture
def turbo(model, tmp_path):
    """The tiny SD, with another denoiser and text encoder."""
    folder = shutil.copytree(model("sd"), tmp_path / "toy-turbo")
    torch.manual_seed(0)
    for path in (*folder.glob("unet/*.safetensors"), *folder.glob("text_encoder/*.safetensors")):
        weights = {name: weight + 0.05 * torch.randn_like(weight) for name, weight in load_file(path).items()}
        save_file(weights, path, {"format": "pt"})
    return folder


def distance(path, model, weights=None, **options):
    pipeline = tiny.stock(model)
    if weights:
        pipeline.load_lora_weights(weights)
    [drawn] = pipeline("a sks toy", generator=torch.manual_seed(0), **options).images
    with Image.open(path) as ours:
        return np.abs(np.array(drawn, int) - np.array(ours)).max()


@pytest.mark.slow
def test_checkpoints_and_finalists_are_drawn_on_it_and_training_is_untouched(
    sweep_file, turbo, model, tmp_path, cli, monkeypatch, one_set_of_seeds, no_charts
):
    samples = {"count": 1, "likeness_model": str(tiny.dino(tmp_path / "dino"))}
    train = {"learning_rate": 0.03, "train_text_encoder": True, "lora_dropout": 0.1}
    path = sweep_file("sd", train=train, search={"objective": "pictures", "noise_levels": 1}, samples=samples)
    plain = sweep_here(path, "name=plain", "samples.steps=4")
    sweep = sweep_here(path, f"samples.model={turbo}")
    record, as_a_turbo = sweep.records[0], {"num_inference_steps": 4, "guidance_scale": 0}
    assert record.evaluations == plain.records[0].evaluations

    picture, weights = (
        sweep.folder / "trials/0000/samples/00.png",
        sweep.store.path(record.weights_at(record.kept_images).file),
    )
    assert distance(picture, turbo, weights, **as_a_turbo) <= 1
    assert min(distance(picture, turbo, **as_a_turbo), distance(picture, model("sd"), weights, **as_a_turbo)) > 5
    assert distance(sweep.folder / "base/samples/00.png", turbo, **as_a_turbo) <= 1
    [final, *_] = record.rounds[sweep.manifest.final_round]
    assert record.judgements[record.kept_images].likeness == pytest.approx(final.likeness, abs=1e-4)

    break_steps(monkeypatch, AssertionError("an edit of it trains nothing"))
    again = sweep_here(path, "name=plain", f"samples.model={turbo}")
    assert again.manifest.final_round == sweep.manifest.final_round and decide(again).winner

    monkeypatch.setattr("trainable.models.model.Model.step_aside", None)  # a ranking loads only the one that draws
    cli("rank", path, weights, "--set", "name=ranked", "--set", f"samples.model={turbo}")
    assert distance(tmp_path / "results/ranked/trials/0001/samples/00.png", turbo, weights, **as_a_turbo) <= 1


def test_one_that_the_adapter_wouldnt_fit_is_refused(tiny_sweep, turbo, model, tmp_path):
    narrow = tiny.sd()
    narrow.register_modules(unet=tiny.unet(block_out_channels=[8, 16]))
    narrow.save_pretrained(tmp_path / "narrow")
    cases = {
        "is of the family SDXL": [f"samples.model={model('sdxl')}"],
        "has it in another size": [f"samples.model={tmp_path / 'narrow'}"],
        "doesn't exist": [f"samples.model={tmp_path / 'gone'}"],
        "trains a whole model": [f"samples.model={turbo}", "train.method=full"],
    }
    for cause, overrides in cases.items():
        with pytest.raises(InputError, match=f"samples.model.*{cause}"):
            plan_of(tiny_sweep("sd"), *overrides)


def test_steps_that_were_written_for_the_trained_model_are_pointed_out(tiny_sweep, turbo):
    plan = plan_of(tiny_sweep("sd", samples={"model": str(turbo), "steps": 28}))
    assert "toy-turbo draws in 4 steps, not 28. Remove samples.steps." in plan.warnings
    plan = plan_of(tiny_sweep("sd", samples={"model": str(turbo)}))
    assert (plan.file.samples.steps, plan.warnings) == (4, [])
