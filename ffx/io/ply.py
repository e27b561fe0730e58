"""Coloured point clouds, as binary PLY files."""

from pathlib import Path

import numpy as np

from ffx.core.files import PathLike, replacing
from ffx.core.inputs import Array, as_image, as_tensor


def write_ply(
    path: PathLike,
    points: Array,
    image: Array,
    confidence: Array | None = None,
    normals: Array | None = None,
) -> None:
    """Writes a coloured point cloud as a binary PLY file.

    Args:
        path: the file.
        points: (H, W, 3), as from `Camera.points`. Those that are not finite are left out.
        image: the points' colours, (H, W, 3) in RGB or (H, W).
        confidence: (H, W). Points of zero confidence are left out, since their depth is only
            filled in.
        normals: (H, W, 3), as from `surface_normals`.

    Raises:
        ValueError: if the shapes disagree.

    Examples:
        >>> from pathlib import Path
        >>> import numpy as np
        >>> from ffx import io
        >>> points = np.array([[[0, 0, 1.0], [np.nan] * 3]])
        >>> io.write_ply("cloud.ply", points, np.zeros((1, 2, 3), np.uint8))
        >>> Path("cloud.ply").read_bytes().splitlines()[2]
        b'element vertex 1'
    """
    points, colours = as_tensor("points", points, "cpu"), as_image("image", image, "cpu")
    if points.shape != (*colours.shape[:2], 3):
        raise ValueError(
            f"points must have the image's shape {(*colours.shape[:2], 3)}, "
            f"got {tuple(points.shape)}"
        )
    kept = points.isfinite().all(-1)
    if confidence is not None:
        confidence = as_tensor("confidence", confidence, "cpu")
        if confidence.shape != kept.shape:
            raise ValueError(
                f"confidence must have the image's shape {tuple(kept.shape)}, "
                f"got {tuple(confidence.shape)}"
            )
        kept &= confidence > 0
    fields = {"position": points}
    if normals is not None:
        fields["normal"] = normals = as_tensor("normals", normals, "cpu")
        if normals.shape != points.shape:
            raise ValueError(
                f"normals must have the points' shape {tuple(points.shape)}, "
                f"got {tuple(normals.shape)}"
            )
    layout = [*((name, "<f4", 3) for name in fields), ("colour", "u1", 3)]
    vertices = np.empty(points.shape[:2], layout)
    for name, values in (fields | {"colour": colours}).items():
        vertices[name] = values.numpy()
    vertices = vertices[kept.numpy()]
    header = [
        "ply",
        "format binary_little_endian 1.0",
        f"element vertex {len(vertices)}",
        *(f"property float {axis}" for axis in "xyz"),
        *(f"property float n{axis}" for axis in "xyz" if normals is not None),
        *(f"property uchar {channel}" for channel in ("red", "green", "blue")),
        "end_header\n",
    ]
    with replacing(Path(path)) as file:
        file.write("\n".join(header).encode())
        file.write(vertices.data)
