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
from ffx.models.weights import read_model_name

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

_NAMES = "planar", "lite", "sgm", "raft", "psmnet", "cfnet"


def load_model(
    model: ModelLike | None = None,
    weights: PathLike | None = None,
    iters: int | None = None,
    upsample: bool = False,
    convention: Convention | str | None = None,
) -> StereoModel:
    """Makes a stereo model from its name, an ONNX file or a network.

    Args:
        model: "planar" (the default), "lite", "sgm", "raft", "psmnet" or "cfnet". A file that
            ends in .onnx, or a `torch.nn.Module` that takes two images, becomes an `External`.
            A `StereoModel` is returned as is.
        weights: the model's weights file. `planar` and `lite` come with their own, and `sgm` needs
            none. Without `model`, a file that `ffx train` wrote selects the model that it is for.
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
    if model is None:
        model = "planar" if weights is None else _model_of(weights)
    if _is_external(model):
        if weights is not None or upsample:
            raise ValueError("an ONNX file or a module takes neither a weights file nor upsample")
        return External(model, convention, iters)
    if convention is not None:
        raise ValueError("a convention is for an ONNX file, or a module that takes two images")
    if model == "raft":
        return Raft(weights, upsample=upsample) if iters is None else Raft(weights, iters, upsample)
    if iters is not None or upsample:
        raise ValueError("iters and upsample are options of the model 'raft' only")
    if model in ("psmnet", "cfnet"):
        return (PsmNet if model == "psmnet" else CfNet)(weights)
    if model in ("planar", "lite"):
        kind = Planar if model == "planar" else Lite
        return _shipped(kind) if weights is None else kind(weights)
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


def _model_of(weights: PathLike) -> str:
    """The model that a weights file names. A bare state dict is taken for `lite`'s."""
    model = read_model_name(weights) or "lite"
    if model not in _NAMES:
        raise ValueError(f"{weights}: these are weights for {model!r}, which is no stereo model")
    return model


@cache
def _shipped(kind: type[Planar | Lite]) -> StereoModel:
    return kind()
