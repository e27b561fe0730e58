"""A RealSense's calibration, in three forms.

They are what `rs-enumerate-devices -c` prints, the JSON that the Viewer's calibration window
saves, and JSON of the SDK's own `rs2_intrinsics` and `rs2_extrinsics`. The first two are turned
into the third.
"""

import re
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ffx.core.files import naming
from ffx.geometry.camera import Camera, pinhole
from ffx.geometry.formats import other_lenses
from ffx.geometry.formats.document import Document
from ffx.geometry.formats.reading import (
    Calibration,
    Format,
    Request,
    Size,
    checked_transform,
    choose_mode,
    make_camera,
    rigid_from_matrix,
)
from ffx.geometry.numbers import Matrix

#: In the order of `rs2_distortion`.
_MODELS = (
    "none",
    "modifiedbrownconrady",
    "inversebrownconrady",
    "ftheta",
    "brownconrady",
    "kannalabrandt4",
)
#: The names of the streams that make a stereo pair, left first.
_STEREO_PAIRS = (
    ("infrared1", "infrared2"),
    ("infra1", "infra2"),
    ("fisheye1", "fisheye2"),
    ("left", "right"),
)
_NUMBER = r"-?\d+(?:\.\d*)?(?:e[-+]\d\d)?"


def parse_printout(text: str, path: Path) -> Document | None:
    """The output of `rs-enumerate-devices -c`, or None for other text."""
    if 'Intrinsic of "' not in text:
        return None
    if text.count("Device info") > 1:
        raise ValueError(f"{path}: lists several devices; keep the part about one of them")
    entries: dict[str, Any] = defaultdict(list)
    for block in re.split(r'(?=(?:Motion )?Intrinsic of "|Extrinsic from ")', text):
        title, _, body = block.partition("\n")
        names = [name.lower().replace(" ", "") for name in re.findall(r'"([^"]*)"', title)]
        fields = {
            key: value.strip() for key, value in re.findall(r"^(\w+):(.*)", body, re.MULTILINE)
        }
        # Infrared in Y16 alone is the unrectified stream, which the extrinsics do not describe.
        is_raw = re.search(r"\s\{?Y16\}?\s*$", title) and names[0].startswith("infrared")
        if title.startswith("Intrinsic of") and names and "PPX" in fields and not is_raw:
            entries[names[0]].append(fields)
        elif title.startswith("Extrinsic from") and len(names) == 2 and "Translation" in body:
            rows, _, rest = body.partition("Translation Vector:")
            # It prints the matrix by rows, though the SDK holds it by columns.
            rotation = re.findall(_NUMBER, rows)
            entries["_to_".join(names)] = {
                "rotation": rotation[0::3] + rotation[1::3] + rotation[2::3],
                "translation": rest.partition("\n")[0],
            }
    if not _streams(document := Document(dict(entries), str(path))):
        raise ValueError(f"{path}: has no camera's intrinsics; save all of rs-enumerate-devices -c")
    return document


def _from_viewer(file: Document) -> Document:
    """Converts the Viewer's file: the rectified infrared pair, with a baseline in millimetres."""
    numbers = [m[1] for key in file.entries if (m := re.fullmatch(r"rectified\.(\d+)\.fx", key))]
    keys = ("width", "height", "fx", "fy", "ppx", "ppy")
    modes = [{key: file.number(f"rectified.{number}.{key}") for key in keys} for number in numbers]
    # The table has unused rows.
    modes = [mode for mode in modes if mode["width"] and mode["fx"]]
    no_rotation = {"rotation": np.eye(3).ravel().tolist()}
    to_right = no_rotation | {"translation": [-abs(file.number("baseline")) / 1000, 0, 0]}
    links = {
        "infrared1_to_infrared2": to_right,
        "depth_to_infrared2": to_right,
        "depth_to_infrared1": no_rotation | {"translation": [0, 0, 0]},
    }
    return Document(dict.fromkeys(("infrared1", "infrared2", "depth"), modes) | links, file.place)


def _is_viewer_file(file: Document) -> bool:
    return any(re.fullmatch(r"rectified\.\d+\.fx", key) for key in file.entries)


def _streams(file: Document) -> dict[str, list[Document]]:
    """Each stream's intrinsics, one for each of its resolutions."""
    if file.find("ppx"):
        return {file.place: [file]}
    streams = {}
    for key, value in file.entries.items():
        entries = value if isinstance(value, list) else [value]
        modes = [Document(e, f"{file.place}: {key}") for e in entries if isinstance(e, dict)]
        modes = [
            mode.child("intrinsics") if isinstance(mode.entries.get("intrinsics"), dict) else mode
            for mode in modes
        ]
        if modes := [mode for mode in modes if mode.find("ppx")]:
            streams[key.removesuffix("_intrinsics")] = modes
    return streams


def _read(documents: list[Document], request: Request) -> Calibration:
    (file,) = documents
    file = _from_viewer(file) if _is_viewer_file(file) else file
    streams = _streams(file)

    def camera(name: str, image_size: Size | None) -> Camera:
        modes = {(int(m.number("width")), int(m.number("height"))): m for m in streams[name][::-1]}
        with naming(file.place):
            size = choose_mode(modes, image_size, f"the stream {name}")
        return stream_camera(modes[size], size)

    def pose(name: str, origin: str) -> Matrix:
        if (direct := _extrinsics(file, origin, name)) is not None:
            return direct
        for third in streams:
            first, second = _extrinsics(file, origin, third), _extrinsics(file, third, name)
            if first is not None and second is not None:
                return second @ first
        raise ValueError(
            f"{file.place}: has no extrinsics from {origin} to {name} ({origin}_to_{name})"
        )

    pair = next((pair for pair in _STEREO_PAIRS if set(pair) <= streams.keys()), None)
    roles = dict(zip(("main", "wide"), pair, strict=True)) if pair else {}
    has_depth = "tof" in request.shapes or not pair
    if has_depth and "depth" in streams:
        if "color" in streams and "wide" not in request.shapes:
            roles = {"main": "color"}
        roles["tof"] = "depth"
    return Calibration(streams, camera, pose, roles)


def _extrinsics(file: Document, source: str, target: str) -> Matrix | None:
    """The 4×4 transform `target_from_source`, if the file has that or its inverse."""
    for first, second in ((source, target), (target, source)):
        stem = f"{first}_to_{second}"
        if key := file.find(stem, f"{stem}_extrinsics", f"extrinsics_{stem}"):
            link = file.child(key)
            rotation = link.numbers("rotation", shape=(3, 3)).T
            written = link.entries[link.key("rotation")]
            if isinstance(written, list) and len(written) != 9:
                raise ValueError(f"{link.place}: rotation must be the SDK's flat list, by columns")
            translation = link.numbers("translation", shape=(3,))
            transform = checked_transform(
                link, "rotation", rigid_from_matrix(rotation, translation)
            )
            return transform if first == source else np.linalg.inv(transform)
    return None


def stream_camera(entry: Document, size: Size) -> Camera:
    """The camera of one `rs2_intrinsics`, at the origin."""
    intrinsics = pinhole(*(entry.number(key) for key in ("fx", "fy", "ppx", "ppy")))
    ideal = make_camera(entry, size, intrinsics)
    if not entry.find("coeffs", "model", "distortion"):
        return ideal
    terms = entry.numbers("coeffs", shape=(5,))
    stated = entry.text("model", "distortion", "distortion_model")
    model = re.sub(r"^(rs2_)?distortion|[^a-z\d]", "", stated)
    model = {str(number): name for number, name in enumerate(_MODELS)}.get(model, model)
    if model not in _MODELS:
        raise ValueError(f"{entry.place}: {stated!r} is not one of the SDK's distortion models")
    if model == "kannalabrandt4":
        return make_camera(entry, size, intrinsics, distortion=terms[:4], model="fisheye")
    if model == "ftheta":
        with naming(entry.place):
            return other_lenses.fit(ideal, partial(other_lenses.field_of_view, terms[0]))
    # Despite its name, the SDK projects with the inverse model as with the modified one. Both
    # differ from OpenCV's only in products of radial and tangential terms: hundredths of a pixel.
    return ideal if model == "none" else make_camera(entry, size, intrinsics, distortion=terms)


FORMAT = Format(
    "RealSense", (), _read, claims=lambda file: _is_viewer_file(file) or bool(_streams(file))
)
