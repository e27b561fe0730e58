"""Loose images and the calibration files that describe them, as a snapshot."""

from pathlib import Path

from torch import Tensor

from ffx import io
from ffx.files import naming
from ffx.geometry import Rig


def load_calibrated(
    files: list[Path],
    main: Path | None,
    wide: Path | None,
    tof: Path | None,
    choices: list[str] | None,
    unit: str | None,
    lens: str | None,
    rectified: bool,
) -> io.Snapshot:
    paths = {role: path for role, path in (("main", main), ("wide", wide)) if path}
    images = {role: io.read_image(path) for role, path in paths.items()}
    shapes = {role: tuple(image.shape) for role, image in images.items()}
    if tof and not io.is_headerless(tof):
        data = io.read_tof(tof)
        shapes["tof"] = tuple((data.depth if isinstance(data, io.TofDepth) else data).shape[-2:])
    cameras = dict(map(_choice, choices or ()))
    rig = Rig.load(
        *files, shapes=shapes, cameras=cameras, unit=unit, lens=lens, rectified=rectified
    )

    def fitted(role: str) -> Tensor | None:
        if role not in paths:
            return None
        with naming(paths[role]):
            camera, image = rig.camera(role), images[role]
            fits = image.shape[:2] == camera.size[::-1]
            return camera.image(
                "the image", image if fits else io.read_image(paths[role], camera.size)
            )

    measured = io.read_tof(tof, rig.camera("tof").size) if tof else None
    return io.Snapshot(rig, fitted("main"), fitted("wide"), measured)


def _choice(text: str) -> tuple[str, str]:
    role, equals, name = text.partition("=")
    if not equals:
        raise ValueError(f"--camera takes ROLE=NAME, such as main=cam0; got {text!r}")
    return role, name
