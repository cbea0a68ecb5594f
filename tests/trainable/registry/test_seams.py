"""A new method, optimizer or family is one module and one line in its registry."""

import sys
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import torch
from safetensors.torch import load_file

from tests.support import tiny
from tests.support.plans import finish
from tests.support.sweeps import rows
from trainable.messages import TrainJob
from trainable.models.families import sd
from trainable.optim import OptimizerCode
from trainable.registry.families import FAMILIES
from trainable.registry.methods import METHODS, Method
from trainable.registry.optimizers import OPTIMIZERS, OptimizerKind


class Biases:
    bypass = None

    def __init__(self, model, recipe):
        named = model.denoiser.named_parameters(prefix=model.family.denoiser)
        self.parameters = {name: weight.requires_grad_() for name, weight in named if name.endswith(".bias")}
        self.original = {name: weight.detach().clone() for name, weight in self.parameters.items()}

    def export(self):
        return self.parameters

    def load(self, exported):
        for name, weight in self.parameters.items():
            weight.data.copy_(exported[name])

    def detach(self):
        self.load(self.original)
        for weight in self.parameters.values():
            weight.requires_grad_(False)


def test_a_method(monkeypatch, sweep_file, cli, tmp_path):
    code = SimpleNamespace(attach=Biases, count_weights=lambda *_: 100, to_kohya=lambda *_: None)
    monkeypatch.setitem(sys.modules, "trainable.methods.biases", code)
    monkeypatch.setitem(METHODS, "biases", Method("biases", "biases.safetensors", rates=(1e-5, 1)))

    path = sweep_file("sd", train={"method": "biases"}, samples={"count": 1, "steps": 2})
    assert "only applies to method: lora" in cli("check", path, "--set", "train.lora_rank=8", status=2)
    assert "Memory" in cli("check", path) and str(Path("best/biases.safetensors")) in cli("train", path)
    assert float(rows(tmp_path / "results" / "sweep")[0]["score"]) < 1
    assert "isn't offered" in cli("export", "sweep", "--format", "kohya", "--output", "a.safetensors", status=2)


class Quickening(torch.optim.Optimizer):
    """It keeps a count in its groups, takes a first step of 3 times the rate, and is scored with its weights halved."""

    @torch.no_grad()
    def step(self, closure=None):
        for group in self.param_groups:
            group["steps"] += 1
            for weight in group["params"]:
                self.state[weight]["last"] = weight.grad.sign()
                weight -= (2 + group["steps"]) * group["lr"] * weight.grad.sign()

    @contextmanager
    def halved(self):
        weights = [weight.data for group in self.param_groups for weight in group["params"]]
        torch._foreach_div_(weights, 2)
        yield
        torch._foreach_mul_(weights, 2)


def test_an_optimizer(monkeypatch, worker, tmp_path):
    code = OptimizerCode(
        lambda groups, recipe: Quickening(groups, {"steps": 0}),
        lambda group, _: 3 * group["lr"],
        evaluating=Quickening.halved,
    )
    monkeypatch.setitem(sys.modules, "trainable.optim.quickening", SimpleNamespace(CODE=code))
    monkeypatch.setitem(OPTIMIZERS, "quickening", OptimizerKind("quickening", state_bytes=4))

    loaded, recipe = worker(train={"optimizer": "quickening", "learning_rate": 1e-3})
    straight = finish(loaded, recipe, tmp_path / "straight")
    assert straight.status == "completed" and straight.best.images == 16
    trained, saved = (
        load_file(tmp_path / "straight" / name)
        for name in ("checkpoint.safetensors", "pytorch_lora_weights.safetensors")
    )
    assert all(torch.equal(2 * weight, trained[name]) for name, weight in saved.items())
    loaded.handle(TrainJob(recipe, tmp_path / "resumed"))
    loaded.close_trials()
    assert finish(loaded, recipe, tmp_path / "resumed").evaluations == straight.evaluations


def test_a_family_whose_captions_differ_in_length(monkeypatch, worker, tmp_path):
    def encode_prompts(parts, prompts):
        return {"clip": sd.encode_prompts(parts, prompts)["clip"][:, : 1 + len(prompts[0])]}

    def collate(rows):
        captions = torch.nn.utils.rnn.pad_sequence([row.pop("clip") for row in rows], batch_first=True)
        return sd.collate(rows) | {"clip": captions}

    code = SimpleNamespace(**vars(sd) | {"encode_prompts": encode_prompts, "collate": collate})
    monkeypatch.setitem(sys.modules, "trainable.models.families.ragged", code)
    monkeypatch.setitem(FAMILIES, "ragged", replace(FAMILIES["sd"], name="ragged"))
    monkeypatch.delitem(FAMILIES, "sd")

    for number, image in enumerate(sorted(tiny.pictures(tmp_path / "images").iterdir())):
        image.with_suffix(".txt").write_text("toy " * (number + 1))
    loaded, recipe = worker("sd", train={"batch_size": 4})
    assert loaded.warm.model.family.name == "ragged" and finish(loaded, recipe, tmp_path).best.score < 1
