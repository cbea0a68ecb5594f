"""Lion, its kernel, and the schedules."""

import os
import subprocess
import sys
from importlib.util import find_spec

import diffusers.optimization
import pytest
import torch

from tests.lion_reference import compare_with_reference
from trainable.config import Recipe
from trainable.optim.schedules import rate_factor

needs_triton = pytest.mark.skipif(not find_spec("triton"), reason="Triton is Linux only")


def test_foreach_lion_equals_the_reference():
    assert compare_with_reference("cpu", triton=False) == [1, 100]


@needs_triton
def test_the_kernel_equals_the_reference_under_the_interpreter():
    code = "from tests.lion_reference import *; print(compare_with_reference('cpu', triton=True))"
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True, text=True
    )
    assert done.stdout == "[1, 100]\n", done.stderr


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_the_kernel_equals_the_reference_on_a_gpu():
    assert compare_with_reference("cuda", triton=None) == [1, 100]


@needs_triton
def test_the_kernel_compiles_for_sm_90():
    import triton
    from triton.backends.compiler import GPUTarget

    from trainable.optim.lion_kernel import BLOCK, lion_kernel

    signature = {"table": "*i64", "lr": "fp32", "beta1": "fp32", "beta2": "fp32", "kept": "fp32", "BLOCK": "constexpr"}
    compiled = triton.compile(
        triton.compiler.ASTSource(lion_kernel, signature, {"BLOCK": BLOCK}),
        target=GPUTarget("cuda", 90, 32),
        options={"enable_fp_fusion": False},
    )
    assert "sm_90" in compiled.asm["ptx"] and compiled.asm["cubin"]


def factors(total=100, batch=1, **values):
    return [rate_factor(Recipe(**values), range(start, start + batch), total) for start in range(0, total, batch)]


@pytest.mark.parametrize("name", ["linear", "cosine", "cosine_with_restarts"])
def test_decay_follows_diffusers(name):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    [theirs] = diffusers.optimization.get_scheduler(
        name, optimizer, num_warmup_steps=10, num_training_steps=100, num_cycles=3
    ).lr_lambdas
    assert factors(lr_scheduler=name, warmup_images=10, lr_num_cycles=3)[10:] == pytest.approx(
        [theirs(step) for step in range(10, 100)]
    )


def test_warm_up_the_final_rate_and_one_cycle():
    assert factors(total=8, batch=2, warmup_images=4) == [0.5, 1, 1, 1]
    assert factors(lr_scheduler="cosine", learning_rate=7e-7, lr_end=7e-9)[-1] == pytest.approx(0.01, abs=1e-3)
    cycle = factors(lr_scheduler="one_cycle")
    assert cycle[:30] == sorted(cycle[:30]) and cycle[29:] == sorted(cycle[29:], reverse=True)
    assert (cycle[0], cycle[29], cycle[-1]) == pytest.approx((0.04, 1, 0), abs=0.005)
