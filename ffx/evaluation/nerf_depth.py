"""Scores a fitted NeRF's depth, as table 2 of FloatingFusion's supplement does."""

from pathlib import Path

from ffx import io
from ffx.core.files import PathLike, naming
from ffx.core.inputs import Device
from ffx.evaluation.metrics import depth_metrics
from ffx.evaluation.protocols import NERF
from ffx.evaluation.scores import Scores
from ffx.io.snapshot import TRUE_DEPTH
from ffx.nerf import Nerf
from ffx.nerf.metadata import View
from ffx.photos.photo import camera_at_size


def evaluate_nerf(run: PathLike, truth: PathLike | None = None, device: Device = "cpu") -> Scores:
    """Scores the rendered depth of a fit's held-out photos, or of all if it held none out.

    Args:
        run: The folder of a fit.
        truth: A folder with each photo's true z in the scene's units, as `<photo>.npy`, or in
            thousandths of them as `<photo>.png`. By default it is the folder `truth` beside the
            capture's folder of images, or a snapshot's own. Photos without a map are left out.
        device: Where to render.

    Returns:
        Each photo's metrics, and their means.

    Raises:
        FileNotFoundError: If `run` holds no fit.
        ValueError: If no photo has a true depth, or a map has another aspect ratio than its photo.

    Examples:
        >>> from ffx import Camera, nerf, sim
        >>> from ffx.evaluation import evaluate_nerf
        >>> lens = Camera((48, 36), [[42, 0, 23.5], [0, 42, 17.5], [0, 0, 1]])
        >>> sim.photograph(sim.room(), sim.sweep(lens, 2.2, 0.45, count=3), "photos")
        >>> _ = nerf.fit("photos", "run", nerf.FitOptions(steps=16, holdout=3))
        >>> scores = evaluate_nerf("run")
        >>> list(scores.scenes), list(scores.mean["all"])
        (['0000'], ['bad>0.2', 'bad>0.05', 'mae_rel', 'rmse_rel', 'mae', 'rmse'])
    """
    scene, scores = Nerf.load(run, device), Scores(NERF)
    views = [view for view in scene.metadata.views if not view.fitted] or scene.metadata.views
    for view in views:
        if not (path := _true_depth_file(view, truth)):
            continue
        true = io.read_depth(path)
        if count := int(true.isfinite().sum()):
            with naming(path):
                depth = scene.render_depth(camera_at_size(view.camera, true)).cpu()
            scores.pixels[view.name] = {"all": count}
            scores.scenes[view.name] = {"all": depth_metrics(depth, true, None)}
    if not scores.scenes:
        raise ValueError(
            f"{truth or run}: found no true depth for the photos, such as {views[0].name}.npy; "
            "give the folder of those maps as --truth"
        )
    return scores


def _true_depth_file(view: View, truth: PathLike | None) -> Path | None:
    folder = Path(truth) if truth else Path(view.path).parent.parent / "truth"
    paths = [folder / f"{view.name}{suffix}" for suffix in (".npy", ".png")]
    if not truth:
        paths.append(Path(view.path).parent / TRUE_DEPTH)
    return next(filter(Path.is_file, paths), None)
