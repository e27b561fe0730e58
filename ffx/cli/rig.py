"""`ffx rig`: converts calibrations into a rig.json."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ffx.cli import common

if TYPE_CHECKING:
    from ffx import Rig


def rig(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...", help="The files of another tool's calibration, a rig.json, or both."
        ),
    ],
    out: Annotated[Path, typer.Option("--out", "-o", help="The rig.json to write.")],
    main: Annotated[Path | None, typer.Option(help="An image from the main camera.")] = None,
    wide: Annotated[Path | None, typer.Option(help="An image from the wide camera.")] = None,
    tof: Annotated[
        Path | None,
        typer.Option(
            help="A ToF frame: a depth map, or raw samples or phasors. From raw data, ffx works "
            "out the sensor's conventions."
        ),
    ] = None,
    wall: Annotated[
        list[str] | None,
        typer.Option(
            metavar="METRES[=FILE]",
            help="The raw ToF frame, or that in FILE, shows a flat wall at this distance. It is "
            "used to calibrate the phase. Repeatable.",
        ),
    ] = None,
    depth_unit: Annotated[
        str | None,
        typer.Option(help="The unit of ToF depth maps: mm, cm, m, or a length in metres."),
    ] = None,
    radial: Annotated[
        bool, typer.Option("--radial", help="The ToF map holds distance along the ray, not z.")
    ] = False,
    camera: common.CameraOption = None,
    unit: common.UnitOption = None,
    lens: common.LensOption = None,
    rectified: common.RectifiedOption = False,
    resized: common.ResizedOption = False,
    floating: Annotated[
        bool, typer.Option("--floating", help="Main's lens moves: calibrate it on every frame.")
    ] = False,
    snapshot: Annotated[
        bool, typer.Option("--snapshot", help="Put the images beside rig.json, for `ffx fuse`.")
    ] = False,
    as_json: common.JsonOption = False,
) -> None:
    """Convert and combine calibrations into a rig.json.

    It reads the files of OpenCV, ROS, Kalibr, COLMAP, Android and several depth cameras. Given
    images too, it draws a picture that shows whether the calibration fits them.
    """
    from ffx import io
    from ffx.calibration.rig_picture import check_rig
    from ffx.cli import tof_sensor
    from ffx.cli.calibrated import load_calibrated

    if snapshot and out.name != "rig.json":
        raise ValueError(f"{out}: a snapshot's rig must be named rig.json")
    picture = out.with_suffix(".check.png")
    written = [out, picture, *(io.Snapshot.files(out.parent) if snapshot else ())]
    walls = [tof_sensor.parse_wall(text) for text in wall or ()]
    common.refuse_replacing(written, [*files, main, wide, tof, *(file for _, file in walls)])
    loaded = load_calibrated(files, main, wide, tof, camera, unit, lens, rectified, resized)
    if floating:
        floating_main = replace(loaded.rig.camera("main"), floating=True)
        loaded = replace(loaded, rig=replace(loaded.rig, main=floating_main))
    loaded = tof_sensor.with_depth_unit(loaded, depth_unit) if depth_unit else loaded
    loaded = tof_sensor.as_radial(loaded) if radial else loaded
    loaded, sensor = tof_sensor.with_fitted_sensor(loaded, walls, snapshot)
    if snapshot:
        # A snapshot's rig lists only the cameras whose data it has.
        absent = {role: None for role in ("main", "wide", "tof") if getattr(loaded, role) is None}
        loaded = replace(loaded, rig=replace(loaded.rig, **absent))
    check = check_rig(loaded) if main and (wide or tof) else None

    if snapshot:
        loaded.save(out.parent)
    else:
        loaded.rig.save(out)
    report = camera_reports(loaded.rig)
    lines = [f"{name}: {camera_summary(entry)}" for name, entry in report.items()]
    if sensor.found or sensor.unknown:
        report["tof_sensor"] = sensor._asdict()
        lines += [f"ToF sensor, found: {clause}" for clause in sensor.found]
        lines += [f"ToF sensor, could not tell: {clause}" for clause in sensor.unknown]
    if check:
        io.write_image(picture, check.picture)
        report |= {"vertical_disparity": check.vertical_disparity, "check": str(picture)}
        lines += [common.describe_rows(check.vertical_disparity)] if wide else []
    if as_json:
        common.print_json(report)
    else:
        common.print_text(
            "\n".join([*lines, f"Wrote {out}" + (f" and {picture}" if check else "")])
        )


def camera_reports(rig: "Rig") -> common.Report:
    cameras = {name: getattr(rig, name) for name in ("main", "wide", "tof")}
    return {
        name: {"size": c.size, "model": c.model, "focal": c.focal, "position": c.position.tolist()}
        for name, c in cameras.items()
        if c
    }


def camera_summary(entry: common.Report) -> str:
    # Adding zero turns a negative zero into a plain one.
    position = ", ".join(f"{round(axis, 4) + 0:.4f}" for axis in entry["position"])
    return (
        "{size[0]}×{size[1]}, {model}, focal length {focal:.1f} px".format_map(entry)
        + f", at ({position}) m"
    )
