"""A rig, and its file: rig.json."""

import json
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from ffx.files import PathLike, check_keys, naming, read_bytes, replacing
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
        data = read_bytes(path, _LARGEST_FILE)
        with naming(path):
            try:
                return cls.from_dict(json.loads(data))
            except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
                raise ValueError(f"not valid JSON: {error}") from None

    def save(self, path: PathLike) -> None:
        with replacing(Path(path)) as file:
            file.write(json.dumps(self.to_dict(), indent=1).encode() + b"\n")

    @classmethod
    def from_dict(cls, data: Any) -> "Rig":
        if isinstance(data, dict) and data.get("version", FORMAT_VERSION) != FORMAT_VERSION:
            raise ValueError(
                f"this ffx reads rigs of version {FORMAT_VERSION}, got {data['version']!r}"
            )
        check_keys(data, required=["version", "cameras"], optional=["tof"])
        with naming("cameras"):
            check_keys(data["cameras"], required=[], optional=list(CAMERA_NAMES))
        parts = {}
        for name, entry in data["cameras"].items():
            with naming(f"cameras.{name}"):
                required = ["size", "model", "K", "distortion", "camera_from_rig"]
                check_keys(entry, required, optional=["floating"])
                parts[name] = Camera(**entry)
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
            "cameras": {name: _entry(camera) for name, camera in cameras.items() if camera},
        }
        return data | ({"tof": _entry(self.tof_sensor)} if self.tof_sensor else {})


def _entry(part: Camera | TofSensor) -> dict[str, Any]:
    return {field.name: np.asarray(getattr(part, field.name)).tolist() for field in fields(part)}
