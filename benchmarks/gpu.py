"""The GPU figures, with no Ray and no download: python -m benchmarks.gpu. With --toy it runs anywhere."""

import sys
import tempfile
from pathlib import Path

import lion_pytorch
import torch

from benchmarks import random_models
from benchmarks.throughput import RANK, compare, seconds_each
from tests.support import tiny
from trainable.models.layers import hollow_denoiser, targeted
from trainable.models.source import read_model
from trainable.optim.lion import Lion

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def lion_step_seconds(shapes, optimizer, repeats):
    weights = [torch.randn(shape, device=DEVICE, requires_grad=True) for shape in shapes]
    for weight in weights:
        weight.grad = torch.randn_like(weight)
    return seconds_each(optimizer(weights).step, repeats, warm_up=3)


def compare_lions(name, model, repeats):
    source = read_model(str(model))
    unet = hollow_denoiser(source)
    layers = targeted(unet, source.family.lora_targets).values()
    lora = [shape for layer in layers for shape in ((RANK, layer.in_features), (layer.out_features, RANK))]
    others = {"foreach": lambda weights: Lion(weights, triton=False), "lion-pytorch": lion_pytorch.Lion}
    for label, shapes in (("a LoRA", lora), ("the UNet", [weight.shape for weight in unet.parameters()])):
        ours = lion_step_seconds(shapes, Lion, repeats)
        ratios = ", ".join(
            f"{lion_step_seconds(shapes, other, repeats) / ours:.1f}× {title}" for title, other in others.items()
        )
        source_buffer, target_buffer = torch.zeros(2, sum(torch.Size(shape).numel() for shape in shapes), device=DEVICE)
        copying = seconds_each(lambda: target_buffer.copy_(source_buffer), repeats)  # noqa: B023
        bandwidth = (5 / ours) / (2 / copying)  # Lion reads three arrays and writes two
        print(
            f"{name}: Lion on {label}'s {len(shapes)} tensors takes {ours * 1000:.2f} ms: "
            f"{ratios}, {bandwidth:.0%} of copy bandwidth"
        )


def main(toy):
    if DEVICE == "cpu" and not toy:
        sys.exit("This needs a GPU. --toy runs it at toy size on the CPU.")
    print(torch.cuda.get_device_name() if DEVICE == "cuda" else "CPU, so Lion uses no kernel")
    for name, size in (("sdxl", 1024), ("sd", 512)):
        with tempfile.TemporaryDirectory() as scratch:
            root = Path(scratch)
            model = tiny.save(name, root / name) if toy else random_models.save(name, root / name, DEVICE)
            compare(name, root, model, 16 if toy else size, 1, 1 if toy else 20, "bf16", together=4)
            compare_lions(name, model, 1 if toy else 20)


if __name__ == "__main__":
    main(sys.argv[1:] == ["--toy"])
