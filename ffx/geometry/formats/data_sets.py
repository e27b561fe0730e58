"""KITTI's and Middlebury's calibration files. ETH3D's two-view files are Middlebury's."""

import numpy as np

from ffx.geometry.formats.document import Document
from ffx.geometry.formats.reading import Format, Listed, Request, from_projection, listed, rigid


def _read_middlebury(documents: list[Document], _: Request) -> dict[str, Listed]:
    """`doffs` is the difference of the two principal points, so the matrices already hold it."""
    (file,) = documents
    size, baseline = [file.number("width"), file.number("height")], file.number("baseline") / 1000
    return {
        name: listed(
            file,
            size,
            file.numbers(name, shape=(3, 3)),
            camera_from_rig=rigid(np.eye(3), np.array([-index * baseline, 0, 0])),
        )
        for index, name in enumerate(("cam0", "cam1"))
    }


def _read_kitti(documents: list[Document], request: Request) -> dict[str, Listed]:
    """Cameras 00 and 01 are grey, and 02 and 03 colour. Images are rectified unless raw in size."""
    (file,) = documents
    shape = request.shapes.get("main")
    is_grey = shape is not None and tuple(shape[2:]) in ((), (1,))
    roles = dict(zip(("00", "01") if is_grey else ("02", "03"), ("main", "wide"), strict=True))
    cameras = {}
    for name in ("00", "01", "02", "03"):
        if file.find("P0", "P2"):
            camera = from_projection(file, None, file.numbers(f"P{name[1]}", shape=(3, 4)))
        elif shape and not request.rectified and [*file.numbers(f"S_{name}")] == [*shape[1::-1]]:
            rotation = file.numbers(f"R_{name}", shape=(3, 3))
            camera = listed(
                file,
                file.numbers(f"S_{name}"),
                file.numbers(f"K_{name}", shape=(3, 3)),
                distortion=file.numbers(f"D_{name}"),
                camera_from_rig=rigid(rotation, file.numbers(f"T_{name}", shape=(3,))),
            )
        else:
            projection = file.numbers(f"P_rect_{name}", shape=(3, 4))
            camera = from_projection(file, file.numbers(f"S_rect_{name}"), projection)
        cameras[name] = camera._replace(role=roles.get(name))
    return cameras


MIDDLEBURY = Format("Middlebury", ("doffs", "ndisp"), _read_middlebury)
KITTI = Format("KITTI", ("P_rect_00", "P_rect_02", "K_00", "P0", "P3"), _read_kitti)
