"""`ffx export`: writes a stereo model, or a rig's whole path, as ONNX."""

from pathlib import Path
from typing import Annotated

import typer

from ffx.cli import common


def export(
    out: Annotated[Path, typer.Option("--out", "-o", help="The .onnx file to write.")],
    size: Annotated[
        str | None, typer.Option(help="The images' size, as WIDTHxHEIGHT. The default is 640x480.")
    ] = None,
    disparities: Annotated[
        tuple[int, int] | None,
        typer.Option(
            metavar="MIN MAX",
            help="The disparities that are searched, in pixels. By default they run from 0 to a "
            "fifth of the width, and at least to 127.",
        ),
    ] = None,
    rig: Annotated[
        Path | None,
        typer.Option(
            help="A rig whose main camera does not float. The graph then takes its images and "
            "ToF depth, and gives depth."
        ),
    ] = None,
    depths: Annotated[
        tuple[float, float] | None,
        typer.Option(
            metavar="NEAR FAR",
            help="With --rig, the depths to find, in metres. The default is 0.5 10.",
        ),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(help="The model to export: planar (the default), lite, sgm or raft."),
    ] = None,
    weights: common.WeightsOption = None,
    iters: common.ItersOption = None,
    as_json: common.JsonOption = False,
) -> None:
    """Write a model as ONNX, for rectified pairs of one size or for a whole rig."""
    from ffx.export import export_onnx, export_rig
    from ffx.geometry import Rig
    from ffx.models import load_model

    if rig and (size or disparities):
        raise ValueError("--rig gives the size, and takes --depths in place of --disparities")
    if depths and not rig:
        raise ValueError("--depths needs --rig; for a rectified pair, give --disparities")
    sides = common.parse_size(size or "640x480")
    common.refuse_replacing([out], [weights, rig])
    matcher = load_model(model, weights, iters)
    if rig:
        difference = export_rig(matcher, out, Rig.load(rig), *[depths] if depths else [])
    else:
        difference = export_onnx(matcher, out, sides, disparities)
    if as_json:
        common.print_json({"file": str(out), "mean_difference": difference})
    else:
        amount = f"{difference:.1g} {'m' if rig else 'px'}"
        common.print_text(f"Wrote {out}; onnxruntime is within a mean of {amount} of ffx")
