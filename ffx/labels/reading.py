"""Finds and reads triplets: those that `ffx labels` wrote, and the NeRF-Supervised data set's.

A NeRF's label comes with its ambient occlusion (AO), from 0 to 1. The AO is high where the pixel's
ray ends on one solid surface, so it serves as the label's confidence.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from ffx import io
from ffx.core.files import absolute, read_text
from ffx.core.inputs import as_image
from ffx.io.images import IMAGE_SUFFIXES
from ffx.labels import layout


class LabelChoice(Protocol):
    """Which of a triplet's labels to read, as a training recipe or a `Dataset` states it."""

    @property
    def labels(self) -> str: ...

    @property
    def ao_threshold(self) -> float: ...


class LabelledViews(NamedTuple):
    """A rectified pair (H, W, 3) with the left view's disparity (H, W), NaN where unknown.

    For a triplet, `left` is the centre view.

    Attributes:
        confidence: (H, W), each label's weight from 0 to 1. It is None for ground truth.
        third_view: a triplet's leftmost view, which is one baseline to the left of `left`.
    """

    left: Tensor
    right: Tensor
    disparity: Tensor
    confidence: Tensor | None = None
    third_view: Tensor | None = None


@dataclass(frozen=True)
class TripletFiles:
    """Three views rendered by a NeRF, with the centre one's disparity and AO."""

    left: Path
    centre: Path
    right: Path
    disparity: Path
    ao: Path

    def read(self, choice: LabelChoice) -> LabelledViews:
        """Reads the views, with the kind of label that is asked for."""
        third_view, centre, right = (
            as_image(str(path), io.read_image(path)).expand(-1, -1, 3)
            for path in (self.left, self.centre, self.right)
        )
        if choice.labels == "nerf":
            path = layout.disparity_down_to(choice.ao_threshold, self.disparity)
            disparity, ao = layout.read_disparity(path), layout.read_ao(self.ao)
            confidence = ao * (ao > choice.ao_threshold)
        elif choice.labels == "none":
            confidence = torch.zeros(centre.shape[:2])
            disparity = confidence * torch.nan
        else:
            proxy_labels = self.disparity.parents[1] / choice.labels / self.disparity.name
            disparity = layout.read_disparity(proxy_labels)
            confidence = torch.ones_like(disparity)
        if len({part.shape[:2] for part in (third_view, centre, right, disparity, confidence)}) > 1:
            raise ValueError(f"{self.centre}: its triplet's files differ in size")
        disparity = disparity.where(confidence > 0, torch.nan)
        return LabelledViews(centre, right, disparity, confidence, third_view)


def find_triplets(path: Path) -> list[TripletFiles]:
    """The triplets in a folder, or those that a text file lists."""
    return [*(_listed_triplets(path) if path.is_file() else _triplets_in(path))]


def _listed_triplets(path: Path) -> Iterator[TripletFiles]:
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if len(words := line.split()) not in (0, 5):
            raise ValueError(
                f"{path}: line {number} must name {', '.join(layout.LISTED)}, and no more"
            )
        if words:
            # A scene's own list has paths from the folder above it, as the list of all scenes has.
            is_scenes_own = words[0].startswith(f"{absolute(path).parent.name}/")
            root = path.parent
            if is_scenes_own and not (root / words[0]).exists():
                root = absolute(path).parent.parent
            yield TripletFiles(*(root / word for word in words))


def _triplets_in(folder: Path) -> Iterator[TripletFiles]:
    """Also finds the NeRF-Supervised data set, which unpacks to <part>/<scene>/Q and has JPEGs."""
    patterns = (f"{above}Q/baseline_*/center" for above in ("", "*/", "*/*/"))
    for centres in sorted(path for pattern in patterns for path in folder.glob(pattern)):
        for centre in sorted(centres.iterdir()):
            if centre.suffix.lower() in IMAGE_SUFFIXES and not centre.name.startswith("."):
                left, _, right, disparity, ao = (centres.parent / kind for kind in layout.LISTED)
                view, label = centre.name, f"{centre.stem}.png"
                yield TripletFiles(left / view, centre, right / view, disparity / label, ao / label)
