"""Scores weights on the views that training left out, and draws two of them side by side."""

import math
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor

from ffx import io
from ffx.labels.contact_sheet import write_sheet
from ffx.models import Pair, StereoModel
from ffx.models.planar.model import DEPTH_TOLERANCE, DISPARITY_TOLERANCE
from ffx.training import Recipe
from ffx.training.example import Example
from ffx.training.examples import example_from_snapshot
from ffx.training.sources import LabelledSnapshot, Source, find_sources

#: The most views that are scored, and that are drawn. They bound the time and the picture.
_MAX_SCORED, _MAX_DRAWN = 24, 8


class _View(NamedTuple):
    """A labelled view, and the error in pixels beyond which a disparity is bad."""

    example: Example
    tolerance: Tensor | float

    def disparity(self, model: StereoModel) -> Tensor:
        return model(self.example.pair, self.example.hints).disparity

    def is_bad(self, disparity: Tensor) -> Tensor:
        """False where there is no label."""
        return (disparity - self.example.disparity).abs() > self.tolerance


class HeldOutViews:
    """Raises ValueError if none of a folder's views has a label."""

    def __init__(self, folder: Path, recipe: Recipe, device: torch.device) -> None:
        sources = find_sources(folder)
        sources = sources[:: math.ceil(len(sources) / _MAX_SCORED)]
        views = (_read(source, recipe, device) for source in sources)
        self.views = [view for view in views if view.example.disparity.isfinite().any()]
        if not self.views:
            raise ValueError(
                f"{folder}: the fit is too poor to give any label; allow more minutes, in "
                "another folder, or use a capture with more texture"
            )

    def bad_percent(self, model: StereoModel) -> float:
        """The mean over the views, of the labelled pixels that are beyond the tolerance."""
        return 100 * fmean(
            float(v.is_bad(v.disparity(model)).sum() / v.example.disparity.isfinite().sum())
            for v in self.views
        )

    def draw(self, path: Path, old: StereoModel, new: StereoModel) -> None:
        """A row for each view: its label, both disparities, and the image with their bad pixels."""
        rows = []
        for view in self.views[:: math.ceil(len(self.views) / _MAX_DRAWN)]:
            found = view.disparity(old), view.disparity(new)
            # Colouring them together gives them one scale.
            maps = io.colourise(1 / torch.cat([view.example.disparity, *found], 1)).chunk(3, 1)
            image = view.example.pair.left.cpu()
            magenta = image.new_tensor([255, 0, 255])
            marked = (magenta.where(view.is_bad(d).cpu()[..., None], image) for d in found)
            rows.append([*maps, *marked])
        write_sheet(path, rows)


def _read(source: Source, recipe: Recipe, device: torch.device) -> _View:
    if isinstance(source, LabelledSnapshot):
        example = example_from_snapshot(source, recipe, True, device)
        return _View(example, DEPTH_TOLERANCE * example.disparity)
    views = source.read(recipe)
    pair = Pair(views.left.to(device), views.right.to(device))
    return _View(Example(pair, None, views.disparity.to(device)), DISPARITY_TOLERANCE)
