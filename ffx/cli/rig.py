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
        typer.Argument(metavar="FILE...", help="One calibration's files, a rig.json, or both."),
    ],
    out: Annotated[Path, typer.Option("--out", "-o", help="The rig.json to write.")],
    main: Annotated[Path | None, typer.Option(help="An image from the main camera.")] = None,
    wide: Annotated[Path | None, typer.Option(help="One from the wide camera.")] = None,
    tof: Annotated[
        Path | None, typer.Option(help="ToF samples, phasors, depth, or DEPTH16 as .bin.")
    ] = None,
    camera: common.CameraOption = None,
    unit: common.UnitOption = None,
    lens: common.LensOption = None,
    rectified: common.RectifiedOption = False,
    floating: Annotated[
        bool, typer.Option("--floating", help="Main's lens moves: calibrate it on every frame.")
    ] = False,
    snapshot: Annotated[
        bool, typer.Option("--snapshot", help="Put the images beside rig.json, for `ffx fuse`.")
    ] = False,
    as_json: common.JsonOption = False,
) -> None:
    """Convert and combine calibrations into a rig.json. With images, draw a check of it."""
    from ffx import io
    from ffx.cli.calibrated import load_calibrated
    from ffx.rig_check import check_rig

    if snapshot and out.name != "rig.json":
        raise ValueError(f"{out}: a snapshot's rig must be named rig.json")
    picture = out.with_suffix(".check.png")
    written = [out, picture, *(io.Snapshot.files(out.parent) if snapshot else ())]
    common.refuse_replacing(written, [*files, main, wide, tof])
    loaded = load_calibrated(files, main, wide, tof, camera, unit, lens, rectified)
    if floating:
        loose = replace(loaded.rig.camera("main"), floating=True)
        loaded = replace(loaded, rig=replace(loaded.rig, main=loose))
    if snapshot:
        # A snapshot's rig lists only the cameras whose data it has.
        absent = {role: None for role in ("main", "wide", "tof") if getattr(loaded, role) is None}
        loaded = replace(loaded, rig=replace(loaded.rig, **absent))
    check = check_rig(loaded) if main and (wide or tof) else None

    if snapshot:
        loaded.save(out.parent)
    else:
        loaded.rig.save(out)
    report = _described(loaded.rig)
    lines = [f"{name}: {_summary(entry)}" for name, entry in report.items()]
    if check:
        io.write_image(picture, check.picture)
        report |= {"vertical_disparity": check.vertical_disparity, "check": str(picture)}
        lines += [common.describe_rows(check.vertical_disparity)] if wide else []
    if as_json:
        common.print_json(report)
    else:
        common.say("\n".join([*lines, f"Wrote {out}" + (f" and {picture}" if check else "")]))


def _described(rig: "Rig") -> common.Report:
    cameras = {name: getattr(rig, name) for name in ("main", "wide", "tof")}
    return {
        name: {"size": c.size, "model": c.model, "focal": c.focal, "position": c.position.tolist()}
        for name, c in cameras.items()
        if c
    }


def _summary(entry: common.Report) -> str:
    place = ", ".join(f"{round(axis, 4) + 0:.4f}" for axis in entry["position"])
    return (
        "{size[0]}×{size[1]}, {model}, focal length {focal:.1f} px".format_map(entry)
        + f", at ({place}) m"
    )
