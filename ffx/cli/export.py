"""`ffx export`: writes a stereo model as ONNX."""

from pathlib import Path
from typing import Annotated

import typer

from ffx.cli import common


def export(
    out: Annotated[Path, typer.Option("--out", "-o", help="The .onnx file to write.")],
    size: Annotated[str, typer.Option(help="The images' size, as WIDTHxHEIGHT.")] = "640x480",
    disparities: Annotated[
        tuple[int, int] | None,
        typer.Option(
            metavar="MIN MAX",
            help="The disparities that are searched, in pixels. By default they run from 0 to a "
            "fifth of the width, and at least to 127.",
        ),
    ] = None,
    model: Annotated[str, typer.Option(help="The model to export: lite, planar or raft.")] = "lite",
    weights: common.WeightsOption = None,
    iters: common.ItersOption = None,
    as_json: common.JsonOption = False,
) -> None:
    """Write a model as ONNX, for rectified pairs of one size."""
    from ffx.export import export_onnx
    from ffx.models import load_model

    sides = common.parse_size(size)
    common.refuse_replacing([out], [weights])
    matcher = load_model(model, weights, iters)
    difference = export_onnx(matcher, out, sides, disparities)
    if as_json:
        common.print_json({"file": str(out), "mean_difference": difference})
    else:
        common.print_text(
            f"Wrote {out}; onnxruntime is within a mean of {difference:.1g} px of ffx"
        )
