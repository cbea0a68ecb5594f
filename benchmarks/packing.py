"""Images a second with several trials in one pass, against one trial at a time: python -m benchmarks.packing [MODEL]

The two sides take turns, on one core or on the GPU.
"""

import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from statistics import median

import torch

from benchmarks import random_models
from tests.support import tiny
from tests.support.plans import plan_of, write_sweep
from trainable.training.step import step
from trainable.training.trainer import StepRequest
from trainable.training.warm_model import WarmModel

TOGETHER, ROUNDS = 8, 5
MODELS = {"builtin:toybox": 32, "google/ddpm-cifar10-32": 16}
ON_A_GPU = {"sd": 512, "sdxl": 1024}  # with random weights


def images_a_second(trainers, batch, steps):
    started = time.perf_counter()
    for first in range(0, steps * batch, batch):
        step([StepRequest(each, range(first, first + batch), 1.0) for each in trainers])
    return len(trainers) * steps * batch / (time.perf_counter() - started)


def compare(model, size, batches=(1, 4), precision="no"):
    with tempfile.TemporaryDirectory() as scratch:
        images = tiny.pictures(Path(scratch, "images"), 8, (size, size))
        sections = {"data": {"resolution": size}, "train": {"learning_rate": 1e-4, "mixed_precision": precision}}
        plan = plan_of(write_sweep(Path(scratch, "sweep.yaml"), model, images, **sections))
        solo, packed = (WarmModel(replace(plan.setup, trials_per_worker=each), True) for each in (1, TOGETHER))
        for batch, targets in ((batch, targets) for batch in batches for targets in ("attention", "all")):
            recipe = plan.recipe_with({"batch_size": batch, "lora_rank": 16, "lora_targets": targets})
            with ExitStack() as stack:
                one, *pack = (stack.enter_context(each.training(recipe))[1] for each in [solo, *[packed] * TOGETHER])
                rounds = [
                    (images_a_second([one], batch, 4), images_a_second(pack, batch, 1)) for _ in range(ROUNDS + 1)
                ]
            alone, together = map(median, zip(*rounds[1:], strict=True))
            figures = f"{together:.3g} images/s against {alone:.3g}, ratio {together / alone:.2f}"
            print(f"{model}, batch {batch}, {targets}: {figures}", flush=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    for name in sys.argv[1:] or MODELS:
        if name in MODELS:
            compare(name, MODELS[name])
            continue
        with tempfile.TemporaryDirectory(suffix=name) as folder:
            print(torch.cuda.get_device_name())
            compare(random_models.save(name, Path(folder), "cuda"), ON_A_GPU[name], [1], "bf16")
