"""Makes a kernel and its reference into one `torch.ops.ffx` operator."""

import inspect
from collections.abc import Callable, Container
from contextlib import nullcontext
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

from ffx.ops.backends import CPU_BACKENDS, REFERENCE, backend_for, launch_on, native
from ffx.ops.memory import Buffer

P = ParamSpec("P")
R = TypeVar("R")

_library = torch.library.Library("ffx", "DEF")

#: Each op's name, and its plain PyTorch twin.
REFERENCES: dict[str, Callable[..., Any]] = {}
#: The names of those that have a gradient.
GRADIENTS: set[str] = set()

Buffers = dict[str, Buffer]


def native_op(
    reference: Callable[P, R],
    scratch: Callable[[Any, dict[str, Any]], Buffers] | None = None,
    changes: tuple[str, ...] = (),
    cpu_only: bool = False,
) -> Callable[[Callable[..., Buffers]], Callable[P, R]]:
    """A decorator that defines the op with `reference`'s name, signature and docstring.

    The decorated function lists the outputs, in order, given the op's arguments by name. The
    extension's kernel of the same name gets the arguments, the outputs and the scratch by name.

    Args:
        reference: the op in plain PyTorch.
        scratch: lists the kernel's scratch buffers, given the launch and the arguments.
        changes: the arguments that the op changes in place. Such an op has no outputs.
        cpu_only: whether a GPU runs the reference instead of a kernel.
    """
    name = reference.__name__
    parameters = tuple(inspect.signature(reference).parameters)
    kernel = getattr(native, name)

    def define(outputs: Callable[..., Buffers]) -> Callable[P, R]:
        def by_name(values: tuple[Any, ...]) -> dict[str, Any]:
            return dict(zip(parameters, values, strict=True))

        def result(tensors: list[Tensor]) -> Any:
            return tensors[0] if len(tensors) == 1 else tuple(tensors) or None

        def fake(*values: Any) -> Any:
            like = _first_tensor(values)
            return result([b.allocate(like) for b in outputs(**by_name(values)).values()])

        def run(*values: Any) -> Any:
            like = _first_tensor(values)
            backend = backend_for(like.device)
            if backend == REFERENCE or (cpu_only and backend not in CPU_BACKENDS):
                with torch.autocast(like.device.type, enabled=False):
                    return reference(*values)  # type: ignore[call-arg]
            launch = launch_on(like.device, backend)
            arguments = {
                k: v if k in changes else _contiguous(v) for k, v in by_name(values).items()
            }
            results = {key: b.allocate_for_kernel(like) for key, b in outputs(**arguments).items()}
            needs = scratch(launch, arguments) if scratch else {}
            borrowed = {key: buffer.borrow(key, like) for key, buffer in needs.items()}
            # Unlike CUDA itself, torch restores the last device without opening a context on it.
            with torch.cuda.device(like.device) if backend == "cuda" else nullcontext():
                kernel(launch, **arguments, **results, **borrowed)
            return result(list(results.values()))

        _library.define(torch.library.infer_schema(reference, mutates_args=changes, op_name=name))
        _library.impl(name, run, "CompositeExplicitAutograd")
        torch.library.register_fake(f"ffx::{name}", fake, lib=_library)
        REFERENCES[name] = reference
        operator = getattr(torch.ops.ffx, name).default

        @wraps(reference)
        def op(*args: P.args, **kwargs: P.kwargs) -> R:
            # ONNX has no such operator, but it has those that the reference is made of.
            return (reference if _is_in_onnx_export() else operator)(*args, **kwargs)

        return op

    return define


def fused_op(
    outputs: Callable[..., Buffers], scratch: Callable[[Any, dict[str, Any]], Buffers] | None = None
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """A decorator that makes an op of a reference, which itself runs where a gradient is needed.

    Its arguments are as for `native_op`.
    """

    def define(reference: Callable[P, R]) -> Callable[P, R]:
        kernel = native_op(reference, scratch)(outputs)

        @wraps(reference)
        def op(*args: P.args, **kwargs: P.kwargs) -> R:
            needs_gradient = torch.is_grad_enabled() and any(
                getattr(value, "requires_grad", False) for value in (*args, *kwargs.values())
            )
            return (reference if needs_gradient else kernel)(*args, **kwargs)

        return op

    return define


def define_gradient(
    name: str,
    backward: Callable[..., tuple[Tensor | None, ...]],
    also_save: Callable[[tuple[Any, ...], Any], tuple[Any, ...]] = lambda *_: (),
    in_any_precision: Container[int] = (),
) -> None:
    """Registers the gradient of an op's first output. Its other outputs get none.

    Args:
        name: the op's.
        backward: gives a gradient or None for each of the op's arguments. It is called with the
            output's gradient, which arguments need one, the arguments, and what was also saved.
        also_save: picks more values to save, given the arguments and the outputs.
        in_any_precision: the indices of the arguments that may stay in half precision under
            autocast. The others become float32.
    """

    def save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        if isinstance(output, tuple):
            ctx.mark_non_differentiable(*output[1:])
            ctx.set_materialize_grads(False)
        leaves, ctx.structure = tree_flatten((*inputs, *also_save(inputs, output)))
        ctx.save_for_backward(*(leaf if isinstance(leaf, Tensor) else None for leaf in leaves))
        ctx.others = [None if isinstance(leaf, Tensor) else leaf for leaf in leaves]

    def run(ctx: Any, grad: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        pairs = zip(ctx.saved_tensors, ctx.others, strict=True)
        arguments = tree_unflatten([o if t is None else t for t, o in pairs], ctx.structure)
        with torch.autocast(grad.device.type, enabled=False):
            return backward(grad, ctx.needs_input_grad, *arguments)

    torch.library.register_autograd(f"ffx::{name}", run, setup_context=save, lib=_library)
    GRADIENTS.add(name)
    # Autocast gives a layer's results in half precision, which not every argument takes.
    for device in ("cpu", "cuda"):
        _library.impl(
            name, partial(_in_float32, name, device, in_any_precision), f"Autocast{device.upper()}"
        )


def _in_float32(name: str, device: str, exempt: Container[int], *values: Any) -> Any:
    def widened(tensor: Tensor) -> Tensor:
        return tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor

    cast = (v if i in exempt else tree_map_only(Tensor, widened, v) for i, v in enumerate(values))
    with torch.autocast(device, enabled=False):
        return getattr(torch.ops.ffx, name).default(*cast)


def shape_of(name: str, tensor: Tensor, rank: int) -> tuple[int, ...]:
    """The shape of a tensor that must have `rank` axes."""
    if tensor.ndim != rank:
        raise ValueError(f"{name} must have {rank} axes, got shape {tuple(tensor.shape)}")
    return tuple(tensor.shape)


def planes_like(name: str, planes: Tensor, channels: int) -> Buffer:
    """A float32 buffer with the batch size and pixels of `planes` (B, C, H, W)."""
    batch, _, height, width = shape_of(name, planes, 4)
    return Buffer((batch, channels, height, width))


def _is_in_onnx_export() -> bool:
    """Torch's own test is slow, so it is asked only while a graph is being recorded."""
    is_recording = torch.compiler.is_exporting() or torch.jit.is_tracing()
    return is_recording and torch.onnx.is_in_onnx_export()


def _first_tensor(values: tuple[Any, ...]) -> Tensor:
    if not isinstance(values[0], Tensor) and not values[0]:
        raise ValueError("the list of tensors must not be empty")
    return values[0] if isinstance(values[0], Tensor) else values[0][0]


def _contiguous(value: Any) -> Any:
    """A tensor as a kernel can read it: contiguous, with any lazy negation carried out."""
    if isinstance(value, list):
        return [_contiguous(item) for item in value]
    if not isinstance(value, Tensor) or (value.is_contiguous() and not value.is_neg()):
        return value
    return Buffer(value.shape, value.dtype).allocate_for_kernel(value).copy_(value)
