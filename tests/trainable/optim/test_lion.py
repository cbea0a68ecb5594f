"""Lion and its kernel."""

import os
import subprocess
import sys
from importlib.util import find_spec

import pytest
import torch

from tests.support.lion_reference import compare_with_reference

needs_triton = pytest.mark.skipif(not find_spec("triton"), reason="Triton is Linux only")


def test_foreach_lion_equals_the_reference():
    assert compare_with_reference("cpu", triton=False) == [1, 100]


@needs_triton
@pytest.mark.slow
def test_the_kernel_equals_the_reference_under_the_interpreter():
    code = "from tests.support.lion_reference import *; print(compare_with_reference('cpu', triton=True))"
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
