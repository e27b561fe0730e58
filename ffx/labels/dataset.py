"""The triplets that `ffx labels` wrote, as a PyTorch dataset for a training loop of one's own."""

from pathlib import Path

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from ffx.core.files import PathLike, check_file
from ffx.core.inputs import check_size
from ffx.labels import layout
from ffx.labels.reading import TripletFiles, find_triplets

_KINDS_OF_LABEL = "nerf", layout.SGM_PAIR, layout.SGM_TRIPLET


class Dataset(torch.utils.data.Dataset[dict[str, Tensor]]):
    """Rectified pairs with the left view's disparity, from a folder of labels.

    All items have one size, so a `DataLoader` batches them as they are. Each is a dictionary:

    - `left`, `right`: (3, H, W) float32 RGB from 0 to 1. `left` is the triplet's centre view.
    - `third_view`: the same for the view one baseline to the left of `left`, for a triplet loss.
    - `disparity`: (1, H, W) float32, x_left − x_right in pixels. It is 0 where there is no label.
    - `valid`: (1, H, W) bool, where there is a label.
    - `confidence`: (1, H, W) float32, each label's weight from 0 to 1; 0 where there is none.

    Args:
        path: the output folder of `ffx labels`, one scene's folder in it, or a `triplets.txt`. The
            NeRF-Supervised data set also works.
        crop: the (width, height) to crop each item to, at a place drawn from torch's generator.
            By default nothing is cropped, and the size is the largest that any triplet has. A
            smaller triplet is padded at its right and bottom, with no labels there.
        labels: "nerf", or the proxy labels "sgm_pair" or "sgm_triplet".
        ao_threshold: a NeRF's label is valid only if its ambient occlusion exceeds this.

    Attributes:
        size: the items' (width, height).
        triplets: each item's files.

    Raises:
        FileNotFoundError: if `path` does not exist.
        ValueError: if it holds no triplet, or an option is out of range.

    Examples:
        One triplet of a wall, in the files that `ffx labels` writes:

        >>> import torch
        >>> from pathlib import Path
        >>> from ffx import io, labels
        >>> from ffx.labels import layout
        >>> paths = {k: Path("out/wall", p) for k, p in layout.triplet_paths("a", 0.1).items()}
        >>> for view in layout.VIEWS:
        ...     io.write_image(paths[view], torch.zeros(48, 64, 3, dtype=torch.uint8))
        >>> layout.write_disparity(paths["disparity"], torch.full((48, 64), 7.5))
        >>> layout.write_ao(paths["AO"], torch.ones(48, 64))
        >>> (batch,) = torch.utils.data.DataLoader(labels.Dataset("out", crop=(32, 24)))
        >>> tuple(batch["left"].shape), float(batch["disparity"][batch["valid"]].mean())
        ((1, 3, 24, 32), 7.5)
    """

    def __init__(
        self,
        path: PathLike,
        crop: tuple[int, int] | None = None,
        labels: str = "nerf",
        ao_threshold: float = layout.DEFAULT_AO_THRESHOLD,
    ) -> None:
        if labels not in _KINDS_OF_LABEL:
            raise ValueError(f"labels must be one of {', '.join(_KINDS_OF_LABEL)}, got {labels!r}")
        if not 0 <= ao_threshold <= 1:
            raise ValueError(f"ao_threshold must be from 0 to 1, got {ao_threshold}")
        if crop is not None:
            if not isinstance(crop, tuple | list) or len(crop) != 2:
                raise ValueError(f"crop must be (width, height), got {crop!r}")
            check_size("crop", *crop)
        if not Path(path).exists():
            raise FileNotFoundError(f"{path}: no such file or folder")
        self.labels, self.ao_threshold = labels, ao_threshold
        self.triplets = find_triplets(Path(path))
        if not self.triplets:
            raise ValueError(
                f"{path}: found no triplet. `ffx labels` writes them unless --baselines is none"
            )
        self.size = crop or _largest_size(self.triplets)

    def __len__(self) -> int:
        return len(self.triplets)

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        views = self.triplets[index].read(self)
        assert views.confidence is not None and views.third_view is not None
        valid, (width, height) = views.disparity.isfinite(), self.size
        spare_rows, spare_columns = valid.shape[0] - height, valid.shape[1] - width
        top, left = (
            int(torch.randint(n + 1, ())) if n > 0 else 0 for n in (spare_rows, spare_columns)
        )
        window = slice(top, top + height), slice(left, left + width)
        padding = 0, max(-spare_columns, 0), 0, max(-spare_rows, 0)

        images = {"left": views.left, "right": views.right, "third_view": views.third_view}
        maps = {
            "disparity": views.disparity.where(valid, 0),
            "valid": valid,
            "confidence": views.confidence * valid,
        }
        return {
            name: functional.pad(
                image[window].permute(2, 0, 1) / 255, padding, "replicate"
            ).contiguous()
            for name, image in images.items()
        } | {name: functional.pad(values[window][None], padding) for name, values in maps.items()}


def _largest_size(triplets: list[TripletFiles]) -> tuple[int, int]:
    """The largest width and the largest height, from the files' headers alone."""
    sizes = []
    for triplet in triplets:
        try:
            with Image.open(check_file(triplet.centre)) as image:
                sizes.append(image.size)
        except (Image.UnidentifiedImageError, Image.DecompressionBombError):
            raise ValueError(f"{triplet.centre}: damaged, too large or not an image") from None
    widths, heights = zip(*sizes, strict=True)
    return max(widths), max(heights)
