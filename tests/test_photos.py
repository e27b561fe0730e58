"""Reading captures. Each format is written here from its own description, or by its own tool."""

import json
import math
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from ffx import Camera, io, sim
from ffx.geometry.camera import pinhole, rigid_transform
from ffx.nerf.image_store import ImageStore
from ffx.photos import SkippedFramesWarning, load_photos, names_of

POSES = [rigid_transform(np.array([0.1, 0.3 * i, -0.2]), np.array([i, 0.5, 2])) for i in (1, 2, 3)]
POINT = np.array([0.1, -0.2, 3.0])


def images(folder, names=("a.png", "b.png", "c.png"), size=(40, 30), channels=3):
    for name in names:
        io.write_image(folder / name, np.full((*size[::-1], channels), 100, np.uint8))


def opengl(camera_from_scene):
    """A pose as transforms.json holds it: camera to world, with OpenGL's axes."""
    return (np.linalg.inv(camera_from_scene) @ np.diag([1, -1, -1, 1])).tolist()


def transforms(folder, shared, frames=({}, {}, {}), name="transforms.json", **how):
    """Writes three frames at `POSES`, with the `shared` keys and each frame's own."""
    frames = [
        {"file_path": f"{stem}.png", "transform_matrix": opengl(pose)} | own
        for stem, pose, own in zip("abc", POSES, frames, strict=True)
    ]
    (folder / name).write_text(json.dumps(shared | {"frames": frames}, indent=1), **how)


def assert_poses(photos, count=3):
    """There are `count` photos, and they have the first poses."""
    assert len(photos) == count
    np.testing.assert_allclose([p.camera.camera_from_rig for p in photos], POSES[:count], atol=1e-6)


def distances_between(cameras):
    """Of every pair. They do not depend on the frame that the poses are in."""
    return torch.pdist(torch.tensor(np.stack([camera.position for camera in cameras])))


def test_transforms_json_with_own_cameras_missing_images_and_windows_habits(tmp_path):
    images(tmp_path, ("a.png", "sub/b.png"))
    shared = {"w": 40.0, "h": 30, "fl_x": 50, "fl_y": 51, "cx": 20, "cy": 15, "k1": 0.1, "p2": 0.01}
    own = {"file_path": "sub\\b.png", "fl_x": 60, "camera_model": "OPENCV_FISHEYE", "k4": 0.2}
    transforms(tmp_path, shared, ({}, own, {}), encoding="utf-8-sig", newline="\r\n")
    with pytest.warns(SkippedFramesWarning, match=r"c\.png in frames\[2\]: the image is missing"):
        first, second = photos = load_photos(tmp_path, tmp_path)
    assert_poses(photos, count=2)
    assert first.camera.K.tolist() == pinhole(50, 51, 19.5, 14.5).tolist()
    assert first.camera.distortion[:4].tolist() == [0.1, 0, 0, 0.01]
    assert (second.camera.K[0, 0], second.camera.distortion.tolist()) == (60, [0.1, 0, 0, 0.2])
    assert second.camera.fisheye


def test_blender_scenes_have_an_angle_no_suffix_and_alpha(tmp_path):
    images(tmp_path, channels=4)
    bare = [{"file_path": f"./{stem}"} for stem in "abc"]
    transforms(tmp_path, {"camera_angle_x": math.pi / 2}, bare, "transforms_train.json")
    photo = load_photos(tmp_path, tmp_path)[0]
    np.testing.assert_allclose(photo.camera.K, pinhole(20, 20, 19.5, 14.5))
    assert photo.read(1e6)[1][0, 0].tolist() == [39, 39, 39, 100]


@pytest.mark.parametrize(
    ("own", "message"),
    [
        ({"fl_x": "wide"}, "fl_x must hold numbers"),
        ({"fl_x": -50}, "K must be"),
        ({"camera_model": "FISHEYE624"}, "camera_model must be"),
        ({"transform_matrix": [[-math.inf] * 4] * 4}, "the pose has NaN"),
        ({"transform_matrix": np.zeros((4, 4)).tolist()}, "the pose is mirrored or sheared"),
        ({"transform_matrix": None}, "the key 'transform_matrix' is missing"),
        ({"transform_matrix": np.diag([1, 1, -1, 1]).tolist()}, "the pose is mirrored"),
        ({"transform_matrix": [1, 2]}, "the pose must be 3×4 or 4×4"),
        ({"file_path": 7}, "file_path must be text"),
    ],
)
def test_a_bad_frame_is_skipped_and_named(tmp_path, own, message):
    images(tmp_path)
    transforms(tmp_path, {"fl_x": 50}, ({}, own, {}))
    with pytest.warns(SkippedFramesWarning, match=rf"frames\[1\]: {message}"):
        assert [photo.path.stem for photo in load_photos(tmp_path, tmp_path)] == ["a", "c"]


def test_llff_with_shrunk_images(tmp_path):
    images(tmp_path / "images_8")
    rows = []
    for pose in POSES:
        right, down, forward, position = np.linalg.inv(pose)[:3].T
        rows.append(
            [*np.stack([down, right, -forward, position, [240, 320, 400]], 1).ravel(), 1, 9]
        )
    np.save(tmp_path / "poses_bounds.npy", rows)
    photos = ImageStore(load_photos(tmp_path, tmp_path), 1).photos
    assert_poses(photos)
    np.testing.assert_allclose(photos[0].camera.K, pinhole(50, 50, 19.5, 14.5))
    (tmp_path / "images_8/c.png").unlink()
    with pytest.raises(ValueError, match="each of the 2 images"):
        load_photos(tmp_path, tmp_path)


def test_an_rgbd_sequence(tmp_path):
    np.savetxt(tmp_path / "camera-intrinsics.txt", pinhole(50, 50, 20, 15), newline="\r\n")
    for index, pose in enumerate(POSES):
        images(tmp_path, [f"frame-{index}.color.jpg"])
        levels = np.full((30, 40), 1500, np.uint16)
        levels[:10] = 65535
        io.write_image(tmp_path / f"frame-{index}.depth.png", levels)
        np.savetxt(tmp_path / f"frame-{index}.pose.txt", np.linalg.inv(pose))
    photos = load_photos(tmp_path, tmp_path)
    assert_poses(photos)
    _, distance, confidence = photos[0].depth.read()
    assert distance[15, 20] == pytest.approx(1.5)
    assert not confidence[:10].any()


@pytest.mark.parametrize("form", ["write_binary", "write_text"])
@pytest.mark.parametrize(
    "model",
    [
        "SIMPLE_PINHOLE",
        "PINHOLE",
        "SIMPLE_RADIAL",
        "RADIAL",
        "OPENCV",
        "FULL_OPENCV",
        "OPENCV_FISHEYE",
        "SIMPLE_RADIAL_FISHEYE",
        "RADIAL_FISHEYE",
    ],
)
def test_colmaps_largest_model_projects_as_colmap_does(tmp_path, form, model):
    pycolmap = pytest.importorskip("pycolmap")
    names = "a.png", "b c.png", "d.png"
    images(tmp_path / "images", names)
    camera = pycolmap.Camera.create_from_model_name(1, model, 50, 40, 30)
    camera.params = camera.params + np.random.default_rng(0).uniform(0, 0.05, len(camera.params))
    for number, count in enumerate((1, 3)):
        scene = pycolmap.Reconstruction()
        scene.add_camera_with_trivial_rig(camera)
        for index, (name, pose) in enumerate(zip(names[:count], POSES, strict=False), 1):
            image = pycolmap.Image(name, np.ones((index - 1, 2)), 1, index)
            scene.add_image_with_trivial_frame(image, pycolmap.Rigid3d(pose[:3]))
        (tmp_path / f"sparse/{number}").mkdir(parents=True)
        getattr(scene, form)(tmp_path / f"sparse/{number}")
    photos = load_photos(tmp_path, tmp_path)
    assert [photo.path.name for photo in photos] == list(names)
    assert_poses(photos)
    np.testing.assert_allclose(photos[0].camera.project(POINT), camera.img_from_cam(POINT) - 0.5)

    path = next(tmp_path.glob("sparse/1/images.*"))
    path.write_bytes(path.read_bytes().rpartition(b"d.png")[0][:-9])
    with pytest.raises(ValueError, match=r"images\.(bin|txt): (truncated|expected an image's)"):
        load_photos(tmp_path, tmp_path)


def test_poses_are_found_for_a_video_and_kept(tmp_path, monkeypatch):
    pytest.importorskip("pycolmap")
    pytest.importorskip("PIL")
    cameras = sim.sweep(Camera((320, 240), pinhole(300, 300, 159.5, 119.5)), 2.2, 0.6, 6)
    video = cv2.VideoWriter(
        str(tmp_path / "walk.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 30, (320, 240)
    )
    for camera in cameras:
        frame = (255 * sim.room(grain=0.008).render(camera)[0]).byte().contiguous().numpy()
        video.write(cv2.blur(frame, (9, 9)))
        video.write(frame)
    video.release()
    monkeypatch.setattr("ffx.photos.unposed.VIDEO_FRAMES", 6)
    photos = load_photos(tmp_path / "walk.avi", tmp_path / "work")
    found, true = distances_between(photo.camera for photo in photos), distances_between(cameras)
    torch.testing.assert_close(found / found.mean(), true / true.mean(), atol=0.05, rtol=0)
    monkeypatch.setattr("ffx.photos.unposed._reconstruct", None)
    assert len(load_photos(tmp_path / "walk.avi", tmp_path / "work")) == 6


@pytest.mark.parametrize("grey", [False, True])
def test_a_snapshot_brings_its_tof_and_a_wide_image_of_its_own_kind(tmp_path, grey):
    rig = sim.make_rig((160, 120), 140)
    looks = sim.Look(), sim.Look(grey=grey)
    sim.take_snapshots(sim.room(), rig, sim.sweep(rig.main, 2, 0.3, 2), tmp_path, looks=looks)
    photo = load_photos(tmp_path, tmp_path)[1]
    assert (photo.companion is None) == grey
    assert photo.depth.read()[1].shape == (20, 27)


def test_what_is_no_capture_is_refused(tmp_path):
    with pytest.raises(FileNotFoundError, match="no such file or folder"):
        load_photos(tmp_path / "nowhere", tmp_path)
    with pytest.raises(ValueError, match="found 0 photos"):
        load_photos(tmp_path, tmp_path)
    (tmp_path / "notes.mp4").write_text("not a video")
    with pytest.raises(ValueError, match="not a video"):
        load_photos(tmp_path / "notes.mp4", tmp_path)


def test_pixels_share_a_budget_and_a_cropped_photo_is_skipped(walk, tmp_path, monkeypatch):
    monkeypatch.setattr("ffx.nerf.image_store.MAX_PIXELS", 12 * 80 * 60)
    capture = shutil.copytree(walk[0], tmp_path / "capture")
    store = ImageStore(load_photos(capture, tmp_path), 2)
    assert (store.size(0), store.photos[0].camera.size) == ((80, 60), (160, 120))
    images(capture / "images", ["0003.png"], (160, 100))
    with pytest.warns(match=r"0003\.png: it is 160×100, but its camera is 160×120"):
        assert len(ImageStore(load_photos(capture, tmp_path), 2).photos) == 11


def test_names_differ():
    def names(*paths):
        return names_of([Path("/capture", path) for path in paths])

    assert names("x/a.jpg", "x/b.jpg") == ["a", "b"]
    assert names("x/main.png", "y/main.png") == ["x", "y"]
    assert names("x/a.jpg", "x/b.jpg", "y/a.jpg") == ["x_a", "x_b", "y_a"]
    assert names("a.jpg", "A.png") == ["0000_a", "0001_A"]


def test_a_16_bit_alpha_keeps_its_levels_however_narrow_their_band(tmp_path):
    images(tmp_path)
    transforms(tmp_path, {"camera_angle_x": 1}, [{"file_path": f"{stem}.png"} for stem in "abc"])
    pixels = np.zeros((30, 40, 4), np.uint16)
    pixels[..., 3] = 128 * 257 + np.arange(40)
    io.write_image(tmp_path / "a.png", pixels)
    assert (load_photos(tmp_path, tmp_path)[0].read(1e6)[1][..., 3] == 128).all()


@pytest.mark.parametrize("comment", ["// the lens", "/* the lens */"])
def test_a_comment_in_transforms_json_is_named(tmp_path, comment):
    (tmp_path / "transforms.json").write_text(f'{{"url": "a//b",\n {comment}\n "frames": []}}')
    with pytest.raises(ValueError, match="line 2 has a comment"):
        load_photos(tmp_path, tmp_path)
