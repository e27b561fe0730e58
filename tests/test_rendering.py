"""The renderer against geometry whose answer is known, and its store."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch

from ffx import Rig, TofSensor, decode_tof, sim
from ffx.rendering import RenderedScene, render_scenes, scenes_in
from ffx.rendering.cameras import photograph
from ffx.rendering.depth_sensors import lidar_depth, tof_distance, tof_samples, view_camera

pytest.importorskip("ffx.rendering.backend", exc_type=ImportError)

import trimesh

from ffx.rendering.assets import Assets, asset_files
from ffx.rendering.materials import Material, Palette
from ffx.rendering.meshes import box, panel, rotation
from ffx.rendering.multipath import tof_emitter, trace_multipath
from ffx.rendering.scenes import Light, World
from ffx.rendering.shading import Renderer, View
from ffx.rendering.surfaces import Mipmaps, Surfaces
from ffx.rendering.things import Workshop, placed
from ffx.rendering.vehicles import vehicle

SIZE, FOCAL = (96, 64), 80.0
CENTRE = View(SIZE, FOCAL, np.zeros(3))
GREY = Material(np.full(3, 0.5))


def wall(distance, material=GREY, turn=0.0):
    return panel(40, 40, (0, -20, 0)).turned(rotation(y=turn)).moved((0, 0, -distance)), material


@pytest.fixture(scope="module")
def renderer_of():
    mipmaps = Mipmaps(Assets(generated=1))

    def make(*parts, lamp=(0, 0, 0)):
        key = Light(np.array(lamp, float), 0.0, np.ones(3), 2.0)
        ahead, dark = np.array([0, 0, -2.0]), np.zeros(3)
        fill, sky = key._replace(colour=dark), np.zeros((512, 1024, 3))
        world = World("test", list(parts), np.zeros(3), ahead, key, fill, dark, sky)
        return Renderer(world, Surfaces(world.parts, mipmaps, tof_emitter(world, CENTRE)))

    return make


def test_a_slanted_walls_inverse_depth_is_exact(renderer_of):
    _, inverse_depth = renderer_of(wall(2, turn=0.4)).colour(CENTRE)
    x = (np.arange(SIZE[0]) - (SIZE[0] - 1) / 2) / FOCAL
    assert np.abs(inverse_depth - (1 - x * np.tan(0.4)) / 2).max() < 1e-5


def test_up_in_the_world_is_up_in_the_image_and_the_sky_is_at_infinity(renderer_of):
    inverse_depth = renderer_of((box((1, 1, 1), (0.5, 0, -2.5)), GREY)).inverse_depth(CENTRE)
    assert inverse_depth[10, 70] == pytest.approx(0.5)
    assert inverse_depth[32:].max() == inverse_depth[:, :48].max() == 0


def test_a_shadow_falls_where_the_lamp_is_hidden(renderer_of):
    # From the lamp at x = 1, a post at x = 0.5 and half way to the wall hides the wall's middle.
    post = box((0.1, 4, 0.01), (0.5, -2, -1)), GREY
    light, _ = renderer_of(wall(2), post, lamp=(1, 0, 0)).colour(CENTRE)
    row = light[32, :, 0]
    assert row[46:50].max() < 0.2 * row[[38, 58]].min()


def test_the_truth_lies_on_glass_and_tof_sees_through_it(renderer_of):
    renderer = renderer_of(wall(3), wall(1, replace(GREY, glass=1.0, roughness=0.005)))
    assert np.allclose(renderer.colour(CENTRE)[1], 1, atol=1e-4)
    assert np.allclose(renderer.infrared(CENTRE)[1], 1 / 3, atol=1e-3)


@pytest.mark.parametrize("panes", [1, 2])
def test_what_lies_behind_panes_of_glass_shows_through_them(renderer_of, panes):
    glass = [wall(1 + n / 2, replace(GREY, glass=1.0, roughness=0.005)) for n in range(panes)]
    lamp = box((1, 9, 0.1), (0.5, -4, -3)), replace(GREY, emission=5.0)
    light, _ = renderer_of(lamp, *glass).colour(CENTRE)
    assert light[32, 50:70].min() > 3 * light[32, 26:46].max()


@pytest.mark.parametrize("seed", range(4))
def test_a_cars_body_is_closed_and_has_windows_above_its_doors(renderer_of, seed):
    shop = Workshop(Palette(Assets(generated=1), np.random.default_rng(seed)))
    body, windows, bumpers = vehicle(shop)[:3]
    assert windows[0].corners[..., 1].min() > 0.7
    rays = abs(np.arange(SIZE[0]) - (SIZE[0] - 1) / 2) < 6
    for turn in (0, np.pi / 2, np.pi):
        # From the height of its doors, the near side hides everything beyond the car's middle.
        car = placed([body, windows, bumpers], (0, -0.5, -6), turn)
        assert renderer_of(*car).inverse_depth(CENTRE)[31:33, rays].min() > 1 / 5.5


def test_multipath_lengthens_a_corner_and_spares_a_flat_wall(renderer_of):
    def traced(*parts):
        renderer = renderer_of(*parts)
        return trace_multipath(
            renderer.world, renderer.surfaces, View((10, 6), FOCAL / 9.6, np.zeros(3))
        )

    assert np.abs(traced(wall(2))).max() < 1e-3
    corner = traced(wall(2, turn=np.pi / 4), wall(2, turn=-np.pi / 4))
    # At the crease each wall fills half of the other's view, and reflects 58% in the infrared.
    # With two bounces that gives at most 0.29 + 0.29², and the light's cone leaves less.
    share = corner[0].real.mean(0)
    assert 0.1 < share[4:6].min() < 0.37 and share[[0, -1]].max() < share[4:6].min() / 2
    assert (np.angle(1 + corner[2]) > 0.005).all()


def test_the_right_view_shows_the_left_one_moved_by_its_disparity(store):
    for folder in scenes_in(store):
        scene = RenderedScene.load(folder)
        x, y = np.meshgrid(*(np.arange(side, dtype=np.float32) for side in SIZE))

        def error(scale, scene=scene, x=x, y=y):
            columns = x - scale * scene.disparity("left")
            warped = cv2.remap(scene.light["right"], columns, y, cv2.INTER_LINEAR)
            return np.abs(np.sqrt(warped) - np.sqrt(scene.light["left"]))[:, 32:].mean()

        assert error(1) < min(error(0.7), error(1.3))


def test_traced_tof_decodes_to_the_true_distance_plus_multipath(store):
    scene = RenderedScene.load(scenes_in(store)[1])
    sensor = TofSensor([10e6], np.arange(4) * np.pi / 2, phase_sign=1)
    rig = Rig(view_camera(scene, (0, 0)), None, view_camera(scene, scene.tof_position), sensor)
    exposure = sim.TofExposure(signal=5000, read_noise=0, dead_share=0)

    def bias(scale):
        samples = tof_samples(scene, sensor, 1, exposure, torch.Generator(), scale)
        return float((decode_tof(samples, rig).distance - tof_distance(scene, 1)).nanmedian())

    assert abs(bias(0)) < 0.004 and bias(1) > 0.01


def test_a_store_resumes_and_grows_with_the_same_scenes(store, tmp_path, ffx):
    assert ffx("render", "-o", tmp_path, "--scenes", "1", "--size", "96x64")[0] == 0
    first = (tmp_path / "000000/left.png").stat().st_mtime_ns
    (tmp_path / "000001").mkdir()  # as a killed run leaves it
    (tmp_path / "000001/left.png").write_bytes(b"half")
    assert len(scenes_in(tmp_path)) == 1
    list(render_scenes(tmp_path, 2, size=SIZE))
    assert (tmp_path / "000000/left.png").stat().st_mtime_ns == first
    assert (tmp_path / "000001/left.png").read_bytes() == (store / "000001/left.png").read_bytes()


def test_a_folder_with_other_contents_is_refused(store, tmp_path):
    with pytest.raises(ValueError, match="rendered with other 'seed'"):
        next(render_scenes(store, 3, size=SIZE, seed=1))
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(ValueError, match="has other files"):
        next(render_scenes(tmp_path, 1))
    with pytest.raises(ValueError, match="found no meshes"):
        next(render_scenes(tmp_path / "out", 1, assets=tmp_path))
    (tmp_path / "renderings.json").write_text(json.dumps({"version": 2}))
    with pytest.raises(ValueError, match="version 1, got 2"):
        scenes_in(tmp_path)


def test_assets_are_read_and_scaled_and_damaged_ones_are_named(tmp_path):
    trimesh.creation.box([40, 20, 10]).export(tmp_path / "small-van.glb")
    cv2.imwrite(str(tmp_path / "sky.hdr"), np.full((8, 16, 3), [4, 1, 1], np.float32))
    for name in ("Wood_Color.png", "Wood_Normal.png"):
        cv2.imwrite(str(tmp_path / name), np.full((8, 8, 3), [0, 0, 200], np.uint8))
    assets = Assets(asset_files(tmp_path), generated=1)
    corners = assets.vehicles[0][0].mesh.corners.reshape(-1, 3)
    assert np.allclose([corners.min(0), corners.max(0)], [[-0.5, 0, -0.125], [0.5, 0.5, 0.125]])
    assert np.allclose(assets.probes[0][0, 0], [0.5, 0.5, 2], atol=0.01)
    assert [assets.textures[i][0, 0].tolist() for i in assets.kinds["surface"]] == [[200, 0, 0]]
    for name in ("small-van.glb", "sky.hdr"):
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:30])
        with pytest.raises(ValueError, match=name):
            Assets([tmp_path / name], generated=1)


@pytest.mark.parametrize("seed", range(12))
def test_cameras_keep_an_edge_where_it_is(seed):
    light = np.full((32, 64, 3), 0.05, np.float32)
    light[:, 40:] = 0.6
    disparity = np.zeros((32, 64), np.float32)
    for image in photograph([light, light], [disparity] * 2, np.random.default_rng(seed)):
        assert image.dtype == torch.uint8 and image.shape == (32, 64, 3)
        assert abs(int(image.float().mean((0, 2)).diff().argmax()) - 39) <= 1


def test_some_rigs_put_the_same_blotches_on_both_views_of_a_blank_wall():
    light, disparity = np.full((96, 128, 3), 0.3, np.float32), np.zeros((96, 128), np.float32)
    correlations = []
    for seed in range(300):  # about one rig in fifty has blotches stronger than its noise
        pair = photograph([light, light], [disparity] * 2, np.random.default_rng(seed))
        greys = [image.float().mean(2).numpy() for image in pair]
        # A band-pass filter leaves out the vignetting, which every rig's views share.
        bands = [np.diff(cv2.blur(grey, (3, 3)), 2, axis=1).flatten() for grey in greys]
        correlations.append(np.corrcoef(bands)[0, 1])
    assert np.nanmax(correlations) > 0.3 and abs(np.nanmedian(correlations)) < 0.05


def test_lidar_turns_a_step_into_a_ramp_and_keeps_the_levels():
    depth = np.ones((64, 128), np.float32)
    depth[:, 64:] = 2
    row = lidar_depth(depth, (32, 16), np.random.default_rng(0)).mean(0)
    assert np.allclose(row[:10], 1, atol=0.02) and np.allclose(row[-10:], 2, atol=0.04)
    assert ((row > 1.05) & (row < 1.95)).sum() >= 2
