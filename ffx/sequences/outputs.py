"""What is written for each frame of a sequence, and how it is read back."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from ffx import io
from ffx.geometry import Camera
from ffx.geometry.rig import camera_from_dict
from ffx.io.clouds import check_min_confidence, write_cloud
from ffx.io.maps import DISPARITY_SUFFIXES

#: A frame's files, with {} for its name.
DEPTH, DEPTH_PNG = "depth/{}.npy", "depth/{}.png"
CONFIDENCE, CLOUD = "confidence/{}.npy", "cloud/{}.ply"
DISPARITIES = tuple("{}" + suffix for suffix in DISPARITY_SUFFIXES)
PATTERNS = (DEPTH, DEPTH_PNG, CONFIDENCE, CLOUD, *DISPARITIES)


@dataclass(frozen=True)
class Outputs:
    """What to write for each frame, besides its depth or its disparity.

    Attributes:
        confidence: confidence/<name>.npy.
        png: depth/<name>.png, in millimetres.
        ply: cloud/<name>.ply.
        normals: the clouds, with surface normals.
        min_confidence: pixels of lower confidence are unknown in the maps, and not in the clouds.

    Examples:
        >>> from ffx.sequences import Outputs
        >>> Outputs(confidence=False, normals=True).patterns
        ['cloud/{}.ply']
    """

    confidence: bool = True
    png: bool = False
    ply: bool = False
    normals: bool = False
    min_confidence: float = 0.0

    def __post_init__(self) -> None:
        check_min_confidence(self.min_confidence)

    @property
    def has_cloud(self) -> bool:
        """Whether a point cloud is written."""
        return self.ply or self.normals

    @property
    def patterns(self) -> list[str]:
        """The files, with {} for the frame's name."""
        wanted = {CONFIDENCE: self.confidence, DEPTH_PNG: self.png, CLOUD: self.has_cloud}
        return [pattern for pattern, is_wanted in wanted.items() if is_wanted]


class Estimate(NamedTuple):
    """One frame's maps, (H, W) on main's pixels. It has depth, disparity or both.

    Attributes:
        camera: main, as it was calibrated for this frame.
        source, reason: as in a `FusionResult`.
    """

    depth: Tensor | None
    disparity: Tensor | None
    confidence: Tensor | None
    camera: Camera | None
    source: str
    reason: str


def writer(
    pattern: str, estimate: Estimate, image: Tensor, outputs: Outputs
) -> Callable[[Path], None]:
    """Returns the function that writes one of a frame's files to a path."""
    depth, disparity, confidence, camera, *_ = estimate
    if pattern == CLOUD:
        assert camera and depth is not None and confidence is not None
        return lambda path: write_cloud(path, camera, depth, image, confidence, outputs.normals)
    write, values = {
        DEPTH: (io.write_npy, depth),
        DEPTH_PNG: (io.write_depth_png, depth),
        CONFIDENCE: (io.write_npy, confidence),
    }.get(pattern, (io.write_disparity, disparity))
    assert values is not None
    return lambda path: write(path, values)


def read_estimate(folder: Path, patterns: list[str], line: str, main: Camera | None) -> Estimate:
    """Reads back the frame of this line of the journal. `main` is the sequence's own camera."""
    entry = json.loads(line)
    files = {pattern: folder / pattern.format(entry["name"]) for pattern in patterns}
    disparities = (io.read_disparity(files[pattern]) for pattern in DISPARITIES if pattern in files)
    return Estimate(
        io.read_npy(files[DEPTH]) if DEPTH in files else None,
        next(disparities, None),
        io.read_npy(files[CONFIDENCE]) if CONFIDENCE in files else None,
        camera_from_dict(entry["camera"]) if "camera" in entry else main,
        entry["source"],
        entry["reason"],
    )
