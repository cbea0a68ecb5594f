"""A card that torch can't use, with a stand-in for NVIDIA's tool."""

import os
from types import SimpleNamespace

import pytest
import torch

from trainable.training.unusable_card import why_the_card_is_unusable
from trainable.windows import IS_WINDOWS

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    def install(answer, status=0):
        if IS_WINDOWS:
            (tmp_path / "nvidia-smi.bat").write_text(f"@echo {answer}\n@exit {status}\n")
        else:
            (tool := tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{answer}'\nexit {status}\n")
            tool.chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    return install


def test_an_old_driver_is_named_before_anything_loads_and_the_cpu_can_be_asked_for(
    nvidia_smi, sweep_file, cli, monkeypatch, no_charts
):
    path = sweep_file()
    nvidia_smi("NVIDIA GeForce RTX 4090, 535.104.05")
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    cause = "built for CUDA 13.0, and can't use this machine's NVIDIA GeForce RTX 4090 with its driver, 535.104.05"
    assert cause in cli("check", path)
    refusal = cli("train", path, status=1)
    assert cause in refusal and "Loading" not in refusal and "set resources.gpus_per_worker to 0" in refusal
    assert "completed" in cli("train", path, "--set", "resources.gpus_per_worker=0")


def test_each_other_cause_has_its_own_words(nvidia_smi, monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", None)
    nvidia_smi("No devices were found", 6)
    assert why_the_card_is_unusable() is None
    nvidia_smi("Failed to initialize NVML: Driver/library version mismatch", 18)
    assert "Restart the machine" in why_the_card_is_unusable()
    nvidia_smi("Tesla T4, 580.1")
    assert "this torch has no CUDA" in why_the_card_is_unusable()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert why_the_card_is_unusable() is None

    card = SimpleNamespace(name="GTX 1080", major=6, minor=1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80", "sm_90a"])
    assert "no kernels for the GTX 1080. Install one for an older" in why_the_card_is_unusable()
    card.major = 12
    assert "for a newer CUDA" in why_the_card_is_unusable()
    card.major = 8
    assert why_the_card_is_unusable() is None
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["gfx942", "gfx1100"])
    assert why_the_card_is_unusable() is None
