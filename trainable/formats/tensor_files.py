"""Atomic safetensors files with their metadata."""

from collections.abc import Mapping
from pathlib import Path

from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from trainable.formats.files import replacing


def save_tensors(
    path: Path, tensors: Mapping[str, Tensor], metadata: Mapping[str, str] | None = None, durable: bool = True
) -> None:
    on_host = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with replacing(path, durable) as scratch:
        save_file(on_host, scratch, {"format": "pt", **(metadata or {})})


def load_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    with safe_open(path, "pt", backend="pread") as file:  # a mapped file couldn't be replaced on Windows
        return {name: file.get_tensor(name) for name in file.keys()}, file.metadata()  # noqa: SIM118
