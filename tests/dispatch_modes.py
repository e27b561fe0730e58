"""Modes that watch the operators which some code calls."""

from torch.utils._python_dispatch import TorchDispatchMode


class OpNames(TorchDispatchMode):
    """Lists each call that would launch a kernel or read a value: all but views and allocations."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name = func.overloadpacket.__name__
        if not (func.is_view or "empty" in name):
            self.names.append(name)
        return func(*args, **(kwargs or {}))
