"""Middlebury, ETH3D and KITTI, in their own folder layouts."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from ffx import io
from ffx.inputs import as_image

#: KITTI 2015, and 2012 in colour and in grey: the views, and all and unoccluded truth.
_KITTI = (
    ("image_2", "image_3", "disp_occ_0", "disp_noc_0"),
    ("colored_0", "colored_1", "disp_occ", "disp_noc"),
    ("image_0", "image_1", "disp_occ", "disp_noc"),
)


@dataclass(frozen=True)
class StereoScene:
    """Attributes:
    benchmark: "middlebury", "eth3d" or "kitti".
    truth: the left view's disparity.
    full_width: for 8-bit truth, which is in pixels of an image of about this width.
    mask: an image that is 255 where both views see a pixel.
    unoccluded_truth, right_truth: either also tells that.
    """

    name: str
    benchmark: str
    left: Path
    right: Path
    truth: Path | None
    full_width: int | None = None
    mask: Path | None = None
    unoccluded_truth: Path | None = None
    right_truth: Path | None = None

    def images(self) -> tuple[Tensor, Tensor]:
        left, right = (as_image(str(path), io.read_image(path)) for path in (self.left, self.right))
        self._check(self.right, right, left.shape)
        return left, right

    def disparity(self, path: Path, shape: torch.Size) -> Tensor:
        """One of the truths, for images of this shape. NaN is unknown."""
        if self.full_width:
            levels = io.read_map(path).float()
            disparity = levels / min(
                max(round(self.full_width / levels.shape[1]), 1), self.full_width // 430
            )
        else:
            disparity = io.read_disparity(path)
        self._check(path, disparity, shape)
        return disparity.where(disparity > 0, torch.nan)

    def truths(self, shape: torch.Size) -> dict[str, Tensor]:
        """On "all" pixels and on the "unoccluded" ones, as far as the files tell."""
        found = {"all": self.disparity(self.truth, shape)} if self.truth else {}
        if self.unoccluded_truth:
            found["unoccluded"] = self.disparity(self.unoccluded_truth, shape)
        elif self.mask:
            mask = as_image(str(self.mask), io.read_image(self.mask))[..., 0]
            self._check(self.mask, mask, shape)
            found["unoccluded"] = found["all"].where(mask == 255, torch.nan)
        elif self.right_truth:
            columns = (torch.arange(shape[1]) - found["all"]).round().nan_to_num(-1).long()
            other = self.disparity(self.right_truth, shape).gather(1, columns.clamp_min(0))
            seen = (columns >= 0) & ((other - found["all"]).abs() <= 1)
            found["unoccluded"] = found["all"].where(seen, torch.nan)
        return found

    def _check(self, path: Path, values: Tensor, shape: torch.Size) -> None:
        if values.shape[:2] != shape[:2]:
            raise ValueError(
                f"{path} is {values.shape[1]}×{values.shape[0]}, but {self.left} is "
                f"{shape[1]}×{shape[0]}"
            )


def find_scenes(folder: Path) -> list[StereoScene]:
    """Those with truth: in the folder itself, or up to two levels below it."""
    for pattern in ("", "*", "*/*"):
        places = sorted(folder.glob(pattern)) if pattern else [folder]
        scenes = [scene for place in places if place.is_dir() for scene in _scenes_in(place)]
        if scenes:
            return scenes
    return []


def _scenes_in(folder: Path) -> Iterator[StereoScene]:
    def file(*patterns: str) -> Path | None:
        return next((path for pattern in patterns for path in sorted(folder.glob(pattern))), None)

    name, parent = folder.resolve().name, folder.resolve().parent
    # ETH3D's truth unpacks into a folder beside the images'.
    apart = next(Path(f"{parent}_gt", name).glob("disp0GT.pfm"), None)
    if (left := file("im0.png")) and (truth := file("disp0GT.pfm", "disp0.pfm") or apart):
        benchmark = "eth3d" if apart or file("cameras.txt") else "middlebury"
        mask = next(truth.parent.glob("mask0nocc.png"), None)
        other = file("disp1GT.pfm", "disp1.pfm")
        yield StereoScene(name, benchmark, left, folder / "im1.png", truth, None, mask, None, other)
    elif (truth := file("disp1.png")) and (left := file("view1.png", "Illum1/Exp1/view1.png")):
        right, other = left.with_stem("view5"), file("disp5.png")
        yield StereoScene(name, "middlebury", left, right, truth, 1340, right_truth=other)
    elif (truth := file("disp2.p[ng][gm]")) and (left := file("im2.p[np][gm]")):
        mask, other = file("occl.png"), file("disp6.p[ng][gm]")
        yield StereoScene(
            name, "middlebury", left, left.with_stem("im6"), truth, 1800, mask, None, other
        )
    elif layout := next((names for names in _KITTI if (folder / names[0]).is_dir()), None):
        for left in sorted((folder / layout[0]).glob("*_10.png")):
            whole, unoccluded = (file(f"{place}/{left.name}") for place in layout[2:])
            if whole or unoccluded:
                right = folder / layout[1] / left.name
                yield StereoScene(
                    left.stem, "kitti", left, right, whole, unoccluded_truth=unoccluded
                )
