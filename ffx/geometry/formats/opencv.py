"""What `cv2.FileStorage` writes. It fixes no key names, so the usual ones are tried."""

import numpy as np

from ffx.geometry.camera import rigid_transform
from ffx.geometry.formats.document import Document
from ffx.geometry.formats.reading import Format, Listed, Request, from_projection, listed, rigid
from ffx.geometry.numbers import Matrix

_INTRINSICS = ("camera_matrix", "M", "K", "mtx", "intrinsics")
_DISTORTION = ("distortion_coefficients", "D", "dist_coeffs", "dist", "distortion")
_ROTATION = ("R", "rotation", "rotation_matrix")
_TRANSLATION = ("T", "translation", "translation_vector")
_SIDES = (("1", "left", "l"), ("2", "right", "r"))


def _sided(stems: tuple[str, ...], side: int) -> list[str]:
    marks = _SIDES[side]
    return [f"{s}{m}" for s in stems for m in marks] + [f"{marks[1]}_{s}" for s in stems]


def _read(documents: list[Document], request: Request) -> dict[str, Listed]:
    def holding(*names: str) -> Document:
        found = [document for document in documents if document.find(*names)]
        if len(found) > 1:
            raise ValueError(f"{found[0].place} and {found[1].place} both have {names[0]}")
        if not found:
            for document in documents:
                document.refuse_misspelling(*names)
            keys = ", ".join(repr(key) for document in documents for key in document.entries)
            raise ValueError(
                f"{documents[0].place}: the key {names[0]!r} is missing, and may be in another "
                f"file that must be given too; the keys are {keys[:200]}"
            )
        return found[0]

    def size_for(document: Document) -> Matrix | None:
        sizes = (_size(part) for part in (document, *documents))
        return next((size for size in sizes if size is not None), None)

    if request.rectified:
        projections = [(holding(key), key) for key in ("P1", "P2")]
        unit = _unit(projections[1][0], "P2", None, request)
        return {
            key[1]: from_projection(part, size_for(part), part.numbers(key, shape=(3, 4)), unit)
            for part, key in projections
        }

    lenses = [(d, [*_INTRINSICS], [*_DISTORTION]) for d in documents if d.find(*_INTRINSICS)]
    if not lenses:
        names = [(_sided(_INTRINSICS, side), _sided(_DISTORTION, side)) for side in (0, 1)]
        lenses = [(holding(f"M{n}", *keys[0]), *keys) for n, keys in enumerate(names, 1)]
    poses: list[Matrix] = [np.eye(4)]
    if len(lenses) > 2:
        raise ValueError(f"{lenses[2][0].place}: OpenCV's R and T place only two cameras")
    if len(lenses) == 2:
        poses.append(_pose(holding(*_ROTATION), holding(*_TRANSLATION), request))
    cameras = {}
    for number, ((part, intrinsics, terms), pose) in enumerate(zip(lenses, poses, strict=True), 1):
        distortion = part.numbers(*terms)
        cameras[str(number)] = listed(
            part,
            size_for(part),
            part.numbers(*intrinsics, shape=(3, 3)),
            distortion=distortion,
            model=_model(part, distortion, request),
            camera_from_rig=pose,
        )
    return cameras


def _size(document: Document) -> Matrix | None:
    if key := document.find("image_size", "size", "resolution"):
        return document.numbers(key, shape=(2,))
    if document.find("image_width", "width", "image_height", "height"):
        return np.array([document.number(f"image_{side}", side) for side in ("width", "height")])
    return None


def _pose(turning: Document, moving: Document, request: Request) -> Matrix:
    rotation = turning.numbers(*_ROTATION)
    if len(rotation) == 3:
        rotation = rigid_transform(rotation, np.zeros(3))[:3, :3]
    else:
        rotation = turning.numbers(*_ROTATION, shape=(3, 3))
    translation = moving.numbers(*_TRANSLATION, shape=(3,))
    return rigid(rotation, translation * _unit(moving, "T", translation, request))


def _unit(document: Document, key: str, translation: Matrix | None, request: Request) -> float:
    """OpenCV works in the unit of the calibration board, which may even be one square."""
    if request.unit:
        return request.unit
    length = "" if translation is None else f" is {np.linalg.norm(translation):.4g} long, but"
    raise ValueError(
        f"{document.place}: {key}{length} has no stated unit; give it as --unit (or unit=): "
        "mm, cm, m, or the side of one of the board's squares in metres"
    )


def _model(document: Document, distortion: Matrix, request: Request) -> str:
    if request.lens:
        return request.lens
    if document.find("fisheye_model"):
        return "fisheye" if document.number("fisheye_model") else "opencv"
    if len(distortion) == 4 and distortion.any():
        raise ValueError(
            f"{document.place}: four distortion terms may be k1 k2 p1 p2 or a fisheye's; "
            "say which with --lens (or lens=): opencv or fisheye"
        )
    return "opencv"


FORMAT = Format(
    "OpenCV",
    (*_INTRINSICS, *_sided(_INTRINSICS, 0), *_sided(_INTRINSICS, 1), *_ROTATION, *_TRANSLATION),
    _read,
    in_parts=True,
)
