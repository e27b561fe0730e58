"""`ffx fuse`: from snapshots and sequences to depth."""

from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Any

import typer

from ffx.cli import common, sequences, viewing


def fuse(
    context: typer.Context,
    snapshots: Annotated[
        list[Path],
        typer.Argument(
            metavar="SNAPSHOT...",
            help="Folders, each with a rig.json and a frame, a folder of frames or a video from "
            "each of its cameras; ROS bags; or EuRoC, KITTI or Stray Scanner recordings.",
        ),
    ],
    out: common.OutFolder,
    ply: common.PlyOption = False,
    png: common.PngOption = False,
    normals: viewing.NormalsOption = False,
    min_confidence: viewing.MinConfidenceOption = 0.0,
    view: viewing.ViewOption = False,
    save_view: viewing.SaveViewOption = None,
    use_tof: Annotated[bool, typer.Option("--tof/--no-tof", help="Use the ToF data.")] = True,
    use_wide: Annotated[bool, typer.Option("--wide/--no-wide", help="Use the wide image.")] = True,
    model: common.ModelOption = None,
    weights: common.WeightsOption = None,
    iters: common.ItersOption = None,
    upsample: common.UpsampleOption = False,
    convention: common.ConventionOption = None,
    amplitude_scale: common.AmplitudeScaleOption = None,
    repair: common.RepairOption = True,
    temporal: sequences.TemporalOption = True,
    pair_by: sequences.PairByOption = "auto",
    calib: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE",
            help="A calibration file, in place of a sequence's own. Repeat it for several.",
        ),
    ] = None,
    camera: common.CameraOption = None,
    unit: common.UnitOption = None,
    lens: common.LensOption = None,
    rectified: common.RectifiedOption = False,
    resized: common.ResizedOption = False,
    topic: sequences.TopicOption = None,
    bag: sequences.BagOption = False,
    device: common.DeviceOption = "cpu",
    as_json: common.JsonOption = False,
) -> None:
    """Turn snapshots and sequences into depth on the main camera's pixels.

    It calibrates a floating lens, matches the stereo pair with the ToF data's help, and writes
    depth.npy (in metres), confidence.npy, preview.png and the refined rig.json. A sequence gets
    depth/<frame>.npy, confidence/<frame>.npy and preview.mp4, and resumes if it was stopped.
    """
    from ffx import Fuser, Snapshot, ops
    from ffx.cli.results import describe, require_depth, write_depth
    from ffx.models import load_model
    from ffx.sequences import Outputs, Sequence, folders, fuse_sequence
    from ffx.sequences.sequence import find_format

    outputs = Outputs(png=png, ply=ply, normals=normals, min_confidence=min_confidence)
    of_model = sequences.model_arguments(context)
    of_fuser: dict[str, Any] = {
        "device": ops.resolve_device(device),
        "amplitude_scale": amplitude_scale,
        "repair": repair,
        "temporal": temporal,
    }
    of_reader = sequences.reader_arguments(context)
    of_reader["topics"] = sequences.roles("--topic", topic)
    formats = {source: find_format(source) for source in snapshots}
    matcher = cache(partial(load_model, **of_model))
    if not all(formats.values()):
        matcher()  # so that a wrong model is one error, and not one for each snapshot

    def process_snapshot(source: Path, target: Path) -> tuple[common.Report, str]:
        snapshot = Snapshot.load(source)
        if bag or any(of_reader.values()):
            raise ValueError(
                "--calib, --topic, --bag and the options that go with them are for sequences; "
                "for a single snapshot, make its rig.json with `ffx rig`"
            )
        wide, tof = snapshot.wide if use_wide else None, snapshot.tof if use_tof else None
        fuser = Fuser(snapshot.rig, model=matcher(), **of_fuser)
        result = require_depth(fuser(snapshot.main, wide, tof))
        snapshot = replace(snapshot, rig=result.rig)
        write_depth(target, snapshot, result.depth, result.confidence, outputs, viewer)
        return describe(result)

    def process(name: Path, target: Path) -> tuple[common.Report, str]:
        if not (kind := formats[source := sources[name]]):
            return process_snapshot(source, target)
        return sequences.run_sequence(
            partial(
                Sequence.open, source, wide=use_wide, tof=use_tof, pair_by=pair_by, **of_reader
            ),
            partial(fuse_sequence, out=target, outputs=outputs, bag=bag, viewer=viewer),
            foreign_calibration=bool(calib) or kind is not folders.SNAPSHOT,
            **of_model,
            **of_fuser,
        )

    # The results of a recording that is one file, such as walk.bag, are named by its stem.
    names = [path.with_suffix("") if path.is_file() else path for path in snapshots]
    sources = dict(zip(names, snapshots, strict=True))
    with viewing.viewing(view, save_view, out) as viewer:
        common.run_batch(names, out, process, as_json)
