"""The one training loop that every part of the model shares."""

from collections.abc import Callable
from contextlib import nullcontext

import torch

from benchmarks.world.muon import Muon

WARMUP_STEPS = 200


def in_half_precision(device: torch.device) -> torch.autocast:
    """Multiply in bf16, except on a CPU that has no instructions for it."""
    is_faster = device.type == "cuda" or torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device.type, torch.bfloat16, enabled=is_faster, cache_enabled=False)


def minimize(
    name: str,
    loss_of_batch: Callable[[], torch.Tensor],
    model: torch.nn.Module,
    steps: int,
    rate: float,
    graphed: bool = True,
) -> None:
    """Train `model`. `loss_of_batch` draws its own batch; if `graphed`, without waiting on the device."""
    device = next(model.parameters()).device
    on_gpu = device.type == "cuda"
    current_rate = torch.zeros((), device=device)  # a tensor, so that a recorded step sees it change
    matrices = [weight for weight in model.parameters() if weight.squeeze().ndim > 1]
    vectors = [weight for weight in model.parameters() if weight.squeeze().ndim <= 1]
    muon = Muon(matrices, current_rate)
    adam = torch.optim.Adam(vectors, current_rate, betas=(0.9, 0.98), fused=True, capturable=on_gpu)

    def step() -> torch.Tensor:
        model.zero_grad()
        with in_half_precision(device):
            loss = loss_of_batch()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        with nullcontext() if on_gpu else in_half_precision(device):
            muon.step()
        adam.step()
        return loss.detach()

    take_step = _recorded(step) if on_gpu and graphed else step
    for done in range(steps):
        current_rate.fill_(rate * min((done + 1) / WARMUP_STEPS, 1, 1.5 * (1 - done / steps)))
        loss = take_step()
        if (done + 1) % 1000 == 0 or done + 1 == steps:
            print(f"{name}: step {done + 1} of {steps}, loss {loss.item():.4f}", flush=True)
    model.zero_grad()


def _recorded(step: Callable[[], torch.Tensor]) -> Callable[[], torch.Tensor]:
    """The step as a CUDA graph: launching a small model's kernels one by one takes longer than running them."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):  # whatever is set up on first use must be there before the recording
            step()
    torch.cuda.current_stream().wait_stream(stream)

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss = step()

    def replay() -> torch.Tensor:
        graph.replay()
        return loss

    return replay
