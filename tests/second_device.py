"""A pretend second device, so that the code for a GPU runs where there is none.

Its tensors say that they are on "meta", and keep their values in a CPU tensor. As on a GPU, an op
refuses to mix them with the host's tensors, and NumPy cannot read them.
"""

from contextlib import contextmanager
from functools import partial
from importlib import import_module

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE, _CPU = torch.device("meta"), torch.device("cpu")
_aten = torch.ops.aten
#: These take their indices from the host too.
_INDEXING = _aten.index, _aten.index_put, _aten.index_put_, _aten._index_put_impl_
#: PyTorch drops the values that these are given for "meta", before any op is called.
_FROM_VALUES = torch.tensor, torch.as_tensor, torch.Tensor.new_tensor


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values):
        layout = values.shape, values.stride(), values.storage_offset()
        tensor = cls._make_wrapper_subclass(cls, *layout, dtype=values.dtype, device=DEVICE)
        tensor.values_on_host = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return _run(func, args, kwargs or {})

    def tolist(self):
        return self.cpu().tolist()

    def __repr__(self):
        return f"OnDevice({self.values_on_host})"


class _Generator(torch.Generator):
    """Draws on the host, whatever the device."""

    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        pass


def _check_devices(func, args, kwargs):
    if func is _aten.copy_.default:
        return
    if func.overloadpacket in _INDEXING and isinstance(args[0], OnDevice):
        args = args[0], *args[2:]
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    on_host = [t for t in tensors if not isinstance(t, OnDevice)]
    # PyTorch's own ops take a 0-d tensor from the host as a number, but ffx's do not.
    misplaced = [t for t in on_host if t.ndim or func.namespace == "ffx"]
    if misplaced and len(on_host) < len(tensors):
        raise RuntimeError(f"{func} got tensors of two devices")


def _run(func, args, kwargs):
    _check_devices(func, args, kwargs)
    has_device_input = any(isinstance(leaf, OnDevice) for leaf in tree_leaves((args, kwargs)))
    target = kwargs.get("device") or (DEVICE if has_device_input else _CPU)
    if not has_device_input and target != DEVICE:
        return func(*args, **kwargs)
    host_args, host_kwargs = tree_map_only(OnDevice, lambda t: t.values_on_host, (args, kwargs))
    if "device" in kwargs:
        host_kwargs["device"] = _CPU
    result = func(*host_args, **host_kwargs)
    if func is _aten.copy_.default:
        return args[0]
    if target != DEVICE:
        return result
    result = tree_map_only(torch.Tensor, OnDevice, result)
    return return_and_correct_aliasing(func, args, kwargs, result)


class _Ops(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return _run(func, args, kwargs or {})


class _Constructors(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func in _FROM_VALUES:
            own = args[0].device if isinstance(args[0], torch.Tensor) else _CPU
            if torch.device(kwargs.get("device") or own) == DEVICE:
                return func(*args, **kwargs | {"device": _CPU}).to(DEVICE)
        if func is torch.Tensor.__setitem__ and not isinstance(args[2], torch.Tensor):
            args = *args[:2], torch.tensor(args[2], dtype=args[0].dtype)
        if func in (torch.Tensor.__getitem__, torch.Tensor.__setitem__):
            args = args[0], _with_lists_as_tensors(args[1]), *args[2:]
        return func(*args, **kwargs)


def _with_lists_as_tensors(index):
    if isinstance(index, tuple):
        return tuple(map(_with_lists_as_tensors, index))
    return torch.tensor(index) if isinstance(index, list) and index else index


@contextmanager
def second_device():
    """Gives the device, which PyTorch takes for its accelerator until the context ends."""

    def on_cpu(function):
        return lambda _device_type, *args, **kwargs: function("cpu", *args, **kwargs)

    with pytest.MonkeyPatch.context() as patch, _Constructors(), _Ops():
        patch.setattr(torch.accelerator, "current_accelerator", lambda **_: DEVICE)
        patch.setattr(torch.accelerator, "device_count", lambda: 1)
        patch.setattr(torch, "Generator", _Generator)
        patch.setattr(torch, "autocast", on_cpu(torch.autocast))
        patch.setattr(torch, "is_autocast_enabled", on_cpu(torch.is_autocast_enabled))
        patch.setattr(torch.random, "fork_rng", partial(torch.random.fork_rng, device_type="cpu"))
        patch.setattr(import_module("torch.optim.adam"), "_device_dtype_check_for_fused", id)
        yield DEVICE
