"""Stereo models: a rectified pair and optional ToF hints in, disparity and confidence out."""

from ffx.files import PathLike
from ffx.models.interface import Hints, Match, Pair, StereoModel
from ffx.models.sgm import Sgm

__all__ = ["Hints", "Match", "Pair", "Sgm", "StereoModel", "load_model"]

DEFAULT_MODEL = "sgm"


def load_model(
    model: str | StereoModel | None = None, weights: PathLike | None = None
) -> StereoModel:
    """The model of that name; a model itself is passed through."""
    model = model or DEFAULT_MODEL
    if isinstance(model, str) and model != "sgm":
        raise ValueError(f"unknown model {model!r}; the models are: sgm")
    if weights is not None:
        raise ValueError("this model takes no weights file")
    return Sgm() if isinstance(model, str) else model
