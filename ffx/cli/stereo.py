"""`ffx stereo`: from images or videos to disparity, and with a calibration to depth."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ffx.cli import common, sequences, viewing

if TYPE_CHECKING:
    from ffx.io import Snapshot, Viewer
    from ffx.sequences import Outputs


def stereo(
    context: typer.Context,
    left: Annotated[
        Path,
        typer.Argument(
            metavar="LEFT",
            help="The image, folder of images or video that gets disparity. Without RIGHT: a "
            "side-by-side video or folder, or a recording that `ffx fuse` takes.",
        ),
    ],
    out: Annotated[
        Path,
        typer.Option(
            "--out",
            "-o",
            help="The disparity file to write: .npy, .pfm or .png. For a sequence, the folder.",
        ),
    ],
    right: Annotated[
        Path | None, typer.Argument(metavar="[RIGHT]", help="The other image, folder or video.")
    ] = None,
    calib: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE",
            help="A calibration file. Repeat it for several, LEFT's first. With it, depth in "
            "metres is also written, as <stem>.depth.npy.",
        ),
    ] = None,
    camera: common.CameraOption = None,
    unit: common.UnitOption = None,
    lens: common.LensOption = None,
    rectified: common.RectifiedOption = False,
    resized: common.ResizedOption = False,
    repair: common.RepairOption = True,
    confidence: Annotated[
        bool, typer.Option("--confidence", help="Also write <stem>.confidence.npy.")
    ] = False,
    min_confidence: viewing.MinConfidenceOption = 0.0,
    ply: Annotated[
        bool,
        typer.Option("--ply", help="With a calibration, also write a cloud, <stem>.cloud.ply."),
    ] = False,
    normals: viewing.NormalsOption = False,
    view: viewing.ViewOption = False,
    save_view: viewing.SaveViewOption = None,
    file_format: Annotated[
        str, typer.Option("--format", help="The type of a sequence's files: npy, pfm or png.")
    ] = "npy",
    temporal: sequences.TemporalOption = True,
    pair_by: sequences.PairByOption = "auto",
    topic: sequences.TopicOption = None,
    bag: sequences.BagOption = False,
    model: common.ModelOption = None,
    weights: common.WeightsOption = None,
    iters: common.ItersOption = None,
    upsample: common.UpsampleOption = False,
    convention: common.ConventionOption = None,
    device: common.DeviceOption = "cpu",
    as_json: common.JsonOption = False,
) -> None:
    """Match two images, folders or videos, and write their disparity.

    Disparity is a point's x in LEFT minus its x in RIGHT, in pixels. Without --calib, the images
    must be rectified: undistorted, with each point on the same row in both. A sequence gets
    OUT/<frame>.npy and preview.mp4, and resumes if it was stopped.
    """
    from ffx import Rig, Snapshot, io
    from ffx.cli.calibrated import load_calibrated
    from ffx.io.images import VIDEO_SUFFIXES
    from ffx.io.maps import DISPARITY_SUFFIXES, check_disparity_suffix
    from ffx.sequences import Outputs, Sequence, folders, match_sequence
    from ffx.sequences.sequence import find_format

    outputs = Outputs(confidence, ply=ply, normals=normals, min_confidence=min_confidence)
    of_model = sequences.model_arguments(context)
    of_fuser = {"device": device, "repair": repair, "temporal": temporal}
    kind = None if right else find_format(left)
    if not (calib or kind) and (camera or unit or lens or rectified or resized):
        raise ValueError("--camera, --unit, --lens, --rectified and --resized need --calib")
    if (topic or bag) and not kind:
        raise ValueError("--topic and --bag are for a ROS bag")

    if kind or left.is_dir() or left.suffix.lower() in VIDEO_SUFFIXES:
        if out.suffix.lower() in DISPARITY_SUFFIXES:
            raise ValueError(
                f"{out}: a sequence's results go to a folder; --format sets their type"
            )
        reader = (
            partial(Sequence.open, left, tof=False, topics=sequences.roles("--topic", topic))
            if kind
            else partial(Sequence.open_stereo, left, right)
        )
        common.refuse_replacing([out], [left, right])
        with viewing.viewing(view, save_view, out) as viewer:
            report, summary = sequences.run_sequence(
                partial(reader, pair_by=pair_by, **sequences.reader_arguments(context)),
                partial(match_sequence, out=out, outputs=outputs, bag=bag, viewer=viewer),
                foreign_calibration=bool(calib) or kind is not folders.SNAPSHOT,
                suffix=f".{file_format.lstrip('.')}",
                **of_model,
                **of_fuser,
            )
    elif not right:
        raise typer.BadParameter(f"{left} is not a video or a folder, so RIGHT is needed too")
    else:
        check_disparity_suffix(out)
        inputs = [left, right, weights, Path(model) if model else None, *(calib or ())]
        common.refuse_replacing([out, *_companions(out)], inputs)
        if outputs.has_cloud and not calib:
            raise ValueError("a point cloud needs --calib")
        if calib:
            pair = load_calibrated(calib, left, right, None, camera, unit, lens, rectified, resized)
        else:
            main, wide = (io.read_image(path, upright=True) for path in (left, right))
            pair = Snapshot(Rig(), main, wide)
        with viewing.viewing(view, save_view, out.parent) as viewer:
            report, summary = _match_pair(pair, out, outputs, viewer, of_model, of_fuser)
    if as_json:
        common.print_json(report)
    else:
        common.print_text(f"{out}: {summary}")


def _companions(out: Path) -> list[Path]:
    """The files of depth, confidence and the cloud that may go with a disparity file."""
    return [out.with_suffix(suffix) for suffix in (".depth.npy", ".confidence.npy", ".cloud.ply")]


def _match_pair(
    pair: "Snapshot",
    out: Path,
    outputs: "Outputs",
    viewer: "Viewer | None",
    of_model: dict[str, Any],
    of_fuser: dict[str, Any],
) -> tuple[common.Report, str]:
    """Matches one pair and writes its files. Returns its report, and a line that sums it up."""
    from ffx import Fuser, io, match_stereo
    from ffx.cli.results import describe, require_depth
    from ffx.cli.staging import replacing_result
    from ffx.io.clouds import write_cloud
    from ffx.models import load_model
    from ffx.stereo import disparity_from_depth

    assert pair.main is not None and pair.wide is not None
    matcher, depth, camera = load_model(**of_model), None, None
    if pair.rig.main:
        result = require_depth(Fuser(pair.rig, model=matcher, **of_fuser)(pair.main, pair.wide))
        disparity, confidence = disparity_from_depth(result.depth, result.rig), result.confidence
        depth = io.mask_unconfident(result.depth, confidence, outputs.min_confidence)
        camera, (report, summary) = result.rig.main, describe(result)
    else:
        match = match_stereo(pair.main, pair.wide, model=matcher, device=of_fuser["device"])
        (disparity, confidence), report, summary = match, {}, "matched"
    disparity = io.mask_unconfident(disparity, confidence, outputs.min_confidence)

    with replacing_result(out, _companions(out)) as staging:
        depth_file, confidence_file, cloud_file = _companions(staging / out.name)
        io.write_disparity(staging / out.name, disparity)
        if outputs.confidence:
            io.write_npy(confidence_file, confidence)
        if camera and depth is not None:
            io.write_npy(depth_file, depth)
            if outputs.has_cloud:
                write_cloud(cloud_file, camera, depth, pair.main, confidence, outputs.normals)
    if viewer:
        viewer.show(pair, depth, confidence, camera=camera, disparity=disparity)
    median = float(disparity.nanmedian())
    return {"median_disparity": median, **report}, f"{summary}; median disparity {median:.1f} px"
