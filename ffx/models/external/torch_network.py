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

#: The ways to make a call's arguments from images (2, C, H, W). OpenStereo's models take the last.
Packing = Callable[[Tensor], tuple[Any, ...]]
_PACKINGS: tuple[Packing, ...] = (
    lambda images: images.split(1),
    lambda images: (images.flatten(0, 1)[None],),
    lambda images: ({"left": images[:1], "right": images[1:]},),
)


class TorchNetwork:
    """A module or function, which is run in evaluation mode, on its own device and in its own type.

    Args:
        packing: an index into the ways to pass it the images.
    """

    size: tuple[int, int] | None = None
    takes_bytes = False

    def __init__(
        self, function: Callable[..., Any], iters: int | None, packing: int, channels: int
    ) -> None:
        self._function, self._packing, self.channels = function, packing, channels
        inner = _unwrapped(function)
        self._module = inner if isinstance(inner, nn.Module) else getattr(inner, "__self__", None)
        if not isinstance(self._module, nn.Module):
            self._module = nn.Identity()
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
        assert module is not None
        if (
            weight := next((p for p in module.parameters() if p.is_floating_point()), None)
        ) is None:
            images = images.to(next(module.buffers(), images).device)
        else:
            images = images.to(weight)
        with torch.no_grad(), _evaluating(module):
            return self._function(*_PACKINGS[self._packing](images), **self._options)


def torch_networks(function: Callable[..., Any], iters: int | None) -> list[TorchNetwork]:
    """Each way in which a module may take its images, the most common first."""
    packings = range(len(_PACKINGS))
    if len(_parameters(function)) == 1 and not any(
        own.kind == own.VAR_POSITIONAL for own in _parameters(function).values()
    ):
        packings = packings[1:]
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
