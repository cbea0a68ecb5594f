"""A pretend cuda:0 for a CPU build of torch: CUDA's rules for devices, its autocast, and a count of its memory.

It shows nothing of kernels' numerics, workspaces, fragmentation, speed or NCCL. It must be set up before torch is
imported, so it runs a module in a process of its own: python -m tests.support.pretend_card MODULE ARGUMENTS...
"""

import ctypes
import hashlib
import shutil
import subprocess
import tempfile
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

_SHIM = Path(__file__).with_name("shim.cpp")


def why_not():
    """Why there can be no pretend card here, or None."""
    if not shutil.which("g++"):
        return "the pretend card needs g++"
    if any((_torch_folder() / "lib").glob("libtorch_cuda*")):
        return "the pretend card needs a CPU build of torch"
    return None


def plug_in():
    ctypes.CDLL(_built_shim())
    # Its libraries would look for CUDA's own if they saw a card as they are imported.
    for module in ("trainable.runtime.worker", "trainable.methods.lora", "diffusers.pipelines.flux.pipeline_flux"):
        import_module(module)
    import_module("tests.support.pretend_card.card").install()


def _torch_folder():
    return Path(find_spec("torch").origin).parent


def _built_shim():
    torch = _torch_folder()
    name = hashlib.sha256(f"{torch} {version('torch')} {_SHIM.read_text()}".encode()).hexdigest()[:16]
    library = Path(tempfile.gettempdir(), f"diffsweep-shim-{name}.so")
    if not library.exists():
        with tempfile.TemporaryDirectory() as scratch:
            linking = [f"-L{torch}/lib", f"-Wl,-rpath,{torch}/lib", "-lc10", "-ltorch_cpu"]
            options = ["-std=c++20", "-shared", "-fPIC", f"-I{torch}/include", "-o", f"{scratch}/shim.so"]
            subprocess.run(["g++", _SHIM, *options, *linking], check=True)
            Path(scratch, "shim.so").replace(library)
    return library
