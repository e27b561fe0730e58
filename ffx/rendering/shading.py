"""Renders a view of a scene, without Monte Carlo noise.

A path tracer's noise differs between two views, and on a blank wall it would hide the faint shading
that real cameras do see. So both views here integrate the light over the same fixed directions.
Neighbouring pixels take different ones, and a filter joins them: interleaved sampling (Keller and
Heidrich, EGWR 2001). Light is followed for one bounce, and a constant stands for the rest.
"""

from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np

from ffx.geometry.numbers import NumpyArray
from ffx.rendering.backend import dr, mi
from ffx.rendering.scenes import Light, World
from ffx.rendering.surfaces import Hit, Lanes, Surfaces, infrared_albedo

#: The rays within a pixel, which smooth its edges: a rotated grid.
_SUBPIXELS = np.array([[-1, -3], [3, -1], [1, 3], [-3, 1]]) / 8
#: The order in which the pixels of a 4 × 4 block take the directions: a Bayer matrix.
_BLOCK = np.array([0, 8, 2, 10, 12, 4, 14, 6, 3, 11, 1, 9, 15, 7, 13, 5])
_DIRECTIONS_PER_PIXEL = 2
_GOLDEN_RATIO = 0.618034
#: A ray leaves a surface this far off it, as a share of its distance from the camera.
_RAY_OFFSET = 2e-4
#: What a dielectric reflects at normal incidence, for a refractive index of 1.5.
_DIELECTRIC_REFLECTANCE = 0.04


class View(NamedTuple):
    """A pinhole camera with the world's orientation, `offset` (3,) metres from the world's eye."""

    size: tuple[int, int]
    focal: float
    offset: NumpyArray


def _vector(values: NumpyArray) -> Lanes:
    """A value that Dr.Jit does not build into its kernels, so that all scenes share those."""
    return mi.Vector3f(*map(_scalar, values))


def _scalar(value: float) -> Lanes:
    return dr.opaque(mi.Float, float(value))


def _to_image(values: Lanes, view: View) -> NumpyArray:
    return np.moveaxis(values.numpy().reshape(-1, *view.size[::-1]), 0, 2)


class Renderer:
    """Renders one world from any viewpoint."""

    def __init__(self, world: World, surfaces: Surfaces) -> None:
        self.world, self.surfaces = world, surfaces
        self._axes = [_vector(axis) for axis in world.world_from_camera.T]
        self._ambient, self._contact = _vector(world.ambient), _scalar(0.15 * world.distance)
        self._key, self._fill = (
            Light(_vector(p), _scalar(radius), _vector(colour), _scalar(reach))
            for p, radius, colour, reach in (world.key, world.fill)
        )
        sky = world.sky.astype(np.float32)
        soft = cv2.GaussianBlur(cv2.resize(sky, (64, 32), interpolation=cv2.INTER_AREA), (0, 0), 3)
        self._sky, self._soft_sky = (mi.Texture2f(mi.TensorXf(image)) for image in (sky, soft))

    def inverse_depth(self, view: View) -> NumpyArray:
        """(H, W), in 1/m. It is 0 in the sky."""
        hit, direction = self._primary(view)
        return _to_image(self._inverse_z(hit.distance, hit.found, direction), view)[..., 0]

    def colour(self, view: View) -> tuple[NumpyArray, NumpyArray]:
        """Linear radiance (H, W, 3), and the inverse depth of the first surface, glass included."""
        hit, direction = self._primary(view)
        diffuse, mirrored = self._soft_light(hit, direction, view)
        dr.eval(diffuse, mirrored, hit.found, hit.distance, hit.point, hit.normal, hit.roughness)
        smooth = self._filtered(diffuse, hit, view, (1, 4))
        mirrored = dr.lerp(
            mirrored,
            self._filtered(mirrored, hit, view, (1,)),
            dr.clip(hit.roughness * 40 - 0.2, 0, 1),
        )
        total = dr.zeros(mi.Vector3f, dr.width(hit.distance))
        dr.make_opaque(smooth, mirrored, total)
        for index, subpixel in enumerate(_SUBPIXELS):
            share = _scalar((index + 0.5) / len(_SUBPIXELS))
            total += self._shade(*self._primary(view, subpixel, share), share, smooth, mirrored)
            dr.eval(total)
        inverse_depth = self._inverse_z(hit.distance, hit.found, direction)
        radiance = np.nan_to_num(_to_image(total, view) / len(_SUBPIXELS), posinf=0)
        return radiance, _to_image(inverse_depth, view)[..., 0]

    def infrared(self, view: View) -> tuple[NumpyArray, NumpyArray]:
        """What a ToF camera's own light meets: the share (H, W) that returns, and inverse depth.

        The light passes through glass and bounces off mirrors, so that depth is not the truth.
        """
        hit, direction = self._primary(view)
        is_glass, is_mirror = hit.glass > 0, (hit.metal > 0) & (hit.roughness < 0.02)
        onward = dr.select(is_glass, direction, mi.reflect(-direction, hit.normal))
        beyond = self._bounce(hit, onward, 0.005, is_glass | is_mirror)

        def returned(hit: Hit, direction: Lanes) -> Lanes:
            return infrared_albedo(self._reflectance(hit, -direction, -direction)) - 0.008

        passes = is_glass | is_mirror
        strength = dr.select(passes, 0.6 * returned(beyond, onward), returned(hit, direction))
        found = hit.found & (~passes | beyond.found)
        inverse_depth = self._inverse_z(hit.distance + beyond.distance, found, direction)
        dr.eval(strength, inverse_depth)
        return np.nan_to_num(_to_image(strength, view)[..., 0]), _to_image(inverse_depth, view)[
            ..., 0
        ]

    def _pixels(self, view: View) -> tuple[Lanes, Lanes]:
        index = dr.arange(mi.Int32, view.size[0] * view.size[1])
        return index % view.size[0], index // view.size[0]

    def _primary(
        self, view: View, subpixel: Iterable[float] = (0, 0), dither: Lanes = 0.5
    ) -> tuple[Hit, Lanes]:
        cone, (right, down, forward) = _scalar(1 / view.focal), self._axes
        x, y = (
            (mi.Float(position) + _scalar(shift - (side - 1) / 2)) * cone
            for position, shift, side in zip(self._pixels(view), subpixel, view.size, strict=True)
        )
        direction = dr.normalize(right * x + down * y + forward)
        origin = _vector(self.world.eye + self.world.world_from_camera @ view.offset)
        return self.surfaces.trace(origin, direction, 0.6 * cone, dither), direction

    def _inverse_z(self, distance: Lanes, found: Lanes, direction: Lanes) -> Lanes:
        return dr.select(found, 1 / (distance * dr.dot(direction, self._axes[2])), 0)

    def _start(self, hit: Hit, direction: Lanes) -> Lanes:
        offset = _RAY_OFFSET * (hit.distance + 0.5)
        return hit.point + hit.face_normal * dr.mulsign(offset, dr.dot(hit.face_normal, direction))

    def _bounce(self, hit: Hit, direction: Lanes, cone: Lanes, active: Lanes = True) -> Hit:
        start = self._start(hit, direction)
        return self.surfaces.trace(start, direction, cone, active=hit.found & active)

    def _sky_along(self, direction: Lanes, sky: Lanes) -> Lanes:
        across = dr.atan2(direction.x, direction.z) * dr.inv_two_pi + 0.5
        return mi.Vector3f(sky.eval(mi.Point2f(across, dr.safe_acos(direction.y) * dr.inv_pi)))

    def _light_at(self, hit: Hit, light: Light, share: Lanes | None) -> tuple[Lanes, Lanes]:
        """The light's strength and direction. With a `share` from 0 to 1, that point of the lamp
        is tested for shadow."""
        towards = light.position - hit.point
        if share is not None:
            turn = share * (32 * _GOLDEN_RATIO)
            towards += light.radius * mi.warp.square_to_uniform_sphere(
                mi.Point2f(turn - dr.floor(turn), share)
            )
        distance = dr.norm(towards)
        direction = towards / distance
        strength = light.colour * 1.2 / (dr.square(distance / light.reach) + 0.2)
        if share is None:
            return strength, direction
        facing = hit.found & (dr.dot(hit.face_normal, direction) > 0)
        ray = mi.Ray3f(self._start(hit, direction), direction)
        ray.maxt = distance
        return dr.select(
            facing & ~self.surfaces.scene.ray_test(ray, active=facing), strength, 0
        ), direction

    def _seen_from_afar(self, hit: Hit, direction: Lanes, sky: Lanes) -> Lanes:
        """The radiance at the end of a bounce, with the lights unshadowed but dimmed."""
        light = self._ambient
        for lamp in (self._key, self._fill):
            strength, towards = self._light_at(hit, lamp, None)
            light = light + 0.35 * strength * dr.maximum(dr.dot(hit.normal, towards), 0)
        # Corners and gaps are darker: ambient obscurance (Zhukov et al., EGWR 1998).
        openness = 1 - 0.8 * dr.exp(-hit.distance / self._contact)
        radiance = hit.albedo * (light * openness + hit.emission)
        return dr.select(hit.found, radiance, self._sky_along(direction, sky))

    def _soft_light(self, hit: Hit, direction: Lanes, view: View) -> tuple[Lanes, Lanes]:
        """This pixel's samples of the diffuse light and of the reflection."""
        x, y = self._pixels(view)
        slot = dr.gather(mi.Float, mi.Float(np.float32(_BLOCK)), (y & 3) * 4 + (x & 3))
        diffuse, count = mi.Vector3f(0), len(_BLOCK) * _DIRECTIONS_PER_PIXEL
        for sample in range(_DIRECTIONS_PER_PIXEL):
            share = (slot + sample * len(_BLOCK) + 0.5) / count
            turn = share * (count * _GOLDEN_RATIO)
            on_sphere = mi.warp.square_to_uniform_sphere(mi.Point2f(turn - dr.floor(turn), share))
            # A point on the sphere plus the normal is distributed as the cosine.
            outward = dr.normalize(hit.normal + 0.98 * on_sphere)
            bounced = self._seen_from_afar(self._bounce(hit, outward, 0.3), outward, self._soft_sky)
            strength, towards = self._light_at(hit, self._fill, share)
            direct = strength * dr.maximum(dr.dot(hit.normal, towards), 0)
            diffuse += (dr.minimum(bounced, 3) + direct) / _DIRECTIONS_PER_PIXEL

        turn = slot * _GOLDEN_RATIO
        scatter = mi.warp.square_to_uniform_sphere(
            mi.Point2f(turn - dr.floor(turn), (slot + 0.5) / len(_BLOCK))
        )
        mirror = dr.normalize(mi.reflect(-direction, hit.normal) + hit.roughness * scatter)
        is_sharp = hit.roughness < 0.35
        beyond = self._bounce(hit, mirror, 0.004 + hit.roughness / 2, is_sharp)
        mirrored = dr.select(is_sharp, self._seen_from_afar(beyond, mirror, self._sky), diffuse)
        return diffuse, mirrored

    def _filtered(self, values: Lanes, hit: Hit, view: View, spacings: tuple[int, ...]) -> Lanes:
        """A tent filter of seven taps along each axis, which stays on the pixel's own surface."""
        (x, y), (width, height) = self._pixels(view), view.size
        for spacing in spacings:
            for right, down in ((spacing, 0), (0, spacing)):
                total, weights = 4 * values, 4.0
                for step in (-3, -2, -1, 1, 2, 3):
                    there = dr.clip(y + step * down, 0, height - 1) * width + dr.clip(
                        x + step * right, 0, width - 1
                    )
                    point, normal, value = (
                        dr.gather(mi.Vector3f, v, there)
                        for v in (mi.Vector3f(hit.point), hit.normal, values)
                    )
                    off_plane = abs(dr.dot(point - hit.point, hit.normal)) / (
                        0.01 * hit.distance + 1e-6
                    )
                    alike = dr.clip(dr.dot(normal, hit.normal) * 4 - 2.8, 0, 1) * dr.clip(
                        1.5 - off_plane, 0, 1
                    )
                    weight = (4 - abs(step)) * alike
                    total, weights = (
                        total + dr.select(weight > 0, weight * value, 0),
                        weights + weight,
                    )
                values = total / weights
                dr.eval(values)
        return values

    def _fresnel(self, hit: Hit, cosine: Lanes) -> Lanes:
        """Schlick's approximation."""
        head_on = dr.lerp(mi.Vector3f(_DIELECTRIC_REFLECTANCE), hit.albedo, hit.metal)
        grazing = dr.maximum(1 - 1.5 * hit.roughness, head_on)
        return dr.minimum(
            hit.gloss * dr.lerp(head_on, grazing, (1 - dr.clip(cosine, 0, 1)) ** 5), 1
        )

    def _highlight(self, hit: Hit, outward: Lanes, towards: Lanes, blur: Lanes = 0.03) -> Lanes:
        """GGX with Kelemen's visibility term, times the cosine and π."""
        half = dr.normalize(outward + towards)
        alpha_squared, cosine = dr.square(hit.roughness + blur), dr.dot(half, towards)
        lobe = alpha_squared / dr.square(
            dr.square(dr.dot(half, hit.normal)) * (alpha_squared - 1) + 1
        )
        lit = dr.maximum(dr.dot(hit.normal, towards), 0)
        return self._fresnel(hit, cosine) * lobe * lit / (4 * dr.square(cosine) + 0.05)

    def _reflectance(self, hit: Hit, outward: Lanes, towards: Lanes) -> Lanes:
        lit = dr.maximum(dr.dot(hit.normal, towards), 0)
        return hit.albedo * lit * (1 - hit.metal) * (1 - hit.glass) + self._highlight(
            hit, outward, towards
        )

    def _behind_glass(self, hit: Hit, direction: Lanes) -> Lanes:
        """The radiance through one pane, or through two, as in a car."""
        first = self._bounce(hit, direction, 0.003, hit.glass > 0)
        second = self._bounce(first, direction, 0.003, first.glass > 0)
        near, far = (self._seen_from_afar(h, direction, self._sky) for h in (first, second))
        return dr.select(first.found & (first.glass > 0), first.albedo * far, near)

    def _shade(
        self, hit: Hit, direction: Lanes, share: Lanes, diffuse: Lanes, mirrored: Lanes
    ) -> Lanes:
        strength, towards = self._light_at(hit, self._key, share)
        radiance = strength * self._reflectance(hit, -direction, towards)
        strength, towards = self._light_at(hit, self._fill, None)
        # The fill light is unshadowed here, so the diffuse light limits it where it is hidden.
        blur = self._fill.radius / self._fill.reach / 2
        radiance += dr.minimum(strength, 2 * diffuse) * self._highlight(
            hit, -direction, towards, blur
        )

        fresnel = self._fresnel(hit, -dr.dot(hit.normal, direction))
        behind = self._behind_glass(hit, direction)
        beneath = dr.select(hit.glass > 0, 0.1 * diffuse + 0.6 * behind, diffuse) * (1 - hit.metal)
        radiance += dr.lerp(hit.albedo * beneath, mirrored, fresnel) + hit.albedo * hit.emission
        return dr.select(hit.found, radiance, self._sky_along(direction, self._sky))
