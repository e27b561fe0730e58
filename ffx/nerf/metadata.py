"""A run's folder: the names of its files, and run.json, which is settled before the fit starts."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ffx.core.files import check_keys, check_version, naming, read_json, write_json
from ffx.geometry import Camera
from ffx.geometry.rig import camera_from_dict, camera_to_dict
from ffx.nerf.scene_bounds import SceneBounds

FORMAT_VERSION = 1
METADATA_FILE, METRICS_FILE = "run.json", "metrics.json"
CHECKPOINT_FILE, SPARSE_POINTS_FILE = "field.safetensors", "ties.safetensors"
OBSERVED_POINTS_FILE = "observed.safetensors"
#: The model that the safetensors files name in their own metadata.
MODEL_NAME = "nerf"

#: Each attribute's key in run.json.
_KEYS = {
    "source": "source",
    "views": "views",
    "bounds": "space",
    "scale": "scale",
    "reprojection_errors": "tie_errors",
    "transparent": "transparent",
    "resolutions": "resolutions",
    "widths": "widths",
}


@dataclass(frozen=True, eq=False)
class View:
    """A photo of the capture, with its refined camera. run.json uses these fields' names as keys.

    Attributes:
        fitted: false if it was held out of the fit.
        path: where the photo was.
        in_snapshot: whether it is a snapshot's main image.
    """

    name: str
    camera: Camera
    fitted: bool
    path: str
    in_snapshot: bool


@dataclass(frozen=True, eq=False)
class RunMetadata:
    """The content of run.json.

    Attributes:
        source: fingerprints of the photos and poses that the run was made from, and its options.
        views: every photo that could be used, whether it is fitted or held out.
        bounds: where the scene lies.
        scale: the scene's units per unit of the given poses. Measured depth makes them metres.
        reprojection_errors: the feature tracks' median in pixels, with the given poses and with the
            refined ones.
        transparent: whether the photos have transparent parts, which are empty space.
        resolutions, widths: the hash levels' resolutions, and the widths of the MLP's layers.
    """

    source: dict[str, Any]
    views: list[View]
    bounds: SceneBounds
    scale: float
    reprojection_errors: list[float | None]
    transparent: bool
    resolutions: list[int]
    widths: list[int]

    def save(self, run: Path) -> None:
        """Writes run.json in that folder."""
        views = [vars(view) | {"camera": camera_to_dict(view.camera)} for view in self.views]
        values = vars(self) | {"views": views, "bounds": self.bounds.to_dict()}
        data = {key: values[name] for name, key in _KEYS.items()}
        write_json(run / METADATA_FILE, {"version": FORMAT_VERSION} | data)

    @classmethod
    def load(cls, run: Path) -> "RunMetadata":
        """Reads and checks run.json in that folder."""
        path = run / METADATA_FILE
        if not path.exists():
            raise FileNotFoundError(f"{run}: not a run of `ffx nerf fit`; it has no {path.name}")
        data = read_json(path)
        with naming(path):
            check_version(data, "runs", FORMAT_VERSION)
            check_keys(data, ["version", *_KEYS.values()], [])
            values = {name: data[key] for name, key in _KEYS.items()}
            try:
                values["views"] = [_read_view(entry) for entry in values["views"]]
                values["bounds"] = SceneBounds.from_dict(values["bounds"])
            except (TypeError, KeyError, AttributeError) as error:
                raise ValueError(f"damaged ({error!r})") from None
        return cls(**values)


def _read_view(entry: dict[str, Any]) -> View:
    values: dict[str, Any] = entry | {"camera": camera_from_dict(entry["camera"])}
    view = View(**values)
    # Renderings and labels are named after their view, and must not land outside their folder.
    if Path(view.name).name != view.name or view.name in ("", ".", "..", "..."):
        raise ValueError("a view's name must be a plain file name")
    return view
