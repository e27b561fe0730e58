"""Makes a kernel and its reference into one `torch.ops.ffx` operator."""

import inspect
import math
import threading
from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple, ParamSpec, TypeVar

import torch
from torch import Tensor

from ffx.ops.backends import REFERENCE, backend_for, launch_on, native

P = ParamSpec("P")
R = TypeVar("R")

_library = torch.library.Library("ffx", "DEF")
_HUGE_PAGE_BYTES = 2**21
_MOST_KEPT_BYTES = 2**27
_kept = threading.local()

#: Each op's name, and its plain PyTorch twin.
REFERENCES: dict[str, Callable[..., Any]] = {}


class Buffer(NamedTuple):
    """A tensor for a kernel to fill."""

    shape: tuple[int, ...]
    dtype: torch.dtype = torch.float32

    def allocate(self, like: Tensor) -> Tensor:
        return like.new_empty(self.shape, dtype=self.dtype)

    def allocate_for_kernel(self, like: Tensor) -> Tensor:
        """Large ones go on huge pages, which are quicker to touch and to reach at random."""
        tensor = self.allocate(like)
        if tensor.is_cpu and tensor.nbytes > 2 * _HUGE_PAGE_BYTES:
            native.prefer_huge_pages(tensor.data_ptr(), tensor.nbytes)
        return tensor


Buffers = dict[str, Buffer]


def native_op(
    reference: Callable[P, R],
    scratch: Callable[[Any, dict[str, Any]], Buffers] | None = None,
    changes: tuple[str, ...] = (),
) -> Callable[[Callable[..., Buffers]], Callable[P, R]]:
    """Defines the op with `reference`'s name, signature and documentation.

    The decorated function lists the outputs, in order, given the op's arguments by name. The
    kernel of the same name gets arguments, outputs and `scratch(launch, arguments)` by name.
    An op that `changes` some of its arguments in place has no outputs.
    """
    name = reference.__name__
    signature = inspect.signature(reference)
    kernel = getattr(native, name)

    def define(outputs: Callable[..., Buffers]) -> Callable[P, R]:
        def by_name(values: tuple[Any, ...]) -> dict[str, Any]:
            return dict(zip(signature.parameters, values, strict=True))

        def result(tensors: list[Tensor]) -> Any:
            return tensors[0] if len(tensors) == 1 else tuple(tensors) or None

        def fake(*values: Any) -> Any:
            return result([b.allocate(values[0]) for b in outputs(**by_name(values)).values()])

        def run(*values: Any) -> Any:
            device = values[0].device
            backend = backend_for(device)
            if backend == REFERENCE:
                return reference(*values)  # type: ignore[call-arg]
            launch = launch_on(device, backend)
            arguments = {k: v if k in changes else _plain(v) for k, v in by_name(values).items()}
            results = {
                key: b.allocate_for_kernel(values[0]) for key, b in outputs(**arguments).items()
            }
            needs = scratch(launch, arguments) if scratch else {}
            borrowed = {key: _borrow(key, buffer, values[0]) for key, buffer in needs.items()}
            kernel(launch, **arguments, **results, **borrowed)
            return result(list(results.values()))

        _library.define(torch.library.infer_schema(reference, mutates_args=changes, op_name=name))
        _library.impl(name, run, "CompositeExplicitAutograd")
        torch.library.register_fake(f"ffx::{name}", fake, lib=_library)
        REFERENCES[name] = reference
        operator = getattr(torch.ops.ffx, name).default

        @wraps(reference)
        def op(*args: P.args, **kwargs: P.kwargs) -> R:
            return operator(*args, **kwargs)

        return op

    return define


def define_gradient(
    name: str, backward: Callable[..., tuple[Tensor | None, ...]], with_outputs: bool = False
) -> None:
    """Gives an op's first output its gradient: backward(grad, needed, *the op's arguments).

    If `with_outputs`, its other outputs follow the arguments.
    """

    def keep(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        if isinstance(output, tuple):
            ctx.mark_non_differentiable(*output[1:])
            ctx.set_materialize_grads(False)
            inputs += output[1:] if with_outputs else ()
        ctx.save_for_backward(*(value for value in inputs if isinstance(value, Tensor)))
        ctx.others = [None if isinstance(value, Tensor) else value for value in inputs]

    def run(ctx: Any, grad: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        tensors = iter(ctx.saved_tensors)
        arguments = [next(tensors) if value is None else value for value in ctx.others]
        return backward(grad, ctx.needs_input_grad, *arguments)

    torch.library.register_autograd(f"ffx::{name}", run, setup_context=keep, lib=_library)


def shape_of(name: str, tensor: Tensor, rank: int) -> tuple[int, ...]:
    """The shape of a tensor that must have `rank` axes."""
    if tensor.ndim != rank:
        raise ValueError(f"{name} must have {rank} axes, got shape {tuple(tensor.shape)}")
    return tuple(tensor.shape)


def planes_like(name: str, planes: Tensor, channels: int) -> Buffer:
    """Float32, for the pixels of a batch (B, C, H, W)."""
    batch, _, height, width = shape_of(name, planes, 4)
    return Buffer((batch, channels, height, width))


def _plain(value: Any) -> Any:
    return value.contiguous() if isinstance(value, Tensor) else value


def _borrow(key: str, buffer: Buffer, like: Tensor) -> Tensor:
    """Scratch. torch caches GPU memory but not the CPU's, where fresh pages are slow to touch."""
    size = math.prod(buffer.shape) * buffer.dtype.itemsize
    if not like.is_cpu or size > _MOST_KEPT_BYTES:
        return buffer.allocate_for_kernel(like)
    kept = vars(_kept)
    if key not in kept or len(kept[key]) < size:
        kept[key] = Buffer((size,), torch.uint8).allocate_for_kernel(like)
    return kept[key][:size].view(buffer.dtype).view(buffer.shape)
