"""Lion's update for any number of tensors in one Triton launch: a LoRA is hundreds of small ones."""

import torch
import triton
import triton.language as tl
from torch import Tensor

BLOCK = 2048


# Never autotune this kernel: tuning runs it many times, and it updates the weights in place.
@triton.jit
def lion_kernel(table, lr, beta1, beta2, kept, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
    row = table + tl.program_id(0).to(tl.int64) * 4
    offsets = tl.arange(0, BLOCK)
    weights = tl.load(row).to(tl.pointer_type(tl.float32)) + offsets
    gradients = tl.load(row + 1).to(tl.pointer_type(tl.float32)) + offsets
    momenta = tl.load(row + 2).to(tl.pointer_type(tl.float32)) + offsets
    inside = offsets < tl.load(row + 3)

    gradient, momentum = tl.load(gradients, mask=inside), tl.load(momenta, mask=inside)
    blend = beta1 * momentum + (1 - beta1) * gradient
    direction = (blend > 0).to(tl.float32) - (blend < 0).to(tl.float32)
    tl.store(weights, tl.load(weights, mask=inside) * kept - lr * direction, mask=inside)
    tl.store(momenta, beta2 * momentum + (1 - beta2) * gradient, mask=inside)


class KernelUpdate:
    """Launches the kernel over a table of these tensors' addresses."""

    def __init__(self, weights: list[Tensor], gradients: list[Tensor], momenta: list[Tensor]) -> None:
        self.tensors = [tensor.detach() for tensor in weights + gradients + momenta]  # so that no address is freed
        if not all(tensor.dtype == torch.float32 and tensor.is_contiguous() for tensor in self.tensors):
            raise ValueError("Lion's kernel takes contiguous fp32 tensors")
        self.table = _block_table([tensor.data_ptr() for tensor in self.tensors], weights).to(weights[0].device)

    def __call__(self, lr: float, beta1: float, beta2: float, kept: float) -> None:
        with torch.cuda.device_of(self.table):
            scalars = map(float, (lr, beta1, beta2, kept))
            # Triton warns unless fusion is chosen. It gains nothing in a kernel that waits on memory.
            lion_kernel[(len(self.table),)](self.table, *scalars, BLOCK=BLOCK, enable_fp_fusion=False)


def _block_table(addresses: list[int], weights: list[Tensor]) -> Tensor:
    """A row a block: its addresses in the weight, the gradient and the momentum, and the elements left from there."""
    rows = []
    for bases, weight in zip(torch.tensor(addresses).view(3, -1).T, weights, strict=True):
        starts = torch.arange(0, weight.numel(), BLOCK)[:, None]
        rows.append(torch.cat([bases + starts * weight.element_size(), weight.numel() - starts], dim=1))
    return torch.cat(rows)
