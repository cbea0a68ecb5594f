"""A lean way to run the LoRAs that peft builds, one or several at once, around the layers of a frozen denoiser.

At batch 1 a card waits for the host to launch its work, and peft's layers launch 19 operations each: casts of the
input and of both matrices, and sums of their gradients. Here all matrices are cast in one operation, a layer's update
is added in place, and its gradients are written straight into one buffer. That leaves 6.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import partial, update_wrapper
from typing import Any

import torch
from peft.tuners.lora import LoraLayer
from torch import Tensor, nn
from torch.nn.functional import conv2d, linear

from trainable.models.stored_layers import stored_weight, whole_weight


@dataclass
class _LowRank:
    """One layer's LoRA."""

    down: Any  # peft's layers, which hold the trained weights
    up: Any
    scale: float
    matrices: list[Tensor] = field(default_factory=list)  # a linear layer's two, in the frozen model's precision
    gradients: list[Tensor] = field(default_factory=list)  # of those matrices, once a trainer has asked for them

    def update(self, given: Tensor) -> Tensor:
        """What it adds to the frozen layer's output, by ordinary autograd."""
        down, up = self.down.weight.to(given.dtype), self.up.weight.to(given.dtype)
        if self.scale != 1:
            up = up * self.scale
        if isinstance(self.down, nn.Linear):
            return linear(linear(given, down), up)
        return conv2d(conv2d(given, down, None, self.down.stride, self.down.padding, self.down.dilation), up)


class Bypass:
    """One trial's LoRA, as a way around each frozen layer. Make it while peft is attached, which it outlives."""

    def __init__(self, denoisers: Sequence[nn.Module], dtype: torch.dtype) -> None:
        self.denoisers, self.dtype = denoisers, dtype
        self.layers = {
            layer.get_base_layer(): _LowRank(layer.lora_A["default"], layer.lora_B["default"], layer.scaling["default"])
            for denoiser in denoisers
            for layer in denoiser.modules()
            if isinstance(layer, LoraLayer)
        }
        self._linear = [low_rank for low_rank in self.layers.values() if isinstance(low_rank.down, nn.Linear)]
        self._weights: list[Tensor] = []
        self._copies: list[Tensor] = []
        for low_rank in self._linear:
            weights = [low_rank.down.weight.detach(), low_rank.up.weight.detach()]
            low_rank.matrices = [weight.to(dtype) for weight in weights]  # in fp32, the weights themselves
            self._weights += weights
            self._copies += low_rank.matrices
        self._buffer = torch.empty(0)  # the trainer's gradients, in fp32
        self._sums = self._buffer  # those of one backward pass, in the model's precision

    def write_gradients_to(self, buffer: Tensor) -> None:
        """Readies it for training. Each trained weight's `grad` is a view of this buffer."""
        self._buffer = buffer
        self._sums = buffer if buffer.dtype == self.dtype else torch.zeros_like(buffer, dtype=self.dtype)
        for low_rank in self._linear:
            views = (low_rank.down.weight.grad, low_rank.up.weight.grad)
            low_rank.gradients = [
                self._sums.as_strided(view.shape, view.stride(), view.storage_offset()) for view in views
            ]

    def before_a_pass(self) -> None:
        """Brings the half-precision matrices up to date, whatever has changed the weights."""
        if self.dtype != torch.float32 and self._copies:
            torch._foreach_copy_(self._copies, self._weights)

    @contextmanager
    def collecting_gradients(self) -> Iterator[None]:
        """Wraps a backward pass, and then adds its half-precision gradients to the buffer, which sums in fp32."""
        if self._sums is self._buffer:
            yield
            return
        self._sums.zero_()
        yield
        self._buffer.add_(self._sums)


@contextmanager
def routed(bypasses: Sequence[Bypass], rows: Sequence[int]) -> Iterator[None]:
    """Inside it, the model's batch is cut in the proportions of `rows`, and each part goes through its own bypass."""
    forwards: dict[nn.Module, Callable[..., Any]] = {}
    for bypass in bypasses:
        forwards |= {denoiser: _forward_of(denoiser, bypasses) for denoiser in bypass.denoisers}
        for layer in bypass.layers.keys() - forwards.keys():
            forwards[layer] = partial(_layer_forward, layer, [other.layers.get(layer) for other in bypasses], rows)
    with _with_forwards(forwards):
        yield


def unrouted(bypass: Bypass) -> AbstractContextManager[None]:
    """Inside it, the layers that a bypass goes around run alone."""
    return _with_forwards({layer: partial(type(layer).forward, layer) for layer in bypass.layers})


@contextmanager
def _with_forwards(forwards: Mapping[nn.Module, Callable[..., Any]]) -> Iterator[None]:
    # A module's own `setattr` is too slow for a thousand layers at each step.
    before = {module: vars(module).get("forward") for module in forwards}
    for module, forward in forwards.items():
        vars(module)["forward"] = forward
    try:
        yield
    finally:
        for module, earlier in before.items():
            if earlier:
                vars(module)["forward"] = earlier
            else:
                del vars(module)["forward"]


def _forward_of(denoiser: nn.Module, bypasses: Sequence[Bypass]) -> Callable[..., Any]:
    """A denoiser's `forward` that readies the bypasses first.

    It keeps the signature, by which a modular pipeline chooses what to pass.
    """
    return update_wrapper(partial(_denoiser_forward, denoiser, bypasses), denoiser.forward)


def _denoiser_forward(denoiser: nn.Module, bypasses: Sequence[Bypass], *args: Any, **kwargs: Any) -> Any:
    for bypass in bypasses:
        bypass.before_a_pass()
    return type(denoiser).forward(denoiser, *args, **kwargs)


def _layer_forward(layer: Any, low_ranks: list[_LowRank | None], rows: Sequence[int], given: Tensor) -> Tensor:
    """Runs a frozen layer, and adds each trial's update to that trial's part of the batch.

    Trials never meet in a product, not even under a mask, where one's NaN would spoil the others.
    """
    if torch.is_autocast_enabled(given.device.type):  # once, and not in each product
        given = given.to(torch.get_autocast_dtype(given.device.type))
    first = next(low_rank for low_rank in low_ranks if low_rank)
    if first.matrices and first.matrices[0].dtype == given.dtype:
        return _LinearWithUpdates.apply(given, first.down.weight, layer, low_ranks, rows)
    output = type(layer).forward(layer, given)  # of a convolution, or of a layer that its model keeps in fp32
    updates = [
        low_rank.update(part) if low_rank else torch.zeros_like(frozen)
        for low_rank, part, frozen in zip(low_ranks, _cut(given, rows), _cut(output, rows), strict=True)
    ]
    return output + (torch.cat(updates) if len(updates) > 1 else updates[0])


def _cut(batch: Tensor, rows: Sequence[int]) -> Sequence[Tensor]:
    """Splits a batch in the proportions of `rows`, into views."""
    if len(rows) == 1:
        return (batch,)
    return batch.split([count * len(batch) // sum(rows) for count in rows])


class _LinearWithUpdates(torch.autograd.Function):
    """A frozen linear layer, with a LoRA for each part of its batch.

    It takes a trained weight only so that autograd records it. The LoRAs' gradients go straight to their buffers.
    A `narrow` is the input after a LoRA's first matrix, and `of_x` is the gradient of x.
    """

    @staticmethod
    def forward(context: Any, given: Tensor, a_trained_weight: Tensor, layer: Any, low_ranks: Any, rows: Any) -> Tensor:
        flat = given.reshape(-1, given.shape[-1])
        weight = stored_weight(layer)
        output = linear(flat, whole_weight(layer, *weight), layer.bias)
        narrows = []
        for low_rank, part, its_output in zip(low_ranks, _cut(flat, rows), _cut(output, rows), strict=True):
            narrow = None
            if low_rank:
                down, up = low_rank.matrices
                narrow = linear(part, down)
                its_output.addmm_(narrow, up.t(), alpha=low_rank.scale)
            narrows.append(narrow)
        context.layer, context.low_ranks, context.rows = layer, low_ranks, rows
        context.save_for_backward(flat, *weight, *narrows)
        return output.view(*given.shape[:-1], -1).detach()  # as a view, it couldn't be changed in place

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        flat, codes, scales, *narrows = context.saved_tensors
        rows = context.rows
        of_output = gradient.reshape(len(flat), -1)
        of_input = None
        of_parts: Sequence[Tensor | None] = [None] * len(rows)
        if context.needs_input_grad[0]:
            of_flat = of_output.mm(whole_weight(context.layer, codes, scales).to(flat.dtype))
            of_input, of_parts = of_flat.view(*gradient.shape[:-1], -1), _cut(of_flat, rows)
        parts = zip(context.low_ranks, narrows, _cut(flat, rows), _cut(of_output, rows), of_parts, strict=True)
        for low_rank, narrow, part, of_update, of_part in parts:
            if low_rank:
                down, up = low_rank.matrices
                of_down, of_up = low_rank.gradients
                of_narrow = torch.addmm(narrow, of_update, up, beta=0, alpha=low_rank.scale)  # scaled, in one launch
                of_up.addmm_(of_update.t(), narrow, alpha=low_rank.scale)
                of_down.addmm_(of_narrow.t(), part)
                if of_part is not None:
                    of_part.addmm_(of_narrow, down)
        return of_input, None, None, None, None
