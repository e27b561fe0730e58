from pathlib import Path
from typing import Annotated

import typer

from ffx.cli import common


def stereo(
    left: Annotated[Path, typer.Argument(metavar="LEFT", help="The image that gets depth.")],
    right: Annotated[Path, typer.Argument(metavar="RIGHT", help="The other image.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="Disparity, as .npy, .pfm or .png.")],
    calib: Annotated[
        Path | None,
        typer.Option(help="A rig.json with LEFT as main and RIGHT as wide. Adds <stem>.depth.npy."),
    ] = None,
    confidence: Annotated[
        bool, typer.Option("--confidence", help="Also write <stem>.confidence.npy.")
    ] = False,
    model: common.ModelOption = None,
    weights: common.WeightsOption = None,
    iters: common.ItersOption = None,
    upsample: common.UpsampleOption = False,
    device: common.DeviceOption = "cpu",
    as_json: common.JsonOption = False,
) -> None:
    """Match two images. Without --calib they must be rectified."""
    from ffx import Fuser, Rig, io, match_stereo
    from ffx.cli.results import describe
    from ffx.io.maps import check_disparity_suffix
    from ffx.models import load_model
    from ffx.stereo import disparity_of

    check_disparity_suffix(out)
    if out.exists() and any(path.exists() and out.samefile(path) for path in (left, right)):
        raise ValueError(f"{out} is one of the inputs; choose another file for the result")

    matcher = load_model(model, weights, iters, upsample)
    if calib is None:
        images = io.read_image(left), io.read_image(right)
        disparity, certainty = match_stereo(*images, model=matcher, device=device)
        report: common.Report = {}
        summary = "matched"
    else:
        rig = Rig.load(calib)
        images = (
            io.read_image(left, rig.camera("main").size),
            io.read_image(right, rig.camera("wide").size),
        )
        result = Fuser(rig, device, matcher)(*images)
        io.write_npy(out.with_suffix(".depth.npy"), result.depth)
        disparity, certainty = disparity_of(result.depth, result.rig), result.confidence
        report, summary = describe(result)

    io.write_disparity(out, disparity)
    if confidence:
        io.write_npy(out.with_suffix(".confidence.npy"), certainty)
    median = float(disparity.nanmedian())
    if as_json:
        common.print_json({"median_disparity": median, **report})
    else:
        common.say(f"{out}: {summary}; median disparity {median:.1f} px")
