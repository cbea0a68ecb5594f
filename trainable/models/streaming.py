"""Loading a part that is to be quantised, one tensor at a time, so that the host never holds it whole."""

import ctypes
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from accelerate.utils import set_module_tensor_to_device
from safetensors import safe_open
from torch import Tensor
from transformers import PreTrainedModel
from transformers.conversion_mapping import get_model_conversion_mapping

from trainable.models.layers import hollow_part
from trainable.models.quantized import QUANTIZATIONS
from trainable.models.source import ModelSource
from trainable.models.stored_layers import Storage, layers_to_store, store_layer


class Streamed(NamedTuple):
    """A loaded part, and how its files differ from it."""

    part: Any
    missing_keys: list[str]
    unexpected_keys: list[str]


def is_streamed(source: ModelSource, name: str, storage: Storage) -> bool:
    """Whether a part is quantised as it is read. A single file or a UNet may need converting, which takes it whole."""
    return storage.quantize in QUANTIZATIONS and not source.checkpoint and name != "unet"


def stream_part(
    source: ModelSource, name: str, files: list[Path], dtype: torch.dtype, storage: Storage, device: torch.device
) -> Streamed:
    """Gives what `from_pretrained` and then `store` would, but quantises each layer as soon as its weight is read."""
    part = hollow_part(source, name).eval().requires_grad_(False)
    expected_keys = set(part.state_dict())
    stored_layers = layers_to_store(part, storage)
    # transformers saves some models under older names than it gives their layers.
    renamings = get_model_conversion_mapping(part) if isinstance(part, PreTrainedModel) else []

    missing_keys = set(expected_keys)
    unexpected_keys = []
    for saved_key, tensor in _tensors_in(files):
        key = saved_key if saved_key in expected_keys else _renamed(saved_key, renamings)
        if key not in expected_keys:
            if not _is_known_to_be_unused(part, key):
                unexpected_keys.append(key)
            continue
        missing_keys.discard(key)
        tensor_dtype = torch.float32 if _stays_in_fp32(part, key) else dtype
        set_module_tensor_to_device(part, key, "cpu", tensor, tensor_dtype, clear_cache=False)
        layer = key.removesuffix(".weight")
        if layer in stored_layers:
            store_layer(part, layer, storage.quantize, is_offloaded=stored_layers[layer], device=device)
            _return_freed_memory()

    if isinstance(part, PreTrainedModel):
        part.tie_weights()
        missing_keys -= part.all_tied_weights_keys.keys()
    return Streamed(part, sorted(missing_keys), unexpected_keys)


def _tensors_in(files: list[Path]) -> Iterator[tuple[str, Tensor]]:
    for path in files:
        with safe_open(path, "pt", backend="pread") as file:  # a mapped file would count as the host's memory
            for key in file.offset_keys():
                yield key, file.get_tensor(key)


def _renamed(key: str, renamings: list[Any]) -> str:
    for renaming in renamings:
        key, _ = renaming.rename_source_key(key)
    return key


def _is_known_to_be_unused(part: Any, key: str) -> bool:
    return any(re.search(pattern, key) for pattern in part._keys_to_ignore_on_load_unexpected or ())


def _stays_in_fp32(part: Any, key: str) -> bool:
    """Whether diffusers would keep this tensor in fp32, as it does some denoisers' norms."""
    if isinstance(part, PreTrainedModel):
        return False
    return any(module in key.split(".") for module in part._keep_in_fp32_modules or ())


def _return_freed_memory() -> None:
    """glibc would keep the gaps between quantised layers, which come to three times their size."""
    if sys.platform != "linux":
        return
    libc = ctypes.CDLL(None)
    if hasattr(libc, "malloc_trim"):  # musl has none
        libc.malloc_trim(0)
