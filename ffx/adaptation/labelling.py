"""Fits one capture, and labels as many of its views as there is time for."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from time import perf_counter

from ffx.core.inputs import Device
from ffx.fusion import Fuser
from ffx.geometry import Rig
from ffx.io import Snapshot
from ffx.labels import LabelOptions, SceneLabeller
from ffx.nerf import FitOptions, Fitter
from ffx.nerf.metadata import RunMetadata, View
from ffx.photos import Skipped

#: The folders, within the labels' folder, of the views that are trained on and of the others.
TRAINED, HELD_OUT = "trained", "held_out"

# These are round values.
#: One view in so many is left out of training.
_HOLDOUT = 6
#: A triplet is about twice as wide and as high as a crop of it.
_TRIPLET_MEGAPIXELS = 0.25
#: Taking the views in steps of this share of the capture spreads any number of them evenly.
_GOLDEN_RATIO = 0.618034

#: Is given the share of a stage that is done, and a remark.
Report = Callable[[float, str], None]


def fit_capture(capture: Path, run: Path, seconds: float, device: Device, report: Report) -> None:
    report(0, f"{run.name}: reading and matching the photos")
    fitter = Fitter(capture, run, FitOptions(seconds / 60), device)
    for progress in fitter.run():
        report(progress.share, f"{run.name}: fitting, {progress.psnr:.1f} dB")
    fitter.measure()


def label_views(run: Path, out: Path, seconds: float, device: Device, report: Report) -> None:
    """Labels at least one view for each of `TRAINED` and `HELD_OUT`.

    A stereo rig's own snapshots get depth labels, and any other photo gets triplets.
    """
    began, options = perf_counter(), LabelOptions(megapixels=_TRIPLET_MEGAPIXELS, proxies=False)
    views = RunMetadata.load(run).views
    if all(map(_has_pair, views)):
        options, views = replace(options, baselines=()), _matchable(views, device)
    else:
        views = [replace(view, in_snapshot=False) for view in views]
    trained, held_out = (SceneLabeller(run, out / s, options, device) for s in (TRAINED, HELD_OUT))
    for count, index in enumerate(sorted(range(len(views)), key=lambda i: i * _GOLDEN_RATIO % 1)):
        used = (perf_counter() - began) / seconds
        if used > 1 and count > 1:
            break
        report(min(max(used, count / len(views)), 1), f"{run.name}: labelling")
        labeller = held_out if count % _HOLDOUT == 1 else trained
        list(labeller.run([views[index]]))
    # Among a few views, the test for poor triplets could set them all aside.
    if len(trained.photos) >= _HOLDOUT:
        trained.finish()


def _matchable(views: list[View], device: Device) -> list[View]:
    """The snapshots that the pipeline accepts. A warning names the others."""
    kept, skipped, capture = [], Skipped(), Path(views[0].path).parent.parent
    for view in views:
        with skipped.on_error(folder := Path(view.path).parent):
            shot = Snapshot.load(folder)
            Fuser(shot.rig, device, "sgm").model_inputs(shot.main, shot.wide, shot.tof)
            kept.append(view)
    if len(kept) < 2:
        raise skipped.error(f"{capture}: fewer than two snapshots can be matched")
    skipped.warn(capture)
    return kept


def _has_pair(view: View) -> bool:
    return view.in_snapshot and Rig.load(Path(view.path).with_name("rig.json")).wide is not None
