"""Finds the pairs, triplets and snapshots that `--data` names. Each is read when it is needed."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from ffx import io
from ffx.core.files import PathLike
from ffx.evaluation.stereo_sets import StereoScene, find_scenes
from ffx.io.snapshot import LABELLED_DEPTH, TRUE_DEPTH, folders_containing
from ffx.labels import layout
from ffx.labels.reading import LabelledViews, TripletFiles, find_triplets
from ffx.training.recipe import Recipe

#: How many folders deep a snapshot may lie. `ffx labels` writes OUT/<scene>/snapshots/<name>.
_MAX_SNAPSHOT_DEPTH = 3


@dataclass(frozen=True)
class GroundTruthPair:
    """A scene of a stereo benchmark.

    Attributes:
        mirrored: whether to flip both views and swap them, which puts the right view's ground truth
            to use.
    """

    scene: StereoScene
    mirrored: bool

    def read(self, _: Recipe) -> LabelledViews:
        scene = self.scene
        left, right = (image.expand(-1, -1, 3) for image in scene.images())
        if self.mirrored and scene.right_truth:
            truth = scene.disparity(scene.right_truth, left.shape)
            return LabelledViews(right.flip(1), left.flip(1), truth.flip(1))
        return LabelledViews(left, right, next(iter(scene.truths(left.shape).values())))


@dataclass(frozen=True)
class LabelledSnapshot:
    """A rig's snapshot with a depth map for main, from ground truth or from a NeRF."""

    folder: Path
    depth: Path

    def read_depth(self, recipe: Recipe) -> Tensor:
        """(H, W) in metres. It is NaN where unknown, or where the AO is too low for the recipe."""
        if self.depth == self.folder / LABELLED_DEPTH:
            return layout.read_snapshot_depth(self.folder, recipe.ao_threshold)
        return io.read_depth(self.depth)


Source = GroundTruthPair | TripletFiles | LabelledSnapshot


def find_sources(data: PathLike) -> list[Source]:
    """Finds all sources in a folder, or reads a text file that lists triplets."""
    path = Path(data)
    found: list[Source] = [*find_triplets(path)]
    if not path.is_file():
        found += [*_snapshots(path), *_pairs(path)]
    if not found:
        raise ValueError(f"{data}: found no scene with truth, no triplet and no labelled snapshot")
    return found


def _pairs(folder: Path) -> Iterator[GroundTruthPair]:
    for scene in find_scenes(folder):
        yield GroundTruthPair(scene, mirrored=False)
        if scene.right_truth:
            yield GroundTruthPair(scene, mirrored=True)


def _snapshots(folder: Path) -> list[LabelledSnapshot]:
    """A snapshot that has both ground truth and NeRF labels is trained on the ground truth."""
    labels = {
        found: found / name
        for name in (LABELLED_DEPTH, TRUE_DEPTH)
        for found in folders_containing(folder, name, _MAX_SNAPSHOT_DEPTH)
    }
    return [LabelledSnapshot(*entry) for entry in labels.items()]
