"""A PyTorch module or a function as a network, and how it is told from a `StereoModel`."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ffx.models.interface import Match, Pair

#: RAFT-Stereo, IGEV and FoundationStereo default to the first number of iterations, and their
#: authors' scripts evaluate with the second.
_RAFT_DEFAULT_ITERS, _RAFT_EVALUATION_ITERS = 12, 32

#: Makes a call's arguments from the images (2, C, H, W).
Packing = Callable[[Tensor], tuple[Any, ...]]


def _separate(images: Tensor) -> tuple[Any, ...]:
    return images[:1], images[1:]


def _stacked(images: Tensor) -> tuple[Any, ...]:
    return (images.flatten(0, 1)[None],)


def _keyed(images: Tensor) -> tuple[Any, ...]:
    """As OpenStereo's models take them, in an argument named `data`."""
    return ({"left": images[:1], "right": images[1:]},)


class TorchNetwork:
    """A module or function, run in evaluation mode, on its own device and in its own type."""

    size: tuple[int, int] | None = None
    takes_bytes = False

    def __init__(
        self, function: Callable[..., Any], iters: int | None, packing: Packing, channels: int
    ) -> None:
        self._function, self._packing, self.channels = function, packing, channels
        inner = _unwrapped(function)
        # A module's method, such as FoundationStereo's hierarchical one, runs as its module does.
        owner = getattr(inner, "__self__", inner)
        self._module = owner if isinstance(owner, nn.Module) else nn.Identity()
        self.name = getattr(inner, "__name__", type(inner).__name__)

        parameters = _parameters(function)
        self._options: dict[str, Any] = {"test_mode": True} if "test_mode" in parameters else {}
        if iters is not None:
            if "iters" not in parameters:
                raise ValueError(f"iters is given, but {self.name} has no argument of that name")
            self._options["iters"] = iters
        elif (
            self._options and getattr(parameters.get("iters"), "default", 0) == _RAFT_DEFAULT_ITERS
        ):
            self._options["iters"] = _RAFT_EVALUATION_ITERS

    def __call__(self, images: Tensor) -> Any:
        module = self._module
        weights = [weight for weight in module.parameters() if weight.is_floating_point()]
        images = (
            images.to(weights[0]) if weights else images.to(next(module.buffers(), images).device)
        )
        with torch.no_grad(), _evaluating(module):
            return self._function(*self._packing(images), **self._options)


def torch_networks(function: Callable[..., Any], iters: int | None) -> list[TorchNetwork]:
    """Each way in which a module may take its images, the most common first."""
    parameters, packings = [*_parameters(function).values()], [_separate, _stacked, _keyed]
    if len(parameters) == 1 and parameters[0].kind != inspect.Parameter.VAR_POSITIONAL:
        packings = [_keyed, _stacked] if parameters[0].name == "data" else [_stacked, _keyed]
    return [TorchNetwork(function, iters, way, channels) for way in packings for channels in (3, 1)]


def takes_images(model: Callable[..., Any]) -> bool:
    """Whether a callable takes images as tensors. Otherwise it is a `StereoModel`."""
    first, second, *_ = *_parameters(model), "", ""
    if first == "pair" or second == "hints":
        return False
    if not isinstance(_unwrapped(model), nn.Module):
        return first.startswith("left") and second.startswith("right")
    # The names say nothing, so the module shows which it is by what it does with a pair.
    try:
        with torch.no_grad():
            return not isinstance(model(_Tripwire(), None), Match)
    except _PairWasRead:
        return False
    except Exception:
        return True


class _PairWasRead(BaseException):
    """Not an `Exception`, so that a model's own handlers let it pass."""


class _Tripwire(Pair):
    """A pair that stops whatever reads it as one."""

    def __init__(self) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("left", "right")) or name in ("height", "width", "disparity_range"):
            raise _PairWasRead
        raise AttributeError(name)


def _unwrapped(function: Any) -> Any:
    """What `functools.partial`, `DataParallel` and `torch.compile` hold."""
    if isinstance(function, partial):
        return _unwrapped(function.func)
    if isinstance(function, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(function.module)
    return _unwrapped(function._orig_mod) if hasattr(function, "_orig_mod") else function


def _parameters(function: Any) -> Mapping[str, inspect.Parameter]:
    """The parameters of a function or of a module's `forward`, less those that a partial sets."""
    inner, given = _unwrapped(function), function.keywords if isinstance(function, partial) else {}
    try:
        parameters = inspect.signature(getattr(inner, "forward", inner)).parameters
    except (TypeError, ValueError):  # TorchScript's methods have no signature
        return {}
    return {name: parameter for name, parameter in parameters.items() if name not in given}


@contextmanager
def _evaluating(module: nn.Module) -> Iterator[None]:
    """Evaluation mode for a while, so that ffx changes neither batch statistics nor the mode."""
    training = [part for part in module.modules() if getattr(part, "training", False)]
    for part in training:
        part.training = False
    try:
        yield
    finally:
        for part in training:
            part.training = True
