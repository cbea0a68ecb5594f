"""What one training step launches at SDXL's depth, and how fast it is on the bundled model.

python -m benchmarks.step_speed [CHECKOUT...]    this checkout, and any others beside it, taking turns on one core
"""

import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import diffusers
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.support import ROOT, tiny
from tests.support.plans import forget_accelerator, plan_of, write_sweep
from trainable.training.step import step_alone
from trainable.training.warm_model import WarmModel

TURNS, STEPS_A_TURN = 40, 10


class Operations(TorchDispatchMode):
    """Counts what would be launched on a card. A view or an empty tensor launches nothing."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name = operation.overloadpacket.__name__
        if not (operation.is_view or name == "_unsafe_view" or "empty" in name):
            self.counts[name] += 1
        return operation(*args, **kwargs or {})


@contextmanager
def trainer_on(model, size, **train):
    forget_accelerator()
    with tempfile.TemporaryDirectory() as scratch:
        images = tiny.pictures(Path(scratch, "images"), 8, (size, size))
        train = {"learning_rate": 1e-4, "batch_size": 1, "lora_rank": 16} | train
        plan = plan_of(write_sweep(Path(scratch, "sweep.yaml"), model, images, data={"resolution": size}, train=train))
        with WarmModel(plan.setup, use_gpu=False).training(plan.recipe_with({})) as (_, trainer):
            yield trainer


def narrow_sdxl(folder):
    """A tiny pipeline whose UNet has SDXL's own blocks, and so its 560 attention layers."""
    pipeline = diffusers.DiffusionPipeline.from_pretrained(tiny.save("sdxl", folder / "tiny"))
    blocks = {
        "down_block_types": ["DownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D"],
        "up_block_types": ["CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"],
        "transformer_layers_per_block": [1, 2, 10],
        "layers_per_block": 2,
        "use_linear_projection": True,
    }
    widths = {"block_out_channels": [32, 32, 32], "attention_head_dim": 2}
    pipeline.unet = diffusers.UNet2DConditionModel.from_config(pipeline.unet.config, **blocks, **widths)
    pipeline.save_pretrained(folder / "deep")
    return folder / "deep"


def operations_a_step(model, **train):
    with trainer_on(model, 16, mixed_precision="bf16", **train) as trainer:
        step_alone(trainer, range(1))
        with Operations() as operations:
            step_alone(trainer, range(1, 2))
    return operations.counts


def serve():
    """Runs in the checkout that is measured. It answers each line that it is sent with one."""
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        model = narrow_sdxl(Path(scratch))
        plain, checkpointed = (operations_a_step(model, gradient_checkpointing=each) for each in (False, True))
    casts = plain["_to_copy"]
    print(f"{plain.total():,} operations a step, {casts:,} of them casts; checkpointed, {checkpointed.total():,}")
    with trainer_on("builtin:toybox", 32, lora_targets="all") as trainer:
        for _ in sys.stdin:
            started = time.process_time()
            for number in range(STEPS_A_TURN):
                step_alone(trainer, range(number, number + 1))
            print(STEPS_A_TURN / (time.process_time() - started))


def main(checkouts):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    servers = {
        checkout: subprocess.Popen(
            [sys.executable, "-u", __file__, "--serve"], env=os.environ | {"PYTHONPATH": str(checkout)}, **pipes
        )
        for checkout in checkouts
    }
    for checkout, server in servers.items():
        print(f"{checkout}: {server.stdout.readline()}", end="", flush=True)
    speeds = {checkout: [] for checkout in checkouts}
    for _ in range(TURNS):
        for checkout, server in servers.items():
            print(file=server.stdin)
            speeds[checkout].append(float(server.stdout.readline()))
    for checkout, server in servers.items():
        server.communicate()
        ratio = median(ours / theirs for ours, theirs in zip(speeds[ROOT], speeds[checkout], strict=True))
        print(f"{checkout}: {median(speeds[checkout]):.1f} images/s; this checkout has {ratio:.2f} times that")


if __name__ == "__main__":
    if sys.argv[1:] == ["--serve"]:
        serve()
    else:
        main([ROOT, *(Path(name).resolve() for name in sys.argv[1:])])
