"""A second device for machines that have none. It checks where tensors are, and is no test of a GPU.

The numbers are in CPU memory and CPU kernels do the work. PyTorch sees another device, which follows CUDA's
rules: it has no `.numpy()`, and takes a CPU tensor only as a copy's source, an index or a single number.
"""

from collections import Counter
from contextlib import contextmanager
from unittest.mock import patch

import torch

# A type that every build of PyTorch knows, and for which none has kernels until it is asked to load them.
DEVICE = torch.device("lazy", 0)
operations = Counter()

_aten = torch.ops.aten
_INDEXING = (_aten.index, _aten.index_put, _aten.index_put_, _aten._index_put_impl_)


class _Elsewhere(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, held, **options):
        with torch.inference_mode(held.is_inference()):
            tensor = cls._make_wrapper_subclass(
                cls,
                held.shape,
                held.stride(),
                held.storage_offset(),
                dtype=held.dtype,
                device=DEVICE,
                **options,
            )
        tensor.held = held
        return tensor

    def __repr__(self):
        return f"{self.held} on {DEVICE}"

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _run(operation, *args, **kwargs or {})


def _each(function, value):
    """PyTorch's own tree_map would double the tests' time."""
    if isinstance(value, list | tuple):
        return type(value)([_each(function, item) for item in value])
    return function(value) if isinstance(value, torch.Tensor) else value


def _may_be_on_the_cpu(operation, args, tensor):
    kind, first = operation.overloadpacket, tensor is args[0]
    if kind in _INDEXING:
        return not first and (not tensor.dim() or any(tensor is index for index in args[1]))
    elementwise = torch.Tag.pointwise in operation.tags or kind is _aten.masked_fill_
    return kind is _aten.copy_ or (
        elementwise and not tensor.dim() and not (first and operation._schema.is_mutable)
    )


def _run(operation, *args, **kwargs):
    operations[operation.overloadpacket.__name__] += 1
    given = {}

    def unwrap(tensor):
        if tensor.is_cpu and not _may_be_on_the_cpu(operation, args, tensor):
            raise RuntimeError(
                f"{operation} expected all tensors on one device, but found {DEVICE} and the CPU."
            )
        held = getattr(tensor, "held", tensor)
        given[id(held)] = tensor
        return held

    def wrap(held):
        if id(held) not in given or not operation._schema.is_mutable:
            return held if target == torch.device("cpu") else _Elsewhere(held)
        tensor = given[id(held)]
        # An `out` tensor may have been resized.
        if tensor.shape != held.shape or tensor.stride() != held.stride():
            tensor.data = _Elsewhere(held)
        return tensor

    target = kwargs.get("device")
    kwargs = {name: _each(unwrap, value) for name, value in kwargs.items()} | (
        {"device": "cpu"} if target else {}
    )
    return _each(wrap, operation(*_each(unwrap, args), **kwargs))


def _known_zeros(size, dtype=None, **_):
    """Forward mode's absent tangent, which stays zero even when multiplied by NaN."""
    mark = torch.DispatchKeySet(torch.DispatchKey.ZeroTensor)
    return _Elsewhere(torch.zeros(size, dtype=dtype), _extra_dispatch_keys=mark)


@contextmanager
def second_device():
    """Yield the device, with `operations` counting from zero what runs on it."""
    with (
        torch.library._scoped_library("aten", "IMPL") as library,
        # Autograd has no thread for this device.
        torch.autograd.set_multithreading_enabled(False),
        patch("torch.optim.optimizer._get_fused_kernels_supported_devices", lambda: ["cpu", DEVICE.type]),
    ):
        for maker in (_aten.empty.memory_format, _aten.empty_strided.default):
            library.impl(maker, lambda *args, maker=maker, **kwargs: _run(maker, *args, **kwargs), "Lazy")
        library.impl("_copy_from", lambda source, to, *_: _run(_aten.copy_.default, to, source), "Lazy")
        library.impl("_efficientzerotensor", _known_zeros, "Lazy")
        operations.clear()
        yield DEVICE
