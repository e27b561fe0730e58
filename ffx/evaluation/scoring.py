"""Runs a model on each scene of a data set, or reads its saved predictions, and scores them."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ffx import io, ops
from ffx.core.files import PathLike, naming
from ffx.core.inputs import Device, as_image
from ffx.evaluation import metrics
from ffx.evaluation.protocols import SNAPSHOTS, Protocol
from ffx.evaluation.scores import Regions, Scores
from ffx.evaluation.stereo_sets import StereoScene, find_scenes
from ffx.fusion import Fuser
from ffx.geometry import Rig
from ffx.image.pyramid import ImagePyramid
from ffx.io.maps import DISPARITY_SUFFIXES
from ffx.io.snapshot import TRUE_DEPTH, folders_containing
from ffx.models import ModelLike, Pair, StereoModel, load_model
from ffx.models.volumes.model import VolumeModel
from ffx.stereo import match_stereo

#: Of the benchmarks' images, only those of Middlebury's full size are wider, in pixels.
_MAX_UNHALVED_WIDTH = 2000


class _SceneResult(NamedTuple):
    """One scene's prediction (H, W), its truth and metrics by region, and why it was refused."""

    predicted: Tensor
    truths: dict[str, Tensor]
    regions: Regions
    refusal: str | None


def evaluate(
    data: PathLike,
    model: ModelLike | None = None,
    *,
    predictions: PathLike | None = None,
    error_maps: PathLike | None = None,
    device: Device = "cpu",
    on_scene: Callable[[float, str], None] | None = None,
) -> Scores:
    """Scores a model, or saved predictions, by the data set's published protocol.

    A scene that ffx refuses, such as one whose rig contradicts its data, counts as all wrong.

    Args:
        data: A folder of Middlebury, ETH3D, KITTI or Scene Flow, or of snapshots with ground truth.
        model: A stereo model, its name, an ONNX file, or a module that takes two images. The
            default is `planar`.
        predictions: A folder to score in place of a model. It holds each scene's disparity as
            `<scene>.npy`, `.pfm` or `.png`, or for snapshots what `ffx fuse` wrote.
        error_maps: A folder in which to write a picture of each scene's errors.
        device: Where the model runs.
        on_scene: Is called after each scene, with the share that is done and the scene's name.

    Returns:
        Each scene's metrics, and their means.

    Raises:
        FileNotFoundError: If `data` or `predictions` is not a folder.
        ValueError: If there is no ground truth, the folder mixes data sets, both a model and
            predictions are given, or ffx refuses every scene.

    Examples:
        One scene in Middlebury's layout, and a prediction that is 1.5 pixels off:

        >>> import numpy as np
        >>> from ffx import io
        >>> from ffx.evaluation import evaluate
        >>> for name in ("im0.png", "im1.png"):
        ...     io.write_image(f"data/wall/{name}", np.zeros((4, 10, 3), np.uint8))
        >>> io.write_disparity("data/wall/disp0.pfm", np.full((4, 10), 8.0))
        >>> io.write_disparity("found/wall.pfm", np.full((4, 10), 9.5))
        >>> scores = evaluate("data", predictions="found")
        >>> [scores.mean["all"][metric] for metric in ("mae", "bad1", "bad2")]
        [1.5, 100.0, 0.0]
    """
    if predictions is not None and model is not None:
        raise ValueError("give a model or predictions, not both")
    if predictions is not None and not Path(predictions).is_dir():
        raise FileNotFoundError(f"{predictions}: no such folder")
    source = load_model(model) if predictions is None else Path(predictions)
    protocol, scenes = find_truth(Path(data))
    scores, device = Scores(protocol), ops.resolve_device(device)
    for name, scene in scenes.items():
        if isinstance(scene, Path):
            predicted, truths, regions, refusal = _score_snapshot(scene, source, device)
        else:
            predicted, truths, regions, refusal = _score_pair(scene, source, device)
        # A region without truth has no score, and must not turn the means to NaN.
        counts = {region: int(truth.isfinite().sum()) for region, truth in truths.items()}
        scores.pixels[name] = counts
        scores.scenes[name] = {region: row for region, row in regions.items() if counts[region]}
        if not predicted.isfinite().any():
            scores.missing.append(name)
        if refusal:
            scores.refused[name] = refusal
        if error_maps is not None:
            truth = next(iter(truths.values()))
            error = (predicted - truth).abs().nan_to_num(math.inf) / protocol.error_map_limit
            io.write_error_map(
                Path(error_maps, f"{name}.error.png"), error.where(truth.isfinite(), math.nan)
            )
        if on_scene:
            on_scene(len(scores.scenes) / len(scenes), name)
    if len(scores.refused) == len(scenes):
        name, reason = next(iter(scores.refused.items()))
        raise ValueError(f"{name}: {reason}")
    if not any(scores.scenes.values()):
        raise ValueError(f"{data}: no pixel has truth")
    return scores


def find_truth(data: Path) -> tuple[Protocol, dict[str, Path] | dict[str, StereoScene]]:
    """Recognises a data set. Returns its protocol, and its scenes or snapshot folders by name."""
    if not data.is_dir():
        raise FileNotFoundError(f"{data}: no such folder")
    if snapshots := folders_containing(data, TRUE_DEPTH, 1):
        return SNAPSHOTS, {folder.resolve().name: folder for folder in snapshots}
    scenes = find_scenes(data, without="TRAIN")
    if not scenes:
        raise ValueError(
            f"{data}: found no scene with truth, laid out as Middlebury's, ETH3D's, KITTI's or "
            f"Scene Flow's are, nor a snapshot with {TRUE_DEPTH}"
        )
    by_name, protocol = {scene.name: scene for scene in scenes}, scenes[0].protocol
    benchmarks = {scene.protocol.benchmark for scene in scenes}
    if len(by_name) < len(scenes) or len(benchmarks) > 1:
        raise ValueError(f"{data}: holds several data sets or sizes; give each one's own folder")
    # The classic Middlebury set mixes 2001's full size with 2003's quarter size.
    title = " and ".join(dict.fromkeys(scene.protocol.title for scene in scenes))
    return replace(protocol, title=title), by_name


def _score_pair(
    scene: StereoScene, source: StereoModel | Path, device: torch.device
) -> _SceneResult:
    """Scores the disparity from a model, or from a folder of predictions."""
    left, right = scene.images()
    shape, refusal = left.shape[:2], None
    truths = {
        region: truth.where(truth < scene.protocol.max_disparity, math.nan)
        for region, truth in scene.truths(shape).items()
    }
    disparity = torch.full(shape, math.nan)
    if not isinstance(source, Path):
        try:
            matched = _match_as_published(left, right, source, device)
        except ValueError as error:
            refusal = str(error)
        else:
            disparity = _upsampled(matched, shape)
    elif path := next(_prediction_files(source, scene.name), None):
        stored = io.read_disparity(path)
        with naming(path):
            disparity = _upsampled(stored.float(), shape)

    dense = metrics.with_gaps_filled(disparity) if scene.protocol.fills_gaps else disparity
    regions = {name: metrics.disparity_metrics(dense, truth) for name, truth in truths.items()}
    if scene.protocol.fills_gaps:
        for name, truth in truths.items():
            regions[name]["density"] = metrics.density(disparity, truth)
    return _SceneResult(dense, truths, regions, refusal)


def _match_as_published(
    left: Tensor, right: Tensor, model: StereoModel, device: torch.device
) -> Tensor:
    """Runs a model as section 1 of NeRF-Supervised Deep Stereo's supplement does.

    That is at the images' own size, except that PSMNet and CFNet get Middlebury's full size halved.
    """
    if not isinstance(model, VolumeModel):
        return match_stereo(left, right, model=model, device=device).disparity.cpu()
    if left.shape[1] > _MAX_UNHALVED_WIDTH:
        left, right = (ImagePyramid(image).pixels(2) for image in (left, right))
    # The range is the network's own. `match_stereo` would shrink a pair that exceeds it.
    disparity_range = 0, min(model.kind.disparities, left.shape[1])
    left, right = (as_image("the image", image, device) for image in (left, right))
    if left.shape[:2] != right.shape[:2]:
        raise ValueError("the left and right images differ in size")
    return model(Pair(left, right, disparity_range)).disparity.cpu()


def _prediction_files(folder: Path, name: str) -> Iterator[Path]:
    """Files named for the scene, and then those named as a Middlebury submission's are.

    The folder `disp_0` is where a KITTI submission has them.
    """
    for suffix in DISPARITY_SUFFIXES:
        for path in (folder / f"{name}{suffix}", folder / "disp_0" / f"{name}{suffix}"):
            if path.is_file():
                yield path
    submitted = [
        p for p in sorted((folder / name).glob("disp0*.pfm")) if p.stem not in ("disp0GT", "disp0")
    ]
    if len(submitted) > 1:
        raise ValueError(f"{folder / name}: has both {submitted[0].name} and {submitted[1].name}")
    yield from submitted


def _upsampled(disparity: Tensor, shape: torch.Size) -> Tensor:
    """Upsamples a prediction that was made at a fraction of the size, by nearest neighbours."""
    height, width = disparity.shape
    factor = max(round(shape[1] / width), 1)
    if abs(height * factor - shape[0]) >= factor or abs(width * factor - shape[1]) >= factor:
        raise ValueError(f"the prediction is {width}×{height}, and the truth {shape[1]}×{shape[0]}")
    return functional.interpolate(disparity[None, None], shape)[0, 0] * (shape[1] / width)


def _score_snapshot(folder: Path, source: StereoModel | Path, device: torch.device) -> _SceneResult:
    """Scores the depth and the refined calibration, from a model or from `ffx fuse`'s files."""
    truth, rig, refusal = io.read_depth(folder / TRUE_DEPTH), None, None
    if isinstance(source, Path):
        result = source / folder.resolve().name
        path = result / "depth.npy"
        depth = io.read_map(path).float() if path.exists() else torch.full_like(truth, math.nan)
        rig = Rig.load(result / "rig.json") if (result / "rig.json").exists() else None
    else:
        path, snapshot = folder / "rig.json", io.Snapshot.load(folder)
        try:
            fused = Fuser(snapshot.rig, device, source)(snapshot.main, snapshot.wide, snapshot.tof)
            depth, rig = fused.depth.cpu(), fused.rig
        except ValueError as error:
            depth, refusal = torch.full_like(truth, math.nan), str(error)
    if depth.shape != truth.shape:
        raise ValueError(
            f"{path}: depth has shape {tuple(depth.shape)}, and truth {tuple(truth.shape)}"
        )

    true_path = (folder / TRUE_DEPTH).with_name("rig.json")
    true = Rig.load(true_path if true_path.exists() else folder / "rig.json")
    main = true.camera("main")
    focal_baseline = None
    if true.wide:
        focal_baseline = main.focal * float(np.linalg.norm(true.wide.position - main.position))
    row = metrics.depth_metrics(depth, truth, focal_baseline)
    if rig and true_path.exists():
        row |= metrics.calibration_metrics(rig.camera("main"), main, truth)
    return _SceneResult(depth, {"all": truth}, {"all": row}, refusal)
