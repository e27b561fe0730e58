"""Stereo models: a rectified pair and optional ToF hints in, disparity and confidence out."""

import os
from collections.abc import Callable
from functools import cache
from typing import Any

from ffx.core.files import PathLike
from ffx.models.external import Convention, External
from ffx.models.external.torch_network import takes_images
from ffx.models.interface import Hints, Match, Pair, StereoModel
from ffx.models.lite import Lite
from ffx.models.planar import Planar
from ffx.models.raft import Raft
from ffx.models.sgm import Sgm
from ffx.models.volumes import CfNet, PsmNet

__all__ = [
    "CfNet",
    "Convention",
    "External",
    "Hints",
    "Lite",
    "Match",
    "Pair",
    "Planar",
    "PsmNet",
    "Raft",
    "Sgm",
    "StereoModel",
    "load_model",
]

#: What `model=` takes: a name, an ONNX file, a `StereoModel`, or a module that takes two images.
ModelLike = PathLike | StereoModel | Callable[..., Any]

_NAMES = "lite", "sgm", "planar", "raft", "psmnet", "cfnet"


def load_model(
    model: ModelLike | None = None,
    weights: PathLike | None = None,
    iters: int | None = None,
    upsample: bool = False,
    convention: Convention | str | None = None,
) -> StereoModel:
    """Makes a stereo model from its name, an ONNX file or a network.

    Args:
        model: "lite" (the default), "sgm", "planar", "raft", "psmnet" or "cfnet". A file that
            ends in .onnx, or a `torch.nn.Module` that takes two images, becomes an `External`.
            A `StereoModel` is returned as is.
        weights: the model's weights file. `lite` comes with its own, and `sgm` needs none.
        iters: for `raft`, or a module with such an argument, the number of update iterations.
        upsample: for `raft`, whether to match the images at twice their size.
        convention: for an ONNX file or a module, what you know of how it is called.

    Returns:
        A callable that takes a `Pair` and optional `Hints`, and returns a `Match`.

    Raises:
        ValueError: if the name is unknown, or an option does not apply to that model.

    Examples:
        >>> from ffx.models import load_model
        >>> load_model("sgm").paths
        4
    """
    if model is not None and _is_external(model):
        if weights is not None or upsample:
            raise ValueError("an ONNX file or a module takes neither a weights file nor upsample")
        return External(model, convention, iters)
    if convention is not None:
        raise ValueError("a convention is for an ONNX file, or a module that takes two images")
    if model == "raft":
        return Raft(weights, upsample=upsample) if iters is None else Raft(weights, iters, upsample)
    if iters is not None or upsample:
        raise ValueError("iters and upsample are options of the model 'raft' only")
    if model == "planar":
        return Planar(weights)
    if model in ("psmnet", "cfnet"):
        return (PsmNet if model == "psmnet" else CfNet)(weights)
    if model is None or model == "lite":
        return _shipped_lite() if weights is None else Lite(weights)
    if weights is not None:
        raise ValueError("this model takes no weights file")
    return model if callable(model) else Sgm()


def _is_external(model: ModelLike) -> bool:
    if callable(model):
        return takes_images(model)
    if isinstance(model, str | os.PathLike) and str(model).lower().endswith(".onnx"):
        return True
    if model not in _NAMES:
        raise ValueError(
            f"unknown model {model!r}; the models are {', '.join(_NAMES)}, and any FILE.onnx. "
            "A checkpoint of one of those models is given as its weights"
        )
    return False


@cache
def _shipped_lite() -> Lite:
    return Lite()
