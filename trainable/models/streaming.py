"""Loading a part that is to be quantised, one tensor at a time, so that the host never holds it whole."""

import ctypes
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from accelerate.utils import set_module_tensor_to_device
from safetensors import safe_open
from torch import Tensor
from transformers.conversion_mapping import get_model_conversion_mapping

from trainable.models.layers import hollow_part
from trainable.models.quantized import QUANTIZATIONS
from trainable.models.source import ModelSource
from trainable.models.stored_layers import Storage, StoredLinear, layers_to_store


class Streamed(NamedTuple):
    """A loaded part, and how its files differ from it."""

    part: Any
    missing_keys: list[str]
    unexpected_keys: list[str]


def is_streamed(source: ModelSource, name: str, storage: Storage) -> bool:
    """A single file is converted whole, and so is a UNet, which is small and may have old names."""
    return storage.quantize in QUANTIZATIONS and not source.checkpoint and name != "unet"


def stream_part(
    source: ModelSource, name: str, files: list[Path], dtype: torch.dtype, storage: Storage, device: torch.device
) -> Streamed:
    """What `from_pretrained` and then `store` would give. Each layer is packed as soon as its weight is read."""
    part = hollow_part(source, name).eval().requires_grad_(False)
    wanted, to_store = set(part.state_dict()), layers_to_store(part, storage)
    own_name, missing, unexpected = _renaming_of(part, wanted), set(wanted), []
    in_fp32 = () if isinstance(part, transformers.PreTrainedModel) else part._keep_in_fp32_modules or ()
    for key, tensor in _tensors_in(files):
        if (key := own_name(key)) not in wanted:
            unexpected.append(key)
            continue
        missing.discard(key)
        its_dtype = torch.float32 if any(word in in_fp32 for word in key.split(".")) else dtype
        set_module_tensor_to_device(part, key, "cpu", tensor, its_dtype, clear_cache=False)
        if (layer := key.removesuffix(".weight")) in to_store:
            stored = StoredLinear(part.get_submodule(layer), storage.quantize, to_store[layer], device)
            part.set_submodule(layer, stored)
            _return_freed_memory()
    if isinstance(part, transformers.PreTrainedModel):
        part.tie_weights()
        missing -= part.all_tied_weights_keys.keys()
    ignored = part._keys_to_ignore_on_load_unexpected or ()
    return Streamed(part, sorted(missing), [key for key in unexpected if not any(re.search(p, key) for p in ignored)])


def _tensors_in(files: list[Path]) -> Iterator[tuple[str, Tensor]]:
    for path in files:
        with safe_open(path, "pt", backend="pread") as file:  # a mapped file would count as the host's memory
            yield from ((key, file.get_tensor(key)) for key in file.offset_keys())


def _return_freed_memory() -> None:
    """glibc would keep the gaps between packed layers, which come to three times their size."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def _renaming_of(part: Any, own_names: set[str]) -> Callable[[str], str]:
    """transformers saves some models under older names than it gives their layers."""
    renamings = get_model_conversion_mapping(part) if isinstance(part, transformers.PreTrainedModel) else []

    def own_name(key: str) -> str:
        if key not in own_names:
            for renaming in renamings:
                key, _ = renaming.rename_source_key(key)
        return key

    return own_name
