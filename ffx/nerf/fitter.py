"""Fits a field to a capture, in a folder that a killed run resumes from."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import fmean
from time import perf_counter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ffx import ops
from ffx.core.files import PathLike, naming, write_json
from ffx.core.inputs import Device
from ffx.geometry import Camera
from ffx.layouts.rays import contracted_points, position_at
from ffx.models.weights import read_safetensors, write_weights
from ffx.nerf.field import RadianceField
from ffx.nerf.image_store import ImageStore
from ffx.nerf.metadata import (
    CHECKPOINT_FILE,
    METRICS_FILE,
    MODEL_NAME,
    OBSERVED_POINTS_FILE,
    SPARSE_POINTS_FILE,
    RunMetadata,
    View,
)
from ffx.nerf.observations import DepthObservations
from ffx.nerf.occupancy_grid import OccupancyGrid
from ffx.nerf.pose_refinement import OutlierPosesError, RefinedPoses, refine_poses
from ffx.nerf.ray_sampler import RaySampler
from ffx.nerf.recordings import as_capture
from ffx.nerf.run import Nerf
from ffx.nerf.scene_bounds import SceneBounds
from ffx.nerf.sensor_registration import register_sensors
from ffx.nerf.supervision import gather_supervision
from ffx.nerf.trainer import STEPS_PER_ROUND, FieldTrainer
from ffx.photos import Photo, Skipped, load_photos, names_of
from ffx.photos.loading import check_count
from ffx.photos.photo import is_masked
from ffx.photos.unposed import fingerprint

# These are round values.
#: A killed fit loses at most this much work.
_SAVE_EVERY_SECONDS = 30
#: The finest hash level is chosen from at most so many cameras, and has at most so many cells along
#: an axis. At that many, a float32 coordinate still resolves 1/256 of a cell.
_FOOTPRINT_CAMERAS, _MAX_RESOLUTION = 16, 2**16


@dataclass(frozen=True)
class FitOptions:
    """How long to fit a scene, and to which of its data.

    Attributes:
        minutes: how long to fit for, not counting reading and matching the photos.
        steps: fit for this many steps instead, rounded up to a multiple of 16. This makes a fit on
            the CPU repeatable.
        holdout: leave every N-th photo out of the fit, to measure PSNR on; 0 for none.
        use_depth: learn from ToF or RGB-D depth, where the capture has it.
        megapixels: larger photos are shrunk to this.
        seed: of the field's first values and of the rays that are drawn.

    Raises:
        ValueError: if a value is out of its range.

    Examples:
        >>> from ffx.nerf import FitOptions
        >>> FitOptions(minutes=10, holdout=8).megapixels
        2.1
        >>> FitOptions(holdout=1)
        Traceback (most recent call last):
        ValueError: holdout must be 2 or more, or 0 for none, got 1
    """

    minutes: float = 5.0
    steps: int | None = None
    holdout: int = 0
    use_depth: bool = True
    megapixels: float = 2.1
    seed: int = 0

    def __post_init__(self) -> None:
        if not 0 < self.minutes < math.inf or (self.steps is not None and self.steps < 1):
            raise ValueError(
                f"minutes and steps must be positive, got {self.minutes} and {self.steps}"
            )
        if self.holdout < 0 or self.holdout == 1:
            raise ValueError(f"holdout must be 2 or more, or 0 for none, got {self.holdout}")
        if not 0.001 <= self.megapixels <= 200:
            raise ValueError(f"megapixels must be from 0.001 to 200, got {self.megapixels}")


class Progress(NamedTuple):
    """How far a fit has come, as `Fitter.run` yields it after every 16 steps.

    Attributes:
        share: of the fit that is done, from 0 to 1.
        steps: taken so far, including those before the fit was resumed.
        psnr: of the latest training rays, in dB. They favour edges, so it is lower than a photo's.

    Examples:
        >>> from ffx.nerf import Progress
        >>> progress = Progress(share=0.25, steps=128, psnr=21.5)
        >>> f"{progress.share:.0%} done, {progress.psnr} dB"
        '25% done, 21.5 dB'
    """

    share: float
    steps: int
    psnr: float


class Fitter:
    """A fit that reports its progress. `fit` does the same in one call.

    Making one reads the capture, refines its poses and prepares its depth priors. `run` then fits
    the field. If the run's folder holds a checkpoint, the fit goes on from there.

    Args:
        capture: a folder of photos or snapshots, a `transforms.json`, a video or a recording.
        run: the folder for the results.
        options: by default, `FitOptions()`.
        device: where to fit.
        skipped: collects the frames that can't be used. Without it, a `SkippedFramesWarning` names
            them.

    Attributes:
        skipped: the frames that could not be used, and why.
        seconds: spent on fitting so far, including those before the fit was resumed.

    Raises:
        FileNotFoundError: if there is no such capture.
        ValueError: if the capture can't be fitted, or if `run` holds a fit of other photos, poses
            or options. Only `minutes` and `steps` may change.

    Examples:
        >>> from ffx import Camera, nerf, sim
        >>> lens = Camera((48, 36), [[42, 0, 23.5], [0, 42, 17.5], [0, 0, 1]])
        >>> sim.photograph(sim.room(), sim.sweep(lens, 2.2, 0.45, count=3), "photos")
        >>> fitter = nerf.Fitter("photos", "run", nerf.FitOptions(steps=32, holdout=3))
        >>> [(progress.steps, progress.share) for progress in fitter.run()]
        [(16, 0.5), (32, 1.0)]
        >>> list(fitter.measure()["psnr_by_photo"])
        ['0000']
    """

    def __init__(
        self,
        capture: PathLike,
        run: PathLike,
        options: FitOptions | None = None,
        device: Device = "cpu",
        skipped: Skipped | None = None,
    ) -> None:
        self.folder, self.seconds, device = Path(run), 0.0, ops.resolve_device(device)
        self.options, self.skipped = options or FitOptions(), skipped or Skipped()

        # Read the photos.
        photos = self._list_photos(capture)
        source = _describe_source(photos, self.options)
        earlier = self._earlier_run(source)
        paths = [photo.path for photo in photos]
        self._names = dict(zip(paths, names_of(paths), strict=True))
        self.store = self._read_photos(capture, photos)

        # Refine their poses, which may drop some more of them.
        poses = self._restore_poses(earlier) if earlier else self._refine_poses(capture)
        fitted = self._fitted()
        if skipped is None:
            self.skipped.warn(capture)
        photos = register_sensors(_with_poses(self.store.photos, poses), poses.sparse_points)
        cameras = _fitted_cameras(self.store, photos, fitted)
        measured = DepthObservations.from_sensors(
            {index: photo for index, photo in enumerate(photos) if fitted[index]}, self.store.images
        )

        # Load the field, or place a new one in the scene.
        if earlier:
            resumed = Nerf.load(run, device)
            self.metadata, field = earlier, resumed.field
        else:
            surfaces = max(measured, poses.sparse_points, key=lambda found: len(found.points))
            with naming(capture):
                bounds = SceneBounds.from_observations(list(cameras.values()), surfaces)
            resolution = _finest_resolution(bounds, cameras)
            field = RadianceField.create(resolution, self.options.seed, device)
            self.metadata = self._start_run(source, photos, poses, bounds, field)

        supervision = gather_supervision(
            self.store, cameras, self.metadata.bounds, measured, poses.sparse_points
        )
        self._observed_points = supervision.observed_points
        observed = {"points": self._observed_points}
        write_weights(self.folder / OBSERVED_POINTS_FILE, MODEL_NAME, observed)
        self.trainer = self._make_trainer(field, cameras, supervision.sources)
        if earlier:
            state, notes = read_safetensors(self.folder / CHECKPOINT_FILE, MODEL_NAME)
            self.trainer.restore(state)
            self.trainer.march, self.seconds = resumed.march, float(notes["seconds"])

    @property
    def steps(self) -> int:
        """The steps that have been taken."""
        return self.trainer.rounds * STEPS_PER_ROUND

    @property
    def share(self) -> float:
        """The share of the steps or the minutes that is used up, from 0 to 1."""
        steps, minutes = self.options.steps, self.options.minutes
        return min(self.steps / steps if steps else self.seconds / (60 * minutes), 1)

    @property
    def nerf(self) -> Nerf:
        """The scene as it is now. It shares its tensors with the fit."""
        trainer = self.trainer
        return Nerf(
            self.metadata, trainer.field, trainer.gains, trainer.march, self._observed_points
        )

    def run(self) -> Iterator[Progress]:
        """Fits until the steps or the minutes are used up, saving every half minute and at the end.

        Yields:
            The progress, after every 16 steps.
        """
        saved_at = self.seconds
        while self.share < 1:
            start = perf_counter()
            with torch.enable_grad():
                error = self.trainer.round(self.share)
            self.seconds += perf_counter() - start
            if self.share == 1 or self.seconds - saved_at > _SAVE_EVERY_SECONDS:
                saved_at = self.seconds
                self.save()
            yield Progress(self.share, self.steps, _psnr(error))

    def save(self) -> None:
        """Writes a checkpoint, which can be rendered or resumed."""
        tensors, notes = self.nerf.state()
        path, seconds = self.folder / CHECKPOINT_FILE, repr(self.seconds)
        write_weights(path, MODEL_NAME, tensors | self.trainer.state(), seconds=seconds, **notes)

    def measure(self) -> dict[str, Any]:
        """Renders the held-out photos, and writes `metrics.json`.

        Returns:
            That file's content. `psnr` is the held-out photos' mean in dB, at the size to which
            they were shrunk, or None if there are none.
        """
        views = self.metadata.views
        scores = {view.name: self._view_psnr(i) for i, view in enumerate(views) if not view.fitted}
        given, refined = self.metadata.reprojection_errors
        metrics = {
            "psnr": fmean(scores.values()) if scores else None,
            "psnr_by_photo": scores,
            "photos": len(views),
            "skipped": self.skipped.causes,
            "steps": self.steps,
            "seconds": self.seconds,
            "scale": self.metadata.scale,
            "tie_error_px": {"given": given, "refined": refined},
        }
        write_json(self.folder / METRICS_FILE, metrics)
        return metrics

    def _view_psnr(self, index: int) -> float:
        """Between a photo's unmasked pixels and their rendering, both on white."""
        image = self.store.images[index]
        camera = self.metadata.views[index].camera.resized(self.store.size(index))
        premultiplied, alpha = image[..., :3] / 255, image[..., 3:] / 255
        errors = self.nerf.render(camera).colour.cpu() - premultiplied - (1 - alpha)
        return _psnr(float(errors.square()[~is_masked(image)].mean()))

    def _list_photos(self, capture: PathLike) -> list[Photo]:
        photos = load_photos(as_capture(Path(capture), self.folder), self.folder, self.skipped)
        if self.options.use_depth and any(photo.depth for photo in photos):
            return photos
        # Without depth the scene is not metric, so a rig's baseline in metres is of no use in it.
        return [replace(photo, depth=None, companion=None, in_snapshot=False) for photo in photos]

    def _earlier_run(self, source: dict[str, Any]) -> RunMetadata | None:
        """The run to resume, if the folder has one. It must have been made from the same source."""
        if not (self.folder / CHECKPOINT_FILE).exists():
            return None
        earlier = RunMetadata.load(self.folder)
        for key, value in source.items():
            if earlier.source.get(key) != value:
                raise ValueError(
                    f"{self.folder} holds a fit with other {key}; choose another folder"
                )
        return earlier

    def _read_photos(self, capture: PathLike, photos: list[Photo]) -> ImageStore:
        store = ImageStore(photos, self.options.megapixels, self.skipped)
        check_count(capture, len(store.photos), self.skipped)
        if any(photo.depth for photo in photos) and not any(photo.depth for photo in store.photos):
            raise self.skipped.error(
                f"{capture}: no depth map can be used; fix them, or pass --no-depth"
            )
        return store

    def _fitted(self) -> list[bool]:
        """For each of the store's photos, whether the field is fitted to it or it is held out."""
        holdout = self.options.holdout
        fitted = [not holdout or i % holdout > 0 for i in range(len(self.store.photos))]
        if sum(fitted) < 2:
            raise ValueError(f"holdout {holdout} leaves fewer than two photos to fit")
        return fitted

    def _refine_poses(self, capture: PathLike) -> RefinedPoses:
        """Refines the poses, and starts again without any that prove to be outliers."""
        while True:
            fitted = torch.tensor(self._fitted())
            with naming(capture):
                try:
                    return refine_poses(self.store, fitted)
                except OutlierPosesError as error:
                    self._skip_outlier_poses(error.photos)

    def _restore_poses(self, earlier: RunMetadata) -> RefinedPoses:
        """The earlier run's poses. The photos that it dropped are dropped again."""
        kept = {view.name for view in earlier.views}
        names = [self._names[photo.path] for photo in self.store.photos]
        if not kept <= {*names}:
            raise self.skipped.error(f"{self.folder} holds a fit to photos that can't be read now")
        self._skip_outlier_poses([i for i, name in enumerate(names) if name not in kept])
        points, _ = read_safetensors(self.folder / SPARSE_POINTS_FILE, MODEL_NAME)
        cameras = [view.camera for view in earlier.views]
        given, refined = earlier.reprojection_errors
        return RefinedPoses(cameras, earlier.scale, DepthObservations(**points), (given, refined))

    def _skip_outlier_poses(self, indices: list[int]) -> None:
        for index in indices:
            path = self.store.photos[index].path
            self.skipped.add(path, "its pose does not fit the other photos")
        self.store.keep([index not in indices for index in range(len(self.store.photos))])

    def _start_run(
        self,
        source: dict[str, Any],
        photos: list[Photo],
        poses: RefinedPoses,
        bounds: SceneBounds,
        field: RadianceField,
    ) -> RunMetadata:
        """Writes the files that stay as they are throughout the fit."""
        views = [
            View(self._names[p.path], p.camera, fitted, str(p.path.absolute()), p.in_snapshot)
            for p, fitted in zip(photos, self._fitted(), strict=True)
        ]
        metadata = RunMetadata(
            source=source,
            views=views,
            bounds=bounds,
            scale=poses.scale,
            reprojection_errors=list(poses.reprojection_errors),
            transparent=any(map(_has_transparency, self.store.images)),
            resolutions=field.resolutions,
            widths=field.widths,
        )
        write_weights(self.folder / SPARSE_POINTS_FILE, MODEL_NAME, poses.sparse_points._asdict())
        metadata.save(self.folder)
        return metadata

    def _make_trainer(
        self, field: RadianceField, cameras: dict[int, Camera], sources: list[DepthObservations]
    ) -> FieldTrainer:
        bounds, device = self.metadata.bounds, field.table.device
        sampler = RaySampler(self.store, cameras, bounds, sources, device)
        occupancy = OccupancyGrid(bounds, list(cameras.values()), device)
        return FieldTrainer(field, sampler, occupancy, bounds.step, self.options.seed)


def fit(
    capture: PathLike, run: PathLike, options: FitOptions | None = None, device: Device = "cpu"
) -> Nerf:
    """Fits a NeRF to photos of a still scene, as `ffx nerf fit` does.

    The field is a hash-grid NeRF (Instant-NGP: Müller et al., SIGGRAPH 2022). A frame that can't be
    used is skipped, and a `SkippedFramesWarning` names it.

    Args:
        capture: a folder of photos or snapshots, a `transforms.json`, a video or a recording.
        run: the folder for the results. If it holds a checkpoint, the fit goes on from there.
        options: by default, `FitOptions()`, which fits for five minutes.
        device: where to fit and render.

    Returns:
        The fitted scene. It is in metres if the capture has measured depth, and otherwise in the
        units of its poses.

    Raises:
        FileNotFoundError: if there is no such capture.
        ValueError: if the capture can't be fitted, or if `run` holds a fit of something else.

    Examples:
        >>> from ffx import Camera, nerf, sim
        >>> lens = Camera((48, 36), [[42, 0, 23.5], [0, 42, 17.5], [0, 0, 1]])
        >>> sim.photograph(sim.room(), sim.sweep(lens, 2.2, 0.45, count=3), "photos")
        >>> scene = nerf.fit("photos", "run", nerf.FitOptions(steps=16))
        >>> list(scene.cameras)
        ['0000', '0001', '0002']
    """
    skipped = Skipped()
    fitter = Fitter(capture, run, options, device, skipped)
    skipped.warn(capture)
    for _ in fitter.run():
        pass
    fitter.measure()
    return Nerf.load(run, device)


def _describe_source(photos: list[Photo], options: FitOptions) -> dict[str, Any]:
    """What must not change between a fit and its resumption."""
    # Adding zero turns −0.0 into 0.0, which would otherwise print differently.
    poses = ascii([(photo.camera.camera_from_rig.round(4) + 0).tolist() for photo in photos])
    return {
        "photos": fingerprint([photo.path for photo in photos]),
        "poses": hashlib.sha256(poses.encode()).hexdigest()[:16],
    } | {key: value for key, value in asdict(options).items() if key not in ("minutes", "steps")}


def _with_poses(photos: list[Photo], poses: RefinedPoses) -> list[Photo]:
    """The photos, scaled to the scene's units and then given their refined cameras."""
    return [
        replace(photo, camera=photo.camera.with_world_scale(poses.scale)).with_refined_camera(
            camera
        )
        for photo, camera in zip(photos, poses.cameras, strict=True)
    ]


def _fitted_cameras(
    store: ImageStore, photos: list[Photo], fitted: list[bool]
) -> dict[int, Camera]:
    """The camera of each fitted image, by its index in the store and at its size there."""
    views = [(photo.camera, used) for photo, used in zip(photos, fitted, strict=True)]
    for photo, used in zip(photos, fitted, strict=True):
        if photo.companion:
            views.append((photo.in_scene(photo.companion.camera), used))
    return {i: camera.resized(store.size(i)) for i, (camera, used) in enumerate(views) if used}


def _finest_resolution(bounds: SceneBounds, cameras: dict[int, Camera]) -> float:
    """The hash resolution whose cells are as wide as the median pixel's footprint on a surface."""
    footprints = []
    for camera in list(cameras.values())[:: len(cameras) // _FOOTPRINT_CAMERAS + 1]:
        points = bounds.points_in_view(camera).float()
        distance = points.norm(dim=1)
        rays = bounds.camera_rays(camera, points / distance[:, None])
        *_, footprint = contracted_points(rays, position_at(distance / bounds.unit))
        footprints.append(footprint)
    return min(1 / float(torch.cat(footprints).nanquantile(0.5)), _MAX_RESOLUTION)


def _has_transparency(image: Tensor) -> bool:
    """Whether any unmasked pixel of an RGBA image is less than half opaque."""
    return not is_masked(image[image[..., 3] < 128]).all()


def _psnr(mean_squared_error: float) -> float:
    """In dB, for colours from 0 to 1. It stops at 100 dB."""
    return -10 * math.log10(max(mean_squared_error, 1e-10))
