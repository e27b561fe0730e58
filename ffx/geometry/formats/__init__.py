"""Calibration files as other tools write them."""

from ffx.geometry.formats import azure_kinect, data_sets, opencv, robotics
from ffx.geometry.formats.document import Document
from ffx.geometry.formats.reading import Format, Listed, Request, Shape, parse_unit

__all__ = ["Document", "Listed", "Request", "Shape", "list_cameras", "parse_unit"]

#: The first that claims a file reads it.
_FORMATS = (
    azure_kinect.FORMAT,
    data_sets.MIDDLEBURY,
    data_sets.KITTI,
    robotics.KALIBR,
    robotics.EUROC,
    robotics.ROS,
    opencv.FORMAT,
)


def list_cameras(documents: list[Document], request: Request) -> dict[str, Listed]:
    """The cameras, by name, of the files that make up one calibration."""
    kind, *others = (_format_of(document) for document in documents)
    for document, other in zip(documents[1:], others, strict=True):
        if other is not kind or not kind.in_parts:
            raise ValueError(
                f"{documents[0].place} ({kind.name}) and {document.place} ({other.name}) are "
                "separate calibrations; make a rig.json of one, and add the other to that"
            )
    if request.unit and kind is not opencv.FORMAT:
        raise ValueError(f"{documents[0].place}: {kind.name} files have a fixed unit; give none")
    if request.lens and kind is not opencv.FORMAT:
        raise ValueError(f"{documents[0].place}: {kind.name} files name their lens; give none")
    return kind.read(documents, request)


def _format_of(document: Document) -> Format:
    for kind in _FORMATS:
        if document.find(*kind.telltales):
            return kind
    document.refuse_misspelling(*(key for kind in _FORMATS for key in kind.telltales))
    raise ValueError(
        f"{document.place}: not a calibration that ffx knows; it reads rig.json, "
        f"{', '.join(kind.name for kind in _FORMATS)}"
    )
