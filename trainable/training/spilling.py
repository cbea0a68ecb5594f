"""Keeping a trial within its card, where the driver would let it spill into the host's memory."""

import torch

from trainable.windows import IS_WINDOWS, IS_WSL

_LEFT_FOR_CUDA = 2**29  # for the kernels and workspaces that it loads later, which torch doesn't count


def forbid_spilling(device: torch.device) -> None:
    """Limits torch to what is free now. Else a large batch would crawl on Windows, instead of being split."""
    if device.type == "cuda" and (IS_WINDOWS or IS_WSL):
        index = torch.cuda.current_device() if device.index is None else device.index
        free, total = torch.cuda.mem_get_info(index)
        share = max(0, free + torch.cuda.memory_reserved(index) - _LEFT_FOR_CUDA) / total
        torch.cuda.set_per_process_memory_fraction(min(share, torch.cuda.get_per_process_memory_fraction(index)), index)
