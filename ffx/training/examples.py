"""Training examples: simulated captures and users' data, taken through ffx's own pipeline."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from ffx import io, sim
from ffx.core.files import naming
from ffx.core.inputs import Device
from ffx.core.maths import sample_surface
from ffx.fusion import Fuser
from ffx.geometry import Camera
from ffx.geometry.lens import pixel_grid
from ffx.image.pyramid import ImagePyramid
from ffx.models import Pair, Sgm
from ffx.rendering import RenderedScene
from ffx.rendering.boards import with_board
from ffx.sim.layouts import log_uniform
from ffx.training import augment
from ffx.training.example import Example, PhotoExample
from ffx.training.recipe import Recipe
from ffx.training.rendered import pair_example, photo_example
from ffx.training.sources import GroundTruthPair, LabelledSnapshot, LabelledViews, Source

#: The most photos of the data that simulated textures are cut from. It bounds the time to start.
_MAX_PHOTOS = 40
#: The pipeline rarely refuses a simulated capture, so this many refusals in a row mean a fault.
_MAX_REFUSALS = 5

# These are round values; not tuned further.
#: How often a rendered scene gets a printed board.
_BOARD_SHARE = 0.14
#: The range of the scale of a ground-truth pair, where the recipe has no other augmentation.
_PLAIN_SCALE_RANGE = 0.9, 1.5
#: A pair can be turned into a scene for the simulator if more than this share of it has truth.
_MIN_DENSE_SHARE = 0.7
#: How often such a pair is used as it is, if the example needs no ToF.
_UNSIMULATED_PROBABILITY = 0.7
#: For such a scene: the focal length in image widths, and the median depth in metres.
_FOCAL_RANGE, _MEDIAN_DEPTH_RANGE = (0.9, 2.2), (1, 4)
#: The most that is added to all of its disparities, as a share of the width.
_MAX_DISPARITY_OFFSET = 0.08

#: Only SGM matches more confident than this align a snapshot's labels. A round value.
_MIN_ALIGNMENT_CONFIDENCE = 0.6
#: They must cover this share of the labels, or ToF is the better guide. The benchmark's real images
#: have over 0.1, and a small, noisy wide camera's have under 0.03.
_MIN_ALIGNMENT_SHARE = 0.05


class ExampleChoices(NamedTuple):
    """An example's first random choices, and the generator for the rest.

    Attributes:
        source: an index into the data's sources, or None for a simulated scene.
    """

    has_tof: bool
    source: int | None
    random: Generator


def draw_choices(recipe: Recipe, index: int, source_count: int) -> ExampleChoices:
    """Decides whether the example with this index has ToF, and where it comes from."""
    random = np.random.default_rng([recipe.seed, index])
    has_tof, is_real = random.random() < recipe.tof_share, random.random() < recipe.real_share
    source = int(random.integers(source_count)) if is_real else None
    return ExampleChoices(has_tof, source, random)


class Examples:
    """An endless data set on the CPU. An example depends only on the recipe, data and index.

    Args:
        renderings: folders of rendered scenes. If there are any, simulated examples come from
            them, except for the recipe's `ray_cast_share`.
    """

    def __init__(
        self,
        recipe: Recipe,
        sources: Sequence[Source],
        renderings: Sequence[Path] = (),
    ) -> None:
        self.recipe, self.sources, self.renderings = recipe, sources, renderings
        pairs = [s for s in sources if isinstance(s, GroundTruthPair) and not s.mirrored][
            :_MAX_PHOTOS
        ]
        self.atlas = None
        if recipe.real_share < 1 and (recipe.ray_cast_share or not renderings):
            photos = [pair.read(recipe).left.contiguous() for pair in pairs]
            self.atlas = sim.Atlas.generate(recipe.textures, photos, recipe.seed)

    def __getitem__(self, index: int) -> Example | PhotoExample:
        recipe = self.recipe
        has_tof, source_index, random = draw_choices(recipe, index, len(self.sources))
        if source_index is None and self.renderings and random.random() >= recipe.ray_cast_share:
            scene = RenderedScene.load(self.renderings[index % len(self.renderings)])
            if random.random() < _BOARD_SHARE:
                scene = with_board(scene, random)
            if has_tof and random.random() < recipe.photo_share:
                return photo_example(scene, random)
            return pair_example(scene, has_tof, random)
        if source_index is None:
            example = self._simulated(has_tof, random)
            # Rendered scenes have more kinds of depth sensor, so they serve if there are any.
            if example.hints and not self.renderings and random.random() < recipe.photo_share:
                return PhotoExample(example.pair.left_pyramid, example.hints, example.disparity)
            return example
        source = self.sources[source_index]
        if isinstance(source, LabelledSnapshot):
            return example_from_snapshot(source, recipe, has_tof)
        views = source.read(recipe)
        if recipe.augment:
            views = augment.spatial(views, recipe.crop, random)
        elif views.confidence is None:
            scale = random.uniform(*_PLAIN_SCALE_RANGE)
            views = augment.resize(views, scale, scale)
        # A pair has no ToF. To get some, a simulated rig captures the scene that its truth gives.
        known_share = views.disparity.isfinite().float().mean()
        is_dense = views.confidence is None and known_share > _MIN_DENSE_SHARE
        if not is_dense or (not has_tof and random.random() < _UNSIMULATED_PROBABILITY):
            return self._from_views(views, random)
        return self._simulated(has_tof, random, views)

    def _simulated(
        self, has_tof: bool, random: Generator, views: LabelledViews | None = None
    ) -> Example:
        """Captures a random scene, or the one in `views`. A refused capture is drawn again."""
        for _ in range(_MAX_REFUSALS):
            photo = _as_scene(views, random) if views else None
            seed = int(random.integers(2**31))
            truth = sim.random_capture(
                seed, self.recipe.scene_size, tof=has_tof, atlas=self.atlas, photo=photo
            )
            try:
                return example_from_capture(truth)
            except ValueError as error:
                reason = str(error)
        if views:
            return self._from_views(views, random)
        raise ValueError(f"{_MAX_REFUSALS} simulated captures in a row were refused: {reason}")

    def _from_views(self, views: LabelledViews, random: Generator) -> Example:
        images = (views.left, views.right)
        if self.recipe.augment:
            images = augment.photometric(views, random)
        left, right = (ImagePyramid(image.contiguous()) for image in images)
        example = Example(Pair(left, right), None, views.disparity)
        if views.confidence is None or views.third_view is None:
            return example
        triplet = torch.stack([views.third_view, views.left, views.right])
        return example._replace(confidence=views.confidence, triplet=triplet)


def example_from_capture(truth: sim.Capture) -> Example:
    """Rectifies a simulated capture, and renders its true disparity in the rectified view.

    The main camera must not float, and must lie to the left of the wide one.
    """
    snapshot = truth.snapshot
    assert truth.scene is not None
    views, pair, hints = Fuser(snapshot.rig, "cpu", "sgm").model_inputs(
        snapshot.main, snapshot.wide, snapshot.tof
    )
    pose = np.eye(4)
    pose[:3, :3] = views.main.view_from_camera
    view = Camera(
        views.main.size, views.main.K, camera_from_rig=pose @ views.main.camera.camera_from_rig
    )
    depth = truth.scene.render(view)[1]
    return Example(pair, hints, _where_seen(pair, views.focal_baseline / depth))


def example_from_snapshot(
    source: LabelledSnapshot, recipe: Recipe, with_tof: bool, device: Device = "cpu"
) -> Example:
    """Rectifies a snapshot, and warps its depth map into the rectified view as disparity.

    Args:
        with_tof: whether to give the ToF as hints. It is given anyway if the images hardly match.
    """
    snapshot, depth = io.Snapshot.load(source.folder), source.read_depth(recipe).to(device)
    with naming(source.folder):
        snapshot.rig.camera("main").check_shape("the label", depth.shape)
        # ToF always calibrates, since a pair that passes the checks with it may fail without it.
        views, pair, hints = Fuser(snapshot.rig, device, "sgm").model_inputs(
            snapshot.main, snapshot.wide, snapshot.tof
        )
    rays = views.main.unproject(pixel_grid(*views.main.size[::-1], device))
    main_pixels, focal_baseline = views.main.camera.project(rays), views.focal_baseline
    # Neighbours are interpolated only if they are within one pixel of disparity of each other.
    inverse_depth, _ = sample_surface(1 / depth, depth, main_pixels, 1 / focal_baseline)
    disparity = _where_seen(pair, focal_baseline * inverse_depth * rays[..., 2])
    # The labels are shifted onto the stereo match. Otherwise the network would learn the error of
    # the calibration, and the bias of the ToF that gave the labels their scale.
    matched, confidence = Sgm()(pair)
    offsets = (matched - disparity).where(confidence > _MIN_ALIGNMENT_CONFIDENCE, torch.nan)
    if hints and offsets.isfinite().sum() < _MIN_ALIGNMENT_SHARE * disparity.isfinite().sum():
        return Example(pair, hints, disparity)
    return Example(pair, hints if with_tof else None, disparity + offsets.nanmedian().nan_to_num(0))


def _where_seen(pair: Pair, disparity: Tensor) -> Tensor:
    """Sets the disparity to NaN where the rectified left view lies outside its camera's image."""
    return torch.where(pair.left_pyramid.grey() >= 0, disparity, torch.nan)


def _as_scene(views: LabelledViews, random: Generator) -> sim.PhotoScene:
    """Turns a pair into a 3D scene. Any focal length, baseline and offset fit it, so they vary."""
    height, width = views.disparity.shape
    focal = width * log_uniform(random, *_FOCAL_RANGE)
    offset = width * random.uniform(0, _MAX_DISPARITY_OFFSET)
    median_disparity = float(views.disparity.nanmedian()) + offset
    baseline = log_uniform(random, *_MEDIAN_DEPTH_RANGE) * median_disparity / focal
    centre = width / 2, height / 2
    return sim.PhotoScene(views.left, views.right, views.disparity, focal, centre, baseline, offset)
