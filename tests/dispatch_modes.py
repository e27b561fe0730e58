"""Modes that watch the operators which some code calls."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


def _is_work(func):
    """Whether it is more than a view or an allocation."""
    return not (func.is_view or any(part in func.__name__ for part in ("empty", "_unsafe_view")))


class OpNames(TorchDispatchMode):
    """Lists each call that would launch a kernel or read a value."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if _is_work(func):
            self.names.append(func.overloadpacket.__name__)
        return func(*args, **(kwargs or {}))


class DeviceCalls(TorchDispatchMode):
    """Lists the calls that launch work on a device, and those that make the host wait for it.

    Attributes:
        uploads: the launches that copy from the host, which a CUDA graph cannot record.
    """

    def __init__(self):
        super().__init__()
        self.launches, self.reads, self.uploads = [], [], []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result, name = func(*args, **(kwargs or {})), func.overloadpacket.__name__
        takes, gives = (
            any(isinstance(leaf, torch.Tensor) and not leaf.is_cpu for leaf in tree_leaves(values))
            for values in (args, result)
        )
        # The shape of `nonzero`'s result depends on the values.
        if takes and (name == "nonzero" or (result is not None and not gives)):
            self.reads.append(name)
        elif (takes or gives) and _is_work(func):
            self.launches.append(name)
            on_host = [t for t in tree_leaves(args) if isinstance(t, torch.Tensor) and t.is_cpu]
            if any(t.ndim or "copy" in name for t in on_host):
                self.uploads.append(name)
        return result
