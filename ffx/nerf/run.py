"""A fitted scene: loading it from its run's folder, and rendering it."""

import hashlib
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ffx import ops
from ffx.core.files import PathLike
from ffx.core.inputs import Device
from ffx.geometry import Camera
from ffx.layouts import rays as ray
from ffx.models.weights import read_safetensors
from ffx.nerf.field import MarchSettings, RadianceField
from ffx.nerf.metadata import CHECKPOINT_FILE, MODEL_NAME, OBSERVED_POINTS_FILE, RunMetadata
from ffx.ops.lens import pixel_rays
from ffx.photos import names_of, read_cameras

#: Rays are made and rendered so many at once, which bounds their memory to 6 MiB.
_RAYS_PER_CHUNK = 2**17
#: Rays along each side of a pixel. 64 rays leave an eighth of one ray's noise, and bound the time.
_MAX_SUPERSAMPLING = 8
#: Added before that number is rounded down. It is under a half, since fewer rays save time.
_SUPERSAMPLING_ROUNDING = 0.25
#: Opacity is held above this where it divides the colour.
_MIN_OPACITY = 0.01
#: The keys of `MarchSettings` in a checkpoint's metadata.
_STEP_KEY, _MIN_LOG_DENSITY_KEY = "step", "least_logit"


class Rendering(NamedTuple):
    """One view of a fitted scene, as float32 tensors on the scene's device.

    Along a ray, α is a sample's opacity, and its weight w is α times the transmittance before it.

    Attributes:
        colour: (H, W, 3), RGB from 0 to 1. Transparent parts are on white.
        depth: (H, W), z in the scene's units. It is the median depth, where the transmittance falls
            to a half, and NaN if it never does.
        opacity: (H, W), Σ w.
        ao: (H, W), Σ w·α, which NeRF-Supervised Deep Stereo calls ambient occlusion (AO). It is
            near 1 on a sharp surface and low in fog, so it serves as the depth's confidence.

    Examples:
        >>> import torch
        >>> from ffx.nerf import Rendering
        >>> ones = torch.ones(1, 1)
        >>> rendering = Rendering(torch.tensor([[[1.0, 0.2, 0.0]]]), 2 * ones, ones, ones)
        >>> rendering.image().tolist()
        [[[255, 51, 0]]]
    """

    colour: Tensor
    depth: Tensor
    opacity: Tensor
    ao: Tensor

    def image(self) -> Tensor:
        """The colour as a uint8 image (H, W, 3)."""
        return (self.colour * 255).round_().byte()


@dataclass(frozen=True, eq=False)
class Nerf:
    """A fitted scene, which renders colour and depth for any camera.

    Get one from `fit` or `Nerf.load`.

    Attributes:
        metadata: the photos, their refined cameras, and the scene's bounds and scale.
        field: the hash table, the MLP and the occupancy grid.
        gains: (V, 3), the log exposure of each fitted view, in red, green and blue.
        march: the step and the density threshold at which the fit ended.
        observed_points: (N, 3) on the CPU, a sample of the points that stereo and depth sensors
            found, which confirm the labels. None if the run has none.

    Examples:
        >>> from ffx import Camera, nerf, sim
        >>> lens = Camera((48, 36), [[42, 0, 23.5], [0, 42, 17.5], [0, 0, 1]])
        >>> sim.photograph(sim.room(), sim.sweep(lens, 2.2, 0.45, count=3), "photos")
        >>> _ = nerf.fit("photos", "run", nerf.FitOptions(steps=16))
        >>> scene = nerf.Nerf.load("run")
        >>> colour, depth, opacity, ao = scene.render(scene.cameras["0001"])
        >>> tuple(colour.shape), bool((ao <= opacity).all())
        ((36, 48, 3), True)
    """

    metadata: RunMetadata
    field: RadianceField
    gains: Tensor
    march: MarchSettings
    observed_points: Tensor | None = None

    @classmethod
    def load(cls, run: PathLike, device: Device = "cpu") -> "Nerf":
        """Reads the latest checkpoint of a fit.

        Args:
            run: the folder that `fit` or `ffx nerf fit` wrote.
            device: where to render.

        Raises:
            FileNotFoundError: if the folder holds no run.
            ValueError: if its files are damaged, or of a later version.
        """
        metadata, path = RunMetadata.load(Path(run)), Path(run, CHECKPOINT_FILE)
        state, notes = read_safetensors(path, MODEL_NAME)
        try:
            field = RadianceField(
                occupied=state["occupied"],
                table=state["table"],
                resolutions=metadata.resolutions,
                weights=state["weights"],
                widths=metadata.widths,
            )
            march = MarchSettings(float(notes[_STEP_KEY]), float(notes[_MIN_LOG_DENSITY_KEY]))
            gains = state["gains"]
        except KeyError as error:
            raise ValueError(
                f"{path}: not a field that `ffx nerf fit` wrote; it lacks {error}"
            ) from None
        observed = Path(run, OBSERVED_POINTS_FILE)
        points = (
            read_safetensors(observed, MODEL_NAME)[0].get("points") if observed.exists() else None
        )
        return cls(metadata, field.to(ops.resolve_device(device)), gains, march, points)

    def state(self) -> tuple[dict[str, Tensor], dict[str, str]]:
        """The tensors and the text metadata that `load` needs to find in a checkpoint."""
        field, march = self.field, self.march
        tensors = {"occupied": field.occupied, "table": field.table, "weights": field.weights}
        notes = {_STEP_KEY: repr(march.step), _MIN_LOG_DENSITY_KEY: repr(march.min_log_density)}
        return tensors | {"gains": self.gains}, notes

    @property
    def fingerprint(self) -> str:
        """A hash of the MLP's weights. It differs between fits, and changes as a fit goes on."""
        return hashlib.sha256(self.field.weights.numpy(force=True).tobytes()).hexdigest()[:16]

    @property
    def cameras(self) -> dict[str, Camera]:
        """Each photo's refined camera, by the photo's name."""
        return {view.name: view.camera for view in self.metadata.views}

    def cameras_from(self, transforms_json: PathLike) -> dict[str, Camera]:
        """Reads other cameras to render, and scales their poses to the scene's units.

        Args:
            transforms_json: a file whose poses are in the capture's own frame and units.

        Returns:
            Each frame's camera, by the name of its image.
        """
        listed = read_cameras(transforms_json, self.metadata.views[0].camera.size)
        cameras = (camera.with_world_scale(self.metadata.scale) for _, camera in listed)
        return dict(zip(names_of([path for path, _ in listed]), cameras, strict=True))

    def render(
        self, camera: Camera, exposed_as: Camera | None = None, fineness: int = 2
    ) -> Rendering:
        """Renders what a camera sees, by volume rendering (Mildenhall et al., ECCV 2020).

        If the camera's pixels are wider than every photo's, their colour is supersampled. Depth,
        opacity and AO are always those of the central ray, so that depth edges stay sharp.

        Args:
            camera: with its pose in the scene's frame and units.
            exposed_as: the view takes the exposure of the photos nearest to this camera. By
                default that is `camera`.
            fineness: the samples to each step of the fit. More give finer depth, and lower AO.

        Returns:
            Colour, depth, opacity and AO, at the camera's size.
        """
        gain = self._exposure_gain(exposed_as or camera)
        central = self._render_rays(camera, gain, fineness)
        # Supersampling spaces the rays by about one pixel of the coarsest photo.
        photo_pixels = 1 / camera.focal / float(self.metadata.bounds.cone_widths.max())
        side = min(int(photo_pixels + _SUPERSAMPLING_ROUNDING), _MAX_SUPERSAMPLING)
        if side < 2:
            return central
        offsets = ((np.arange(side) + 0.5) / side - 0.5).tolist()
        colour = torch.zeros_like(central.colour)
        for offset in product(offsets, repeat=2):
            colour += self._render_rays(camera, gain, fineness, offset).colour
        return central._replace(colour=colour / side**2)

    def render_depth(self, camera: Camera, fineness: int = 2) -> Tensor:
        """Renders only the depth, which never takes more than one ray a pixel.

        Args:
            camera: with its pose in the scene's frame and units.
            fineness: the samples to each step of the fit.

        Returns:
            (H, W), z in the scene's units, as in `Rendering.depth`.
        """
        return self._render_rays(camera, torch.ones(3), fineness).depth

    def _render_rays(
        self, camera: Camera, gain: Tensor, fineness: int, offset: tuple[float, ...] = (0, 0)
    ) -> Rendering:
        """One ray for each pixel, at an offset (x, y) in pixels from its centre."""
        march = replace(self.march, step=self.march.step / fineness)
        (width, height), device = camera.size, self.field.table.device
        bounds, gain = self.metadata.bounds, gain.to(device)
        lens = torch.tensor(camera.packed_lens, dtype=torch.float32, device=device)
        template = bounds.ray_template(camera).to(device)
        colour = torch.empty((3, height * width), device=device)
        depth, opacity, ao = torch.empty_like(colour)
        band = max(_RAYS_PER_CHUNK // width, 1)
        for top in range(0, height, band):
            rows, (x, y) = min(band, height - top), offset
            chunk = slice(top * width, (top + rows) * width)
            directions = pixel_rays(lens, camera.fisheye, x, top + y, rows, width).flatten(1).T
            totals = self.field.render(bounds.camera_rays(camera, directions, template), march).T
            opacity[chunk], ao[chunk] = totals[ray.OPACITY], totals[ray.AO]
            colour[:, chunk] = self._opaque(totals[ray.COLOUR] * gain[:, None], opacity[chunk])
            depth[chunk] = ray.distance_at(totals[ray.MEDIAN]) * bounds.unit * directions[:, 2]
        size = height, width
        colour = colour.view(3, *size).permute(1, 2, 0)
        return Rendering(colour, depth.view(size), opacity.view(size), ao.view(size))

    def _opaque(self, premultiplied: Tensor, opacity: Tensor) -> Tensor:
        """Colour (3, N) on white; or, if the photos are opaque, with its opacity divided out."""
        if self.metadata.transparent:
            return (premultiplied + (1 - opacity)).clamp_(0, 1)
        return (premultiplied / opacity.clamp_min(_MIN_OPACITY)).clamp_(0, 1)

    def _exposure_gain(self, camera: Camera) -> Tensor:
        """(3,), the fitted photos' exposures, interpolated by inverse distance weighting.

        The distance counts both the optical axis and the position, and its power is 4.
        """
        poses = np.stack([v.camera.rig_from_camera for v in self.metadata.views if v.fitted])
        axis_and_position = poses[:, :3, 2:] - camera.rig_from_camera[:3, 2:]
        differences = torch.tensor(axis_and_position / [1, self.metadata.bounds.unit])
        squared_distances = differences.square().sum((1, 2))
        weights = (-2 * (squared_distances + 1e-9).log()).softmax(0).float()
        gains = self.gains.detach().cpu()
        # The photos' companions come last among the gains, and are left out.
        return (weights @ (gains - gains.mean(0))[: len(poses)]).exp()
