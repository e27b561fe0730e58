"""Images, depth and point clouds in the Rerun viewer (https://rerun.io)."""

import math
import os
import sys
from pathlib import Path
from typing import Any, Self

import numpy as np
from torch import Tensor

from ffx.core.files import PathLike
from ffx.core.inputs import Array, as_image, as_tensor
from ffx.geometry import Camera
from ffx.geometry.lens import pixel_grid
from ffx.io.snapshot import Snapshot

#: Larger images and clouds are subsampled, since the viewer keeps every frame in memory. Round
#: values, with which a frame takes a few megabytes.
_MAX_IMAGE_PIXELS, _MAX_POINTS = 500_000, 100_000
_JPEG_QUALITY = 90


def has_display() -> bool:
    """Whether a window can open, which it cannot on a Linux server or in a container."""
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))


class Viewer:
    """Shows frames in Rerun, or saves them as a recording that `rerun FILE` opens.

    It needs the extra `view`. Close it, or use it in a `with` block, to complete the recording.

    Args:
        path: the .rrd file to save to.
        live: whether to open the viewer's window; by default, only if there is no `path`.

    Raises:
        ImportError: if Rerun is not installed.
        OSError: if a window is wanted, and there is no display.

    Examples:
        >>> from pathlib import Path
        >>> import torch
        >>> from ffx import Camera, Rig, Snapshot, io
        >>> rig = Rig(Camera((4, 3), [[4, 0, 1.5], [0, 4, 1], [0, 0, 1]]))
        >>> with io.Viewer("wall.rrd") as viewer:
        ...     viewer.show(Snapshot(rig, main=torch.zeros(3, 4)), depth=torch.ones(3, 4))
        >>> Path("wall.rrd").exists()
        True
    """

    def __init__(self, path: PathLike | None = None, live: bool | None = None) -> None:
        try:
            import rerun
        except ImportError:
            raise ImportError("viewing needs the extra `view`: pip install rerun-sdk") from None
        self._rerun, self._count = rerun, 0
        self._path = None if path is None else Path(path)
        self._live = path is None if live is None else live
        if self._path and self._path.suffix != ".rrd":
            raise ValueError(f"{path}: a Rerun recording's name must end in .rrd")
        if self._live and not has_display():
            raise OSError("there is no display for the viewer; save its recording as a .rrd file")
        self._stream = rerun.RecordingStream("ffx")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Sends or writes what is left. The window stays open."""
        self._stream.disconnect()

    def show(
        self,
        snapshot: Snapshot,
        depth: Array | None = None,
        confidence: Array | None = None,
        *,
        camera: Camera | None = None,
        disparity: Array | None = None,
    ) -> None:
        """Adds the next frame: its images, its maps, and the coloured point cloud.

        Args:
            snapshot: the images. If it has a pose, the cloud is placed in the world by that.
            depth, confidence, disparity: (H, W) on main's pixels, as a `Fuser` or `match_stereo`
                gives them.
            camera: main as it was calibrated for this frame; by default the snapshot's.
        """
        rerun, log = self._rerun, self._stream.log
        images = {"main": snapshot.main, "wide": snapshot.wide}
        given = images | {"depth": depth, "disparity": disparity, "confidence": confidence}
        parts = {name: as_tensor(name, v, "cpu") for name, v in given.items() if v is not None}
        camera = camera or snapshot.rig.main
        has_cloud = bool(camera) and {"main", "depth"} <= parts.keys()
        if self._count == 0:
            self._connect(list(parts), has_cloud)
        self._stream.set_time("frame", sequence=self._count)
        self._count += 1
        if snapshot.time_ns is not None:
            self._stream.set_time("time", duration=np.timedelta64(snapshot.time_ns, "ns"))

        for name in given:
            if name not in parts:  # or else the last frame's would stay on show
                log(name, rerun.Clear(recursive=False))
            elif name in images:
                parts[name] = as_image(name, parts[name])
                pixels = _subsampled(parts[name], _MAX_IMAGE_PIXELS).numpy()
                log(name, rerun.Image(pixels).compress(_JPEG_QUALITY))
            elif name == "confidence":
                levels = 255 * _subsampled(parts[name], _MAX_IMAGE_PIXELS).clamp(0, 1)
                log(name, rerun.Image(levels.byte().numpy()))
            else:
                values = _subsampled(parts[name], _MAX_IMAGE_PIXELS).float().nan_to_num(0, 0, 0)
                log(name, rerun.DepthImage(values.numpy(), meter=1.0))
        if camera and has_cloud:
            self._show_cloud(camera, parts, snapshot)

    def _connect(self, panels: list[str], has_cloud: bool) -> None:
        """Opens the window or the file. Until there is a frame, an earlier recording is kept."""
        from rerun import blueprint

        sinks: list[Any] = []
        if self._path:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.touch()  # Rerun's own error would not be an OSError
            sinks.append(self._rerun.FileSink(self._path))
        if self._live:
            self._stream.spawn(connect=False, hide_welcome_screen=True)
            sinks.append(self._rerun.GrpcSink())
        grid = blueprint.Grid(*(blueprint.Spatial2DView(origin=p, name=p) for p in panels))
        cloud = [blueprint.Spatial3DView(origin="world", name="cloud")] * has_cloud
        self._stream.set_sinks(*sinks, default_blueprint=blueprint.Horizontal(*cloud, grid))

    def _show_cloud(self, camera: Camera, parts: dict[str, Tensor], snapshot: Snapshot) -> None:
        rerun, log = self._rerun, self._stream.log
        camera.check_shape("depth", parts["depth"].shape)
        small = {name: _subsampled(part, _MAX_POINTS) for name, part in parts.items()}
        rays = camera.unproject(_subsampled(pixel_grid(*camera.size[::-1], "cpu"), _MAX_POINTS))
        points = rays * (small["depth"] / rays[..., 2])[..., None]
        kept = points.isfinite().all(-1)
        if "confidence" in small:
            kept &= small["confidence"] > 0
        colours = small["main"].expand(-1, -1, 3)[kept].numpy()
        if (pose := snapshot.pose) is None:
            log("world", rerun.ViewCoordinates.RDF, static=True)
        else:
            log("world/main", rerun.Transform3D(translation=pose[:3, 3], mat3x3=pose[:3, :3]))
        log("world/main/cloud", rerun.Points3D(points[kept].numpy(), colors=colours))
        lens = rerun.Pinhole(image_from_camera=camera.K, resolution=camera.size)
        log("world/main/camera", lens)


def _subsampled(values: Tensor, max_pixels: int) -> Tensor:
    step = math.ceil(math.sqrt(values.shape[0] * values.shape[1] / max_pixels))
    return values[::step, ::step].contiguous()
