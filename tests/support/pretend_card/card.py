"""Tensors that say that they are on cuda:0, and hold a CPU tensor, or for full-sized models one with no values."""

import math
import weakref
from types import SimpleNamespace

import torch
import torch.utils._device
from torch.utils._mode_utils import no_dispatch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

aten = torch.ops.aten

_COPIES = {aten.copy_.default, aten._foreach_copy_.default, aten._to_copy.default}
_INDEXING = {aten.index.Tensor, aten.index_put.default, aten.index_put_.default, aten._index_put_impl_.default}


class Memory:
    def __init__(self):
        self.used = self.peak = 0
        self.limit = math.inf
        self.has_values = True
        self._counted = weakref.WeakSet()

    def hold(self, storage):
        if storage in self._counted:
            return
        if self.used + (size := storage.nbytes()) > self.limit:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        self._counted.add(storage)
        self._add(size)
        weakref.finalize(storage, self._add, -size)

    def _add(self, size):
        self.used += size
        self.peak = max(self.peak, self.used)


memory = Memory()


class CardTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        memory.hold(held.untyped_storage())
        layout = held.shape, held.stride(), held.storage_offset()
        tensor = torch.Tensor._make_wrapper_subclass(cls, *layout, dtype=held.dtype, device="cuda:0")
        tensor.held = held
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _dispatch(operation, args, dict(kwargs or {}))

    @property
    def data(self):
        return self.detach()

    @data.setter
    def data(self, other):
        torch._C.TensorBase.data.__set__(self, other)
        self.held = other.held

    def data_ptr(self):
        return self.held.data_ptr()

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, **_):
        raise TypeError("can't convert cuda:0 device type tensor to numpy.")

    def __format__(self, spec):
        return format(self.cpu(), spec)

    def __repr__(self):
        return f"CardTensor({self.held!r})"


class _CatchNewTensors(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return _dispatch(operation, args, dict(kwargs or {}))


def _on_card(value):
    return isinstance(value, CardTensor)


def _held(value):
    return value.held if _on_card(value) else value


def _dispatch(operation, args, kwargs):
    tensors = [each for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)]
    reads_card, device = any(map(_on_card, tensors)), kwargs.get("device")
    writes_card = reads_card if device is None else torch.device(device).type == "cuda"
    if not reads_card and not writes_card:
        return operation(*args, **kwargs)
    if operation is aten._has_compatible_shallow_copy_type.default:
        return all(map(_on_card, tensors))
    _obey_cudas_rules(operation, args, kwargs, tensors)
    if not memory.has_values and (answer := _made_up(operation, args, kwargs, writes_card)) is not None:
        return answer
    if device is not None and writes_card:
        kwargs["device"] = torch.device("cpu" if memory.has_values else "meta")
    given, options = tree_map(_held, (args, kwargs))
    if operation is aten.native_group_norm.default:  # CUDA's path has made its input contiguous
        given = (given[0].contiguous(), *given[1:])
    result = operation(*given, **options)
    if not operation._schema.is_mutable:
        return tree_map(lambda each: CardTensor(each) if writes_card and torch.is_tensor(each) else each, result)
    if torch.Tag.inplace_view in operation.tags:
        _reshape_too(operation, args, kwargs)
    originals = {id(_held(each)): each for each in tensors}
    return tree_map(lambda each: originals.get(id(each), each), result)


def _obey_cudas_rules(operation, args, kwargs, tensors):
    """Only copies, single numbers and indices may come from the host."""
    if kwargs.get("generator") is not None:
        raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
    if operation in _COPIES or not any(map(_on_card, tensors)):
        return
    is_indexing = operation in _INDEXING and _on_card(args[0])
    strays = [
        each for each in tensors if not _on_card(each) and each.dim() and (each.is_floating_point() or not is_indexing)
    ]
    if strays or (operation._schema.is_mutable and torch.is_tensor(args[0]) and not _on_card(args[0])):
        raise RuntimeError(f"Expected all tensors to be on the same device, but found cuda:0 and cpu in {operation}")


def _made_up(operation, args, kwargs, writes_card):
    """What is read from a tensor with no values: a number is 1, a test passes, and an array is zeros."""
    if operation is aten._local_scalar_dense.default:
        return torch.ones((), dtype=args[0].dtype).item()
    if operation is aten.equal.default:
        return False
    if operation is aten.nonzero.default:
        return torch.zeros(1, args[0].dim(), dtype=torch.long)
    return None if writes_card else torch.zeros(args[0].shape, dtype=kwargs.get("dtype") or args[0].dtype)


def _reshape_too(operation, args, kwargs):
    """The outer tensor has a shape of its own."""
    before = torch._C._meta_in_tls_dispatch_include()
    with no_dispatch():
        torch._C._set_meta_in_tls_dispatch_include(True)
        try:
            operation(*args, **kwargs)
        finally:
            torch._C._set_meta_in_tls_dispatch_include(before)


def _attention(query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False, *, scale=None, enable_gqa=False):
    """The CPU's flash kernel, which like CUDA's never holds the whole matrix."""
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = torch.zeros_like(attn_mask, dtype=query.dtype).masked_fill(~attn_mask, -math.inf)
    inputs = (each if each.stride(-1) == 1 else each.contiguous() for each in (query, key, value))
    flash = aten._scaled_dot_product_flash_attention_for_cpu
    return flash(*inputs, dropout_p, is_causal, attn_mask=attn_mask, scale=scale)[0]


def _tensor(data, *args, make=torch.tensor, **kwargs):
    """torch reads the single numbers in a list without asking a subclass."""
    return make(
        tree_map(lambda each: each.item() if _on_card(each) and each is not data else each, data), *args, **kwargs
    )


_library = torch.library.Library("aten", "IMPL")


def install():
    answers = dict.fromkeys(("_lazy_init", "empty_cache", "set_device", "synchronize"))
    answers |= {"is_available": True, "is_bf16_supported": True, "is_current_stream_capturing": False}
    answers |= {"get_arch_list": ["sm_90"], "get_device_name": "pretend card"}
    answers |= {"device_count": 1, "current_device": 0, "_exchange_device": 0, "_maybe_exchange_device": 0}
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    torch.cuda.get_device_properties = lambda *_: SimpleNamespace(
        name="pretend card", major=9, minor=0, total_memory=min(memory.limit, 2**50)
    )
    torch.cuda.mem_get_info = lambda *_: (min(memory.limit, 2**50) - memory.used, min(memory.limit, 2**50))
    torch.cuda.get_rng_state = lambda *_: torch.get_rng_state()
    torch.cuda.set_rng_state = lambda state, *_: torch.set_rng_state(state)
    torch.utils._device._device_constructors()  # cached now, so that `with torch.device(...)` knows the real one
    torch.tensor = _tensor
    torch._C._set_only_lift_cpu_tensors(True)  # so that torch.tensor(..., device="cuda") is dispatched
    torch.autograd.set_multithreading_enabled(False)
    torch.__future__.set_overwrite_module_params_on_conversion(True)
    _library.impl("scaled_dot_product_attention", _attention, "AutogradCUDA")
    _CatchNewTensors().__enter__()
