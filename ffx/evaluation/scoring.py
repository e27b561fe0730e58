import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ffx import io, ops
from ffx.evaluation import measures
from ffx.evaluation.stereo_sets import StereoScene, find_scenes
from ffx.files import PathLike, naming
from ffx.fusion import Fuser
from ffx.geometry import Rig
from ffx.guided import Guide
from ffx.inputs import Device
from ffx.io.maps import DISPARITY_SUFFIXES
from ffx.io.snapshot import TRUE_DEPTH, folders_with
from ffx.models import StereoModel, load_model
from ffx.models.volumes.model import VolumeModel
from ffx.stereo import match_stereo

#: Each benchmark's published measure, and the error at which its maps are white.
HEADLINES = {
    "middlebury": ("bad2", 4),
    "eth3d": ("bad1", 2),
    "kitti": ("bad3", 6),
    "snapshots": ("mae", 0.2),
}
#: Only Middlebury's full size is wider.
_FULL_SIZE = 2000

#: The measures on "all" pixels, and on the "unoccluded" ones.
Regions = dict[str, measures.Measures]


@dataclass(frozen=True)
class Scores:
    """Attributes:
    benchmark: "middlebury", "eth3d", "kitti" or "snapshots".
    missing: the scenes that had no prediction.
    """

    benchmark: str
    scenes: dict[str, Regions]
    missing: list[str]

    @property
    def mean(self) -> Regions:
        """Over the scenes, each of which counts the same."""
        values: dict[str, dict[str, list[float]]] = {}
        for regions in self.scenes.values():
            for region, row in regions.items():
                for key, value in row.items():
                    values.setdefault(region, {}).setdefault(key, []).append(value)
        return {region: {key: fmean(v) for key, v in row.items()} for region, row in values.items()}

    @property
    def headline(self) -> tuple[str, float]:
        """The benchmark's published measure, on all pixels if it has truth for them."""
        key = HEADLINES[self.benchmark][0]
        return key, next(iter(self.mean.values()))[key]

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"mean": self.mean}


def evaluate(
    data: PathLike,
    model: str | StereoModel | None = None,
    *,
    predictions: PathLike | None = None,
    error_maps: PathLike | None = None,
    device: Device = "cpu",
    on_scene: Callable[[float, str], None] | None = None,
) -> Scores:
    """Scores a model, or the `predictions` in a folder, by the published protocol.

    Args:
        data: a stereo benchmark's folder, or one of snapshots with truth.
        error_maps: a folder for a picture of each scene's errors.
        on_scene: is told the share that is done, and the latest scene's name.
    """
    if predictions is not None and model is not None:
        raise ValueError("give a model or predictions, not both")
    if predictions is not None and not Path(predictions).is_dir():
        raise FileNotFoundError(f"{predictions}: no such folder")
    source = load_model(model) if predictions is None else Path(predictions)
    benchmark, scenes = find_truth(Path(data))
    scores, device = Scores(benchmark, {}, []), ops.resolve_device(device)
    for name, scene in scenes.items():
        if isinstance(scene, Path):
            predicted, truth, regions = _score_snapshot(scene, source, device)
        else:
            predicted, truth, regions = _score_pair(scene, source, device)
        scores.scenes[name] = regions
        if not predicted.isfinite().any():
            scores.missing.append(name)
        if error_maps is not None:
            error = (predicted - truth).abs().nan_to_num(math.inf) / HEADLINES[benchmark][1]
            io.write_error_map(
                Path(error_maps, f"{name}.error.png"), error.where(truth.isfinite(), math.nan)
            )
        if on_scene:
            on_scene(len(scores.scenes) / len(scenes), name)
    return scores


def find_truth(data: Path) -> tuple[str, dict[str, Path] | dict[str, StereoScene]]:
    """The kind of benchmark, and its scenes by name."""
    if not data.is_dir():
        raise FileNotFoundError(f"{data}: no such folder")
    if snapshots := folders_with(data, TRUE_DEPTH, 1):
        return "snapshots", {folder.resolve().name: folder for folder in snapshots}
    scenes = find_scenes(data)
    if not scenes:
        raise ValueError(
            f"{data}: found no scene with truth, laid out as Middlebury's, ETH3D's or KITTI's are, "
            f"nor a snapshot with {TRUE_DEPTH}"
        )
    by_name = {scene.name: scene for scene in scenes}
    if len(by_name) < len(scenes) or len({scene.benchmark for scene in scenes}) > 1:
        raise ValueError(f"{data}: holds several data sets or sizes; give each one's own folder")
    return scenes[0].benchmark, by_name


def _score_pair(
    scene: StereoScene, source: StereoModel | Path, device: torch.device
) -> tuple[Tensor, Tensor, Regions]:
    left, right = scene.images()
    truths = scene.truths(left.shape)
    if isinstance(source, Path):
        path = next(_stored(source, scene.name), None)
        disparity = io.read_disparity(path) if path else torch.full(left.shape[:2], math.nan)
        with naming(path or source):
            disparity = _enlarged(disparity.float(), left.shape[:2])
    else:
        if isinstance(source, VolumeModel) and left.shape[1] > _FULL_SIZE:
            left, right = (Guide(image).pixels(2) for image in (left, right))
        disparity = match_stereo(left, right, model=source, device=device).disparity.cpu()
        disparity = _enlarged(disparity, next(iter(truths.values())).shape)
    regions = {
        name: measures.disparity_measures(disparity, truth) for name, truth in truths.items()
    }
    return disparity, next(iter(truths.values())), regions


def _stored(folder: Path, name: str) -> Iterator[Path]:
    """Named for the scene; or as Middlebury's and KITTI's submissions are."""
    for suffix in DISPARITY_SUFFIXES:
        yield from filter(
            Path.is_file, (folder / place / f"{name}{suffix}" for place in ("", "disp_0"))
        )
    submitted = [
        p for p in sorted((folder / name).glob("disp0*.pfm")) if p.stem not in ("disp0GT", "disp0")
    ]
    if len(submitted) > 1:
        raise ValueError(f"{folder / name}: has both {submitted[0].name} and {submitted[1].name}")
    yield from submitted


def _enlarged(disparity: Tensor, shape: torch.Size) -> Tensor:
    """By nearest neighbours, if it was made at a half or a quarter of the size."""
    (height, width), factor = disparity.shape, max(round(shape[1] / disparity.shape[1]), 1)
    if abs(height * factor - shape[0]) >= factor or abs(width * factor - shape[1]) >= factor:
        raise ValueError(f"the prediction is {width}×{height}, and the truth {shape[1]}×{shape[0]}")
    return functional.interpolate(disparity[None, None], shape)[0, 0] * (shape[1] / width)


def _score_snapshot(
    folder: Path, source: StereoModel | Path, device: torch.device
) -> tuple[Tensor, Tensor, Regions]:
    truth, rig = io.read_depth(folder / TRUE_DEPTH), None
    if isinstance(source, Path):
        result = source / folder.resolve().name
        path = result / "depth.npy"
        depth = io.read_map(path).float() if path.exists() else torch.full_like(truth, math.nan)
        rig = Rig.load(result / "rig.json") if (result / "rig.json").exists() else None
    else:
        path, snapshot = folder / "rig.json", io.Snapshot.load(folder)
        fused = Fuser(snapshot.rig, device, source)(snapshot.main, snapshot.wide, snapshot.tof)
        depth, rig = fused.depth.cpu(), fused.rig
    if depth.shape != truth.shape:
        raise ValueError(
            f"{path}: depth has shape {tuple(depth.shape)}, and truth {tuple(truth.shape)}"
        )

    true_path = (folder / TRUE_DEPTH).with_name("rig.json")
    true = Rig.load(true_path if true_path.exists() else folder / "rig.json")
    main = true.camera("main")
    product = (
        main.focal * float(np.linalg.norm(true.wide.position - main.position))
        if true.wide
        else None
    )
    row = measures.depth_measures(depth, truth, product)
    if rig and true_path.exists():
        row |= measures.calibration_measures(rig.camera("main"), main, truth)
    return depth, truth, {"all": row}
