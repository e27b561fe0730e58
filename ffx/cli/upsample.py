"""`ffx upsample`: from a photo and its low-resolution depth to full-resolution depth."""

from pathlib import Path
from typing import Annotated

import typer

from ffx.cli import common, viewing


def upsample(
    photo: Annotated[Path, typer.Argument(metavar="PHOTO", help="The photo that gets depth.")],
    depth: Annotated[
        Path, typer.Argument(metavar="DEPTH", help="Its depth: .png, .tif, .npy, .bin or .raw.")
    ],
    out: Annotated[Path, typer.Option("--out", "-o", help="Results go to OUT/<photo's stem>/.")],
    confidence: Annotated[
        Path | None, typer.Option(help="The depth's confidence map, such as ARKit's.")
    ] = None,
    unit: Annotated[
        str | None, typer.Option(help="The depth's unit: mm, cm, m, or a length in metres.")
    ] = None,
    focal: Annotated[
        float | None,
        typer.Option(help="The focal length in the photo's pixels; by default, from EXIF."),
    ] = None,
    aspect: Annotated[
        str | None,
        typer.Option(
            help="If the aspect ratios differ: crop, if one is cut from the other's view, or "
            "stretch, if both show the same view."
        ),
    ] = None,
    depth_size: Annotated[
        tuple[int, int] | None,
        typer.Option(metavar="WIDTH HEIGHT", help="The size of a .bin or .raw depth file."),
    ] = None,
    depth_orientation: Annotated[
        int | None, typer.Option(help="The EXIF orientation, 1 to 8, that turns the depth upright.")
    ] = None,
    model: Annotated[
        str, typer.Option(help="planar, the network; or classical, for quicker filters.")
    ] = "planar",
    weights: common.WeightsOption = None,
    ply: common.PlyOption = False,
    png: common.PngOption = False,
    normals: viewing.NormalsOption = False,
    min_confidence: viewing.MinConfidenceOption = 0.0,
    view: viewing.ViewOption = False,
    save_view: viewing.SaveViewOption = None,
    device: common.DeviceOption = "cpu",
    as_json: common.JsonOption = False,
) -> None:
    """Upsample a low-resolution depth map to its photo.

    The depth must be registered to the photo: seen from the same viewpoint, as phones deliver it.
    Its edges are sharpened along the photo's.
    """
    from ffx import Rig, Snapshot, upsample_depth
    from ffx.cli.results import RESULT_FILES, write_depth
    from ffx.sequences import Outputs

    folder = out / photo.stem
    outputs = Outputs(png=png, ply=ply, normals=normals, min_confidence=min_confidence)
    common.refuse_replacing([folder / name for name in RESULT_FILES], [photo, depth, confidence])
    common.refuse_snapshot_folder(folder)
    with viewing.viewing(view, save_view, folder) as viewer:
        result = upsample_depth(
            photo,
            depth,
            confidence=confidence,
            unit=unit,
            focal=focal,
            aspect=aspect,  # type: ignore[arg-type]  # upsample_depth checks it
            depth_size=depth_size,
            depth_orientation=depth_orientation,
            model=model,
            weights=weights,
            device=device,
        )
        camera = result.camera
        if outputs.has_cloud and not camera:
            raise ValueError(
                f"--ply needs the focal length, and {photo} has none in EXIF that can be trusted; "
                "give it in pixels as --focal"
            )
        snapshot = Snapshot(Rig(camera), result.image)
        write_depth(folder, snapshot, result.depth, result.confidence, outputs, viewer)

    median, filled = float(result.depth.median()), float((result.confidence == 0).float().mean())
    report = {
        "photo": photo.stem,
        "median_depth": median,
        "filled_share": filled,
        "depth_orientation": result.depth_orientation,
        "focal": camera.focal if camera else None,
    }
    if as_json:
        common.print_json(report)
        return
    summary = f"{photo.stem}: median depth {median:.2f} m; {filled:.0%} of pixels filled in"
    if result.depth_orientation != 1:
        summary += f"; depth turned by EXIF orientation {result.depth_orientation}"
    if not camera:
        summary += "; no rig.json, as the focal length is unknown (--focal)"
    elif not focal:
        summary += f"; focal length {camera.focal:.0f} px from EXIF"
    common.print_text(summary)
