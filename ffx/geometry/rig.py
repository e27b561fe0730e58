"""A rig, and its file: rig.json."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from ffx.files import PathLike, check_keys, check_version, naming, read_json, write_json
from ffx.geometry.camera import Camera
from ffx.geometry.tof_sensor import TofSensor

FORMAT_VERSION = 1
CAMERA_NAMES = ("main", "wide", "tof")
_LARGEST_FILE = 2**20


@dataclass(frozen=True, eq=False)
class Rig:
    """The cameras that a device has, and how its ToF camera makes raw samples, if it gives any."""

    main: Camera | None = None
    wide: Camera | None = None
    tof: Camera | None = None
    tof_sensor: TofSensor | None = None

    def camera(self, name: str) -> Camera:
        """The named camera, which the rig must have."""
        camera: Camera | None = getattr(self, name)
        if camera is None:
            raise ValueError(f"the rig has no {name!r} camera")
        return camera

    @classmethod
    def load(cls, path: PathLike) -> "Rig":
        data = read_json(path, _LARGEST_FILE)
        with naming(path):
            return cls.from_dict(data)

    def save(self, path: PathLike) -> None:
        write_json(path, self.to_dict())

    @classmethod
    def from_dict(cls, data: Any) -> "Rig":
        check_version(data, "rigs", FORMAT_VERSION)
        check_keys(data, required=["version", "cameras"], optional=["tof"])
        with naming("cameras"):
            check_keys(data["cameras"], required=[], optional=list(CAMERA_NAMES))
        parts = {}
        for name, entry in data["cameras"].items():
            with naming(f"cameras.{name}"):
                parts[name] = camera_from_entry(entry)
        if data.get("tof") is None:
            return cls(**parts, tof_sensor=None)
        with naming("tof"):
            required = ["frequencies_hz", "phase_steps_rad"]
            check_keys(data["tof"], required, optional=["phase_offsets_rad", "saturation"])
            return cls(**parts, tof_sensor=TofSensor(**data["tof"]))

    def to_dict(self) -> dict[str, Any]:
        cameras = {name: getattr(self, name) for name in CAMERA_NAMES}
        data = {
            "version": FORMAT_VERSION,
            "cameras": {name: entry_of(camera) for name, camera in cameras.items() if camera},
        }
        return data | ({"tof": entry_of(self.tof_sensor)} if self.tof_sensor else {})


def camera_from_entry(entry: Any) -> Camera:
    check_keys(entry, ["size", "model", "K", "distortion", "camera_from_rig"], ["floating"])
    return Camera(**entry)


def entry_of(part: Camera | TofSensor) -> dict[str, Any]:
    return {field.name: np.asarray(getattr(part, field.name)).tolist() for field in fields(part)}
