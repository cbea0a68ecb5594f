"""`resources.compile`: torch.compile, set up so that one trial's graphs serve the next.

Each block is compiled on its own, so those that are alike share a graph, and an adapter can come and go inside them.
"""

import os
import shutil

import torch
from torch import nn

from trainable.errors import InputError

_BLOCK_CLASS_ENDINGS = ("TransformerBlock", "ResnetBlock2D")
_MOST_GRAPHS = 256  # of one class: for each set of targets, each width, and with and without gradients


def has_a_compiler() -> bool:
    """Whether this machine has a C compiler. Triton builds its launcher with one, and slim images have none."""
    return any(shutil.which(command) for command in (os.environ.get("CC", ""), "gcc", "clang"))


def compile_blocks(denoiser: nn.Module) -> None:
    if not has_a_compiler():
        raise InputError.at("resources.compile", "needs a C compiler, which a worker lacks. Install gcc, or remove it.")
    torch.compiler.config.dynamic_sources = r".*\[.lora_[AB].\].*"  # or each rank would need its own graphs
    torch._dynamo.config.recompile_limit = _MOST_GRAPHS
    for block in denoiser.modules():
        if type(block).__name__.endswith(_BLOCK_CLASS_ENDINGS):
            block.compile(dynamic=True)
