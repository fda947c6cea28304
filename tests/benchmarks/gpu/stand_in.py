"""A device that computes on the processor and, like a card, refuses to mix with its tensors.

It shows whether code keeps its tensors where they belong. It shows nothing of a card's arithmetic,
speed or libraries.
"""

import weakref
from functools import cache, partial
from types import SimpleNamespace

import torch
from torch.utils import _pytree, backend_registration

from barnraise.agent.machine.units import Unit, processor
from barnraise.agent.training import hardware
from barnraise.protocol.work import Hardware

KIND = "standin"
MEMORY_BYTES = 2**32

aten = torch.ops.aten
_FACTORIES = [
    *(aten.empty.memory_format, aten.empty_strided.default, aten.scalar_tensor.default),
    *(aten.zeros.default, aten.ones.default, aten.full.default, aten.eye.default),
    *(aten.arange.default, aten.arange.start, aten.arange.start_step, aten.randn.default),
]
_CROSSINGS = (aten.copy_.default, aten._has_compatible_shallow_copy_type.default)
_INDEXING = (aten.index.Tensor, aten.index_put_.default, aten._index_put_impl_.default)


class _Backend(backend_registration._DummyBackendModule):
    """Becomes `torch.standin`, with the names of `torch.cuda`."""

    def __init__(self):
        self._storages, self._held, self._peak = weakref.WeakSet(), 0, 0

    def count(self, storage):
        if storage not in self._storages:
            self._storages.add(storage)
            self._add(storage.nbytes())
            weakref.finalize(storage, self._add, -storage.nbytes())

    def _add(self, size):
        self._held += size
        self._peak = max(self._peak, self._held)

    def memory_reserved(self):
        return self._held

    def max_memory_allocated(self):
        return self._peak

    def reset_peak_memory_stats(self):
        self._peak = self._held

    def mem_get_info(self):
        return MEMORY_BYTES - self._held, MEMORY_BYTES

    def get_device_properties(self, index):
        return SimpleNamespace(total_memory=MEMORY_BYTES)

    def get_amp_supported_dtype(self):
        return [torch.bfloat16]

    def _ignore(self, *_):
        pass

    set_device = set_per_process_memory_fraction = synchronize = empty_cache = _ignore


_backend = _Backend()


class OnStandIn(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @torch.inference_mode(False)  # Or a view of a weight could not be made while evaluating.
    def __new__(cls, values):
        _backend.count(values.untyped_storage())
        layout = values.shape, values.stride(), values.storage_offset()
        tensor = cls._make_wrapper_subclass(cls, *layout, dtype=values.dtype, device=f"{KIND}:0")
        tensor.values_ = values
        return tensor

    def __tensor_flatten__(self):
        return ["values_"], None

    @staticmethod
    def __tensor_unflatten__(inner, *_):
        return OnStandIn(inner["values_"])

    def tolist(self):
        return self.values_.tolist()

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return _compute(operator, *args, **(kwargs or {}))


def _compute(operator, *args, **kwargs):
    given, structure = _pytree.tree_flatten((args, kwargs))
    # A card takes the processor's scalars, and its indices, and nothing else.
    mixed = any(type(x) is not OnStandIn and torch.is_tensor(x) and x.ndim for x in given)
    indexes_own = operator in _INDEXING and type(args[0]) is OnStandIn
    if mixed and operator not in _CROSSINGS and not indexes_own:
        raise RuntimeError(f"Expected all tensors to be on the same device in {operator}")
    leaves = any(isinstance(x, torch.device) and x.type == "cpu" for x in given)
    plain_args, plain_kwargs = _pytree.tree_unflatten(map(_plain, given), structure)
    result = operator(*plain_args, **plain_kwargs)
    if leaves:
        return result.clone()
    owners = {id(_plain(x)): x for x in given if torch.is_tensor(x)}
    return _pytree.tree_map_only(
        torch.Tensor, lambda t: owners[id(t)] if id(t) in owners else OnStandIn(t), result
    )


def _plain(value):
    if isinstance(value, torch.device):
        return torch.device("cpu")
    return value.values_ if isinstance(value, OnStandIn) else value


def _copy_from(source, target, non_blocking=False):
    _plain(target).copy_(_plain(source))
    return target


@cache
def install():
    """Make it this process's only card. It cannot be taken away again."""
    backend_registration._setup_privateuseone_for_python_backend(KIND, _backend)
    library = torch.library.Library("aten", "IMPL")
    for factory in _FACTORIES:
        library.impl(factory, partial(_compute, factory), "PrivateUse1")
    library.impl("_copy_from", _copy_from, "PrivateUse1")
    card = Hardware(kind=KIND, description="Stand-in", memory_bytes=MEMORY_BYTES)
    hardware.all_hardware = lambda: [Unit(device=f"{KIND}:0", hardware=card), processor()]
    Hardware.is_card = property(lambda self: self.kind == KIND)
    return library  # The cache keeps it, and so its kernels, alive.
