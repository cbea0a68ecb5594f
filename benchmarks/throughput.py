"""Images a second in one trial, beside the plain loop, on CPU: python -m benchmarks.throughput"""

import gc
import tempfile
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from statistics import median

import torch

from benchmarks import random_models
from benchmarks.plain_loop import plain_steps
from tests.support import tiny
from tests.support.plans import forget_accelerator, plan_of, write_sweep
from trainable.training.step import step, step_alone
from trainable.training.trainer import StepRequest
from trainable.training.warm_model import WarmModel

RANK = 16


def seconds_each(call, repeats, warm_up=1):
    times = []
    for _ in range(warm_up + repeats):
        started = time.perf_counter()
        call()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return median(times[warm_up:])


def with_peak_memory(call, repeats):
    if not torch.cuda.is_available():
        return seconds_each(call, repeats), None
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    return seconds_each(call, repeats, warm_up=3), torch.cuda.max_memory_allocated() / 2**30


def packed_seconds(plan, recipe, trials, repeats):
    """For each trial's step, when so many share the passes."""
    warm = WarmModel(replace(plan.setup, trials_per_worker=trials), torch.cuda.is_available())
    with ExitStack() as stack:
        trainers = [stack.enter_context(warm.training(recipe))[1] for _ in range(trials)]
        requests = [StepRequest(trainer, range(recipe.batch_size), 1.0) for trainer in trainers]
        return seconds_each(lambda: step(requests), repeats, warm_up=min(3, repeats)) / trials


def compare(name, root, model, size, batch, repeats, precision="no", together=0):
    """Prints step time, peak memory on a GPU, and a switch between trials against a reload."""
    forget_accelerator()
    device, dtype = (
        "cuda" if torch.cuda.is_available() else "cpu",
        torch.bfloat16 if precision == "bf16" else torch.float32,
    )
    images = tiny.pictures(root / f"images-{size}", 4, (size, size))
    train = {"batch_size": batch, "lora_rank": RANK, "learning_rate": 1e-4, "mixed_precision": precision}
    plan = plan_of(write_sweep(root / "sweep.yaml", model, images, data={"resolution": size}, train=train))
    recipe, warm = plan.file.train.resolved(0), WarmModel(plan.setup, device == "cuda")
    with warm.training(recipe) as (adapter, trainer):
        ours, our_peak = with_peak_memory(lambda: step_alone(trainer, range(batch)), repeats)  # noqa: F821

    def switch():
        with warm.training(recipe):  # noqa: F821
            pass

    switching = seconds_each(switch, 3)
    del warm, adapter, trainer
    steps = plain_steps(model, sorted(images.iterdir()), "a sks toy", size, batch, RANK, device, dtype)
    reloading = seconds_each(steps.__next__, 1, warm_up=0)
    plain, plain_peak = with_peak_memory(steps.__next__, repeats)
    memory = f"; peak {our_peak:.1f} GiB against {plain_peak:.1f}" if our_peak else ""
    print(f"{name}: {batch / ours:.3g} images/s against {batch / plain:.3g}, ratio {plain / ours:.2f}{memory}")
    print(f"{name}: a trial switch takes {switching:.2f} s, and a reload {reloading:.2f} s", flush=True)
    del steps
    if together:
        gc.collect()
        ratio = plain / packed_seconds(plan, recipe, together, repeats)
        print(f"{name}: {together} trials in one pass have {ratio:.2f}× the plain loop's speed", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        compare("DDPM at 16 px, batch 4", root, "google/ddpm-cifar10-32", 16, 4, 30)
        compare("SD 1.5's shapes at 256 px, batch 1", root, random_models.save("sd", root / "sd"), 256, 1, 4)
