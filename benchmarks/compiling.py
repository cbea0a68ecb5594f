"""What resources.compile costs each trial at its start, and gains after: python -m benchmarks.compiling"""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

import torch

from benchmarks.throughput import seconds_each
from tests.support.plans import plan_of, write_sweep
from trainable.training.step import step_alone
from trainable.training.warm_model import WarmModel

TRIALS = [(4, 4), (16, 8), (64, 2)]  # rank and batch size

if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        path = write_sweep(Path(scratch, "sweep.yaml"), "builtin:toybox", "builtin:cat", data={"resolution": 32})
        plan = plan_of(path, "train.learning_rate=1e-4")
        for compiles in (False, True):
            warm = WarmModel(replace(plan.setup, compiles=compiles), use_gpu=True)
            for rank, batch in TRIALS:
                with warm.training(plan.recipe_with({"lora_rank": rank, "batch_size": batch})) as (_, trainer):
                    started = time.perf_counter()
                    loss = step_alone(trainer, range(batch)).loss
                    first = time.perf_counter() - started
                    later = seconds_each(lambda: step_alone(trainer, range(batch)), 10)  # noqa: B023
                steps = f"first step {first:.2f} s with a loss of {loss:.5f}, then {1000 * later:.0f} ms"
                print(f"compile: {compiles}, rank {rank}, batch {batch}: {steps}", flush=True)
